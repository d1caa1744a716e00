import 'dart:collection';
import 'dart:math';

import 'data.dart';
import 'model.dart';
import 'procedures.dart';
import 'tensor.dart';
import 'weights.dart';

const _columns = Column.values;

/// Statistics of one site's draws, each in the site's shape.
///
/// The last four are NaN for a constant, and for chains of fewer than 4 draws.
final class SiteSummary {
  SiteSummary._(this._table, this._shape);

  final List<double> _table;
  final List<int> _shape;

  Tensor get mean => _column(Column.mean);
  Tensor get sd => _column(Column.sd);
  Tensor get q5 => _column(Column.q5);
  Tensor get median => _column(Column.median);
  Tensor get q95 => _column(Column.q95);

  /// The Monte Carlo standard error of [mean].
  Tensor get mcseMean => _column(Column.mcseMean);
  Tensor get essBulk => _column(Column.essBulk);
  Tensor get essTail => _column(Column.essTail);

  /// NaN for SVI, whose independent draws would pass however bad the guide.
  Tensor get rHat => _column(Column.rHat);

  Tensor _column(Column column) => Tensor.float64([
    for (var at = column.index; at < _table.length; at += _columns.length)
      _table[at],
  ], _shape);

  Iterable<List<String>> _rows(String site) sync* {
    for (var row = 0; row * _columns.length < _table.length; row++) {
      final cells = _table.skip(row * _columns.length).take(_columns.length);
      yield [
        _shape.isEmpty ? site : '$site${_place(row)}',
        for (final (column, value) in cells.indexed)
          switch (_columns[column]) {
            Column.mcseMean => value.toStringAsPrecision(2),
            Column.essBulk || Column.essTail => value.toStringAsFixed(0),
            Column.rHat => value.toStringAsFixed(3),
            _ => value.toStringAsPrecision(4),
          },
      ];
    }
  }

  List<int> _place(int flat) {
    final place = <int>[];
    for (final extent in _shape.reversed) {
      place.insert(0, flat % extent);
      flat ~/= extent;
    }
    return place;
  }
}

/// Statistics by site. It prints as a table.
final class FitSummary extends UnmodifiableMapView<String, SiteSummary> {
  FitSummary._(super.map, this._hasChains);

  final bool _hasChains;

  @override
  String toString() {
    final rows = [
      ['', for (final column in _columns) column.name],
      for (final MapEntry(:key, :value) in entries) ...value._rows(key),
    ];
    final widths = [
      for (var at = 0; at <= _columns.length; at++)
        rows.map((row) => row[at].length).reduce(max),
    ];
    String line(List<String> row) => [
      for (final (at, cell) in row.indexed)
        if (_hasChains || at != Column.rHat.index + 1)
          at == 0 ? cell.padRight(widths[at]) : cell.padLeft(widths[at]),
    ].join('  ');
    return rows.map(line).join('\n');
  }
}

/// So that a fit outlives the model that made it.
T withOwnModel<T>(WeightsPlace weights, T Function(Model) use) {
  final model = Model.load(
    threads: 1,
    weights: weights.path,
    weightsOffset: weights.offset,
  );
  try {
    return use(model);
  } finally {
    model.close();
  }
}

FitSummary summarize(
  Map<String, Tensor> samples,
  WeightsPlace weights,
  bool hasChains,
) {
  SiteSummary ofSite(Model model, String site, Tensor draws) {
    final [chains, count, ...shape] = draws.shape;
    final reals = converted(site, draws, DType.float64, []).data;
    final values = shape.fold(1, (product, extent) => product * extent);
    final samples = Tensor.float64(reals, [chains, count, values]);
    final table = model.runHere('summary', pyroSummarize(samples: samples));
    return SiteSummary._([
      for (final (at, value) in table.doubles.indexed)
        hasChains || _columns[at % _columns.length] != Column.rHat
            ? value
            : double.nan,
    ], shape);
  }

  return withOwnModel(
    weights,
    (model) => FitSummary._({
      for (final MapEntry(:key, :value) in samples.entries)
        key: ofSite(model, key, value),
    }, hasChains),
  );
}
