import 'dart:async';
import 'dart:isolate';

import 'exceptions.dart';
import 'method.dart';
import 'name.dart';
import 'summary.dart';
import 'tensor.dart';
import 'weights.dart';

/// The family of distributions that SVI fits.
enum Guide {
  // The first three are in the order that pyro.svi numbers them.
  normal,
  multivariate,
  delta,

  /// The guide that was given to `compile_pyro`, if one was.
  traced,
}

/// Draws from a posterior. A fit outlives its model, and can be sent to
/// another isolate.
sealed class Fit {
  Fit._(this.samples, this._weights, this.seed);

  /// By site, constrained, in the shape `[chains, draws, ...]`.
  final Map<String, Tensor> samples;
  final WeightsPlace _weights;

  /// Given as `seed:`, it repeats the call.
  final int seed;

  /// Why the draws cannot be trusted, if they cannot.
  List<String> get warnings => _warnings;
  List<String> _warnings = const [];

  /// Moments, quantiles, effective sample sizes and, from NUTS, split R-hat, of
  /// these [sites] or of all.
  FitSummary summary([Iterable<String>? sites]) =>
      summarize(_chosen(sites), _weights, this is NutsFit);

  /// [summary] on another isolate.
  Future<FitSummary> summaryAsync([Iterable<String>? sites]) async =>
      _summarizeAside(_chosen(sites), _weights, this is NutsFit);

  Map<String, Tensor> _chosen(Iterable<String>? sites) => {
    for (final site in sites ?? samples.keys)
      site:
          samples[site] ??
          (throw InputException(
            "no site is named '$site'; there are ${samples.keys.join(', ')}",
          )),
  };

  String get _contents {
    final shape = samples.values.firstOrNull?.shape ?? [0, 0];
    return '${shape[0]} x ${shape[1]} draws of ${samples.keys.join(', ')}';
  }
}

Future<FitSummary> _summarizeAside(
  Map<String, Tensor> draws,
  WeightsPlace at,
  bool hasChains,
) => Isolate.run(() => summarize(draws, at, hasChains));

/// Where chains begin. A [NutsFit] is one, and its three tensors make it anew
/// in a later run of the app.
final class NutsStart {
  NutsStart(this.position, {this.stepSize, this.inverseMass});

  /// Unconstrained values, `[D]` or `[chains, D]`.
  final Tensor position;

  /// `[chains]`
  final Tensor? stepSize;

  /// `[chains, D, D]` if it is dense; otherwise its diagonal, `[chains, 1, D]`.
  final Tensor? inverseMass;
}

final class NutsFit extends Fit implements NutsStart {
  NutsFit._(super.samples, super.weights, super.seed, Outputs outputs)
    : position = outputs[0],
      stepSize = outputs[1],
      inverseMass = outputs[2],
      stats = Map.unmodifiable(
        Map.fromIterables(
          _statistics,
          outputs.skip(3).take(_statistics.length),
        ),
      ),
      super._();

  static const _statistics = [
    ...['lp', 'energy', 'acceptance_rate', 'step_size'],
    ...['tree_depth', 'n_steps', 'diverging'],
  ];

  @override
  final Tensor position;
  @override
  final Tensor stepSize;
  @override
  final Tensor inverseMass;

  /// What the sampler did, under ArviZ's names, each `[chains, draws]`.
  final Map<String, Tensor> stats;

  int get divergences => stats['diverging']!.ints.where((x) => x != 0).length;

  @override
  String toString() => 'NutsFit($_contents; $divergences divergences)';
}

/// Where SVI begins. An [SviFit] is one.
final class SviStart {
  SviStart(this.guide, this.state);

  final Guide guide;

  /// The guide's parameters, flat and unconstrained.
  final Tensor state;
}

/// Its samples are one chain of independent draws from the guide.
final class SviFit extends Fit implements SviStart {
  SviFit._(
    super.samples,
    super.weights,
    super.seed,
    Outputs outputs,
    this.guide,
    this.params,
  ) : losses = outputs[0].doubles,
      state = outputs[1],
      super._();

  @override
  final Guide guide;
  @override
  final Tensor state;

  /// The negative ELBO, as estimated before each step. Once at the optimum, it
  /// repeats.
  final List<double> losses;

  /// A traced guide's, by name; otherwise `loc`, with `scale` or `scale_tril`.
  final Map<String, Tensor> params;

  @override
  String toString() => 'SviFit($_contents)';
}

/// Records the [warnings] in the [fit], and prints them.
T warned<T extends Fit>(T fit, List<String> warnings) {
  for (final warning in warnings) {
    Zone.current.print('$name: $warning');
  }
  return fit.._warnings = List.unmodifiable(warnings);
}

/// The last of [outputs], under [names].
Map<String, Tensor> lastByName(List<String> names, List<Tensor> outputs) =>
    Map.unmodifiable(
      Map.fromIterables(names, outputs.skip(outputs.length - names.length)),
    );

NutsFit readNuts(
  Outputs outputs,
  List<String> sites,
  WeightsPlace weights,
  int seed,
) => NutsFit._(lastByName(sites, outputs), weights, seed, outputs);

/// Only a traced guide has [paramNames], whose outputs follow the sites'.
SviFit readSvi(
  Outputs outputs,
  List<String> sites,
  WeightsPlace weights,
  int seed,
  Guide guide,
  List<String> paramNames,
) {
  final params = switch (guide) {
    Guide.normal => {
      'loc': outputs[2],
      'scale': Tensor.float64(outputs[3].data, outputs[2].shape),
    },
    Guide.multivariate => {'loc': outputs[2], 'scale_tril': outputs[3]},
    Guide.delta => {'loc': outputs[2]},
    Guide.traced => lastByName(paramNames, outputs),
  };
  final rest = outputs.sublist(0, outputs.length - paramNames.length);
  final samples = lastByName(sites, rest);
  return SviFit._(
    samples,
    weights,
    seed,
    outputs,
    guide,
    Map.unmodifiable(params),
  );
}
