import 'dart:math';

import 'arguments.dart';
import 'cancelling.dart';
import 'data.dart';
import 'diagnosis.dart';
import 'exceptions.dart';
import 'fits.dart';
import 'method.dart';
import 'model.dart';
import 'name.dart';
import 'prediction.dart';
import 'tensor.dart';
import 'watching.dart';

/// A procedure, its inputs, and what to make of its outputs.
typedef _Plan<T> = (Method, List<Tensor>, T Function(Outputs));

/// Fitting a Pyro model.
///
/// Data go by name. Each is a [Tensor], a number, a boolean, or nested lists.
/// The `Async` forms copy them at once, and work on another isolate. Their
/// `cancel` ends them with a [CancelledException].
///
/// Without a `seed`, each call draws a new one, and its result's `seed` repeats
/// it.
extension Inference on Model {
  /// The data that the model takes.
  List<TensorSpec> get dataInputs => entry('pyro.origin').inputs;

  /// Samples the posterior with the No-U-Turn sampler.
  ///
  /// With an earlier fit as [start], the chains go on with their step sizes and
  /// mass matrices. The matrix is diagonal unless [denseMass] says otherwise,
  /// or that of [start] is dense. If the draws cannot be trusted, the fit's
  /// [Fit.warnings] say why, and are printed.
  NutsFit nuts(
    Map<String, Object?> data, {
    int warmup = 500,
    int draws = 1000,
    int chains = 4,
    int? seed,
    double targetAccept = 0.8,
    int maxDepth = 10,
    bool? denseMass,
    NutsStart? start,
  }) => _fitHere(
    _nuts(
      data,
      [warmup, draws, chains],
      seed ?? _newSeed(),
      targetAccept,
      maxDepth,
      denseMass,
      start,
    ),
  );

  /// [nuts] on another isolate.
  Future<NutsFit> nutsAsync(
    Map<String, Object?> data, {
    int warmup = 500,
    int draws = 1000,
    int chains = 4,
    int? seed,
    double targetAccept = 0.8,
    int maxDepth = 10,
    bool? denseMass,
    NutsStart? start,
    OnProgress? onProgress,
    CancelToken? cancel,
  }) async => _fitAside(
    _nuts(
      data,
      [warmup, draws, chains],
      seed ?? _newSeed(),
      targetAccept,
      maxDepth,
      denseMass,
      start,
    ),
    onProgress,
    cancel,
  );

  /// Fits a guide, and draws from it.
  ///
  /// The default [guide] is that of [start], or the one that was compiled. It
  /// goes to the optimum, or throws. Given any of [steps] (2000), [lr] (0.01)
  /// and [finalLr], it takes that many steps of Adam instead, at a rate that
  /// goes geometrically from [lr] to [finalLr].
  SviFit svi(
    Map<String, Object?> data, {
    int? steps,
    double? lr,
    double? finalLr,
    int particles = 1,
    int draws = 1000,
    int? seed,
    Guide? guide,
    SviStart? start,
  }) => _fitHere(
    _svi(
      data,
      steps,
      lr,
      finalLr,
      [particles, draws],
      seed ?? _newSeed(),
      guide,
      start,
    ),
  );

  /// [svi] on another isolate.
  Future<SviFit> sviAsync(
    Map<String, Object?> data, {
    int? steps,
    double? lr,
    double? finalLr,
    int particles = 1,
    int draws = 1000,
    int? seed,
    Guide? guide,
    SviStart? start,
    OnProgress? onProgress,
    CancelToken? cancel,
  }) async => _fitAside(
    _svi(
      data,
      steps,
      lr,
      finalLr,
      [particles, draws],
      seed ?? _newSeed(),
      guide,
      start,
    ),
    onProgress,
    cancel,
  );

