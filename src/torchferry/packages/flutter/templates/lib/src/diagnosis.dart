import 'dart:convert';
import 'dart:isolate';

import 'model.dart';
import 'summary.dart';
import 'tensor.dart';
import 'weights.dart';

/// A call of a procedure that judges a fit. It has a model of its own, since
/// the fit's may be closed by then, or busy with later calls.
final class Diagnosis {
  Diagnosis(this._procedure, this._inputs, this._weights);

  final String _procedure;
  final List<Tensor> _inputs;
  final WeightsPlace _weights;

  /// The warnings.
  List<String> run() => withOwnModel(_weights, (model) {
    final text = model.runHere(_procedure, model.entry(_procedure), _inputs);
    final bytes = text.single.ints.takeWhile((byte) => byte != 0).toList();
    return const LineSplitter().convert(utf8.decode(bytes));
  });

  Future<List<String>> runAside() => Isolate.run(run);
}