  /// For each draw in [samples], such as [Fit.samples], one of every other
  /// site. Observations that the model can run without may be left out.
  Prediction predict(
    Map<String, Object?> samples,
    Map<String, Object?> data, {
    int? seed,
  }) => switch (_predict(samples, data, seed ??= _newSeed())) {
    final plan? => _here(plan),
    null => Prediction(const {}, seed),
  };

  /// [predict] on another isolate.
  Future<Prediction> predictAsync(
    Map<String, Object?> samples,
    Map<String, Object?> data, {
    int? seed,
    OnProgress? onProgress,
    CancelToken? cancel,
  }) async => switch (_predict(samples, data, seed ??= _newSeed())) {
    final plan? => await _aside(plan, onProgress, cancel),
    null => Prediction(const {}, seed),
  };

  /// Draws of every site from the prior, as one chain.
  Prediction predictPrior(
    Map<String, Object?> data, {
    int draws = 1000,
    int? seed,
  }) => _here(_prior(data, draws, seed ?? _newSeed()));

  /// [predictPrior] on another isolate.
  Future<Prediction> predictPriorAsync(
    Map<String, Object?> data, {
    int draws = 1000,
    int? seed,
    OnProgress? onProgress,
    CancelToken? cancel,
  }) async =>
      _aside(_prior(data, draws, seed ?? _newSeed()), onProgress, cancel);

  /// At the unconstrained values [z], with the Jacobian included.
  ({double value, List<double> gradient}) logDensity(
    List<num> z,
    Map<String, Object?> data,
  ) {
    final outputs = runHere('logDensity', entry('log_density'), [
      Tensor.float64(z, [z.length]),
      ..._allOf(data),
    ]);
    return (value: outputs[0].doubles.single, gradient: outputs[1].doubles);
  }

  T _here<T>(_Plan<T> plan) {
    final (procedure, inputs, read) = plan;
    return read(runHere(procedure.name, procedure, inputs));
  }

  Future<T> _aside<T>(
    _Plan<T> plan,
    OnProgress? onProgress,
    CancelToken? cancel,
  ) {
    final (procedure, inputs, read) = plan;
    return runAside(
      procedure,
      inputs,
      onProgress: onProgress,
      cancel: cancel,
    ).then(read);
  }

  T _fitHere<T extends Fit>(_Plan<(T, Diagnosis?)> plan) {
    final (fit, diagnosis) = _here(plan);
    return warned(fit, diagnosis?.run() ?? []);
  }

  Future<T> _fitAside<T extends Fit>(
    _Plan<(T, Diagnosis?)> plan,
    OnProgress? onProgress,
    CancelToken? cancel,
  ) async {
    final (fit, diagnosis) = await _aside(plan, onProgress, cancel);
    return warned(fit, await diagnosis?.runAside() ?? []);
  }

  _Plan<(NutsFit, Diagnosis?)> _nuts(
    Map<String, Object?> data,
    List<int> leadingOptions,
    int seed,
    double targetAccept,
    int maxDepth,
    bool? denseMass,
    NutsStart? start,
  ) {
    var position = _start(start?.position, 2);
    if (position.shape case [final length]) {
      position = Tensor.float64(position.data, [1, length]);
    }
    final mass = _start(start?.inverseMass, 3);
    final inputs = [
      ...leadingOptions.map(integer),
      integer(seed),
      real(targetAccept),
      integer(maxDepth),
      flag(denseMass ?? mass.shape.length == 3 && mass.shape[1] > 1),
      position,
      _start(start?.stepSize, 1),
      mass,
      ..._allOf(data),
    ];
    return (
      entry('pyro.nuts'),
      inputs,
      (outputs) {
        final fit = readNuts(outputs, _names('sites'), weightsPlace, seed);
        final inputs = [
          integer(maxDepth),
          for (final key in ['energy', 'tree_depth', 'diverging'])
            fit.stats[key]!,
          for (final site in _names('latents')) fit.samples[site]!,
        ];
        return (fit, Diagnosis('pyro.diagnose', inputs, weightsPlace));
      },
    );
  }

  _Plan<(SviFit, Diagnosis?)> _svi(
    Map<String, Object?> data,
    int? steps,
    double? lr,
    double? finalLr,
    List<int> laterOptions,
    int seed,
    Guide? wanted,
    SviStart? start,
  ) {
    final guide =
        wanted ??
        start?.guide ??
        Guide.values.byName(_facts['guide'] as String);
    final isTraced = guide == Guide.traced;
    if (isTraced && !has('pyro.svi_traced')) {
      throw InputException('guide: $name was compiled without one of its own');
    }
    if (start != null && start.guide != guide) {
      throw InputException(
        'start: its guide is ${start.guide.name}, not ${guide.name}',
      );
    }
    if (lr == 0) throw InputException('lr: expected a number above 0');
    final isAdam = steps != null || lr != null || finalLr != null;
    final rate = lr ?? (isAdam ? 0.01 : 0.0); // 0 asks for the optimum
    final inputs = [
      integer(steps ?? 2000),
      real(rate),
      real(finalLr ?? rate),
      ...laterOptions.map(integer),
      integer(seed),
      _start(start?.state, 1),
      if (!isTraced) integer(guide.index),
      if (!isTraced) real((_facts['init_scale'] as num).toDouble()),
      ..._allOf(data),
    ];
    final params = isTraced ? _names('params') : <String>[];
    return (
      entry(isTraced ? 'pyro.svi_traced' : 'pyro.svi'),
      inputs,
      (outputs) => (
        readSvi(outputs, _names('sites'), weightsPlace, seed, guide, params),
        isAdam
            ? Diagnosis('pyro.diagnose_adam', [outputs[0]], weightsPlace)
            : null,
      ),
    );
  }

  /// Null if the samples leave no site to draw.
  _Plan<Prediction>? _predict(
    Map<String, Object?> samples,
    Map<String, Object?> data,
    int seed,
  ) {
    session.checkOpen();
    final predictors = _predictors(data);
    if (!has('pyro.predict')) return null;
    final procedure = entry('pyro.predict');
    final inputs = [integer(seed)];
    for (final site in _names('latents')) {
      final draws = samples[site];
      if (draws == null) throw InputException("the samples lack '$site'");
      final TensorSpec(:dtype, :shape) = procedure.inputs[inputs.length];
      inputs.add(converted(site, draws, dtype, shape));
    }
    return (
      procedure,
      [...inputs, ...predictors],
      (outputs) => Prediction(lastByName(_names('conditional'), outputs), seed),
    );
  }

  _Plan<Prediction> _prior(Map<String, Object?> data, int draws, int seed) {
    final inputs = [integer(seed), integer(draws), ..._predictors(data)];
    return (
      entry('pyro.predict_prior'),
      inputs,
      (outputs) => Prediction(lastByName(_names('prior'), outputs), seed),
    );
  }

  List<Tensor> _allOf(Map<String, Object?> data) =>
      chosenData(data, dataInputs, dataInputs);

  List<Tensor> _predictors(Map<String, Object?> data) => has('pyro.prior')
      ? chosenData(data, dataInputs, entry('pyro.prior').inputs)
      : throw UnsupportedError(
          '$name cannot predict; compile_pyro gave the reason in a warning',
        );

  Map<String, dynamic> get _facts => signature['pyro'] as Map<String, dynamic>;

  List<String> _names(String key) => List.from(_facts[key] as List);
}

/// As from pyro.new_seed, which would have to wait for the session.
int _newSeed() {
  final entropy = Random.secure();
  return entropy.nextInt(1 << 21) << 32 | entropy.nextInt(1 << 32);
}

/// An empty tensor of the right [rank] stands for none.
Tensor _start(Tensor? given, int rank) => given == null
    ? Tensor.float64([], List.filled(rank, 0))
    : converted('start', given, DType.float64, []);
