import 'dart:isolate';

import 'package:bayes/bayes.dart';
import 'package:bayes/src/data.dart'; // since this model's data are all reals

const endless = 1000000000;

Object ofNuts(NutsFit fit) => {
  'samples': fit.samples,
  'stats': fit.stats,
  'ends': [fit.position, fit.stepSize, fit.inverseMass],
  'divergences': fit.divergences,
  'warnings': fit.warnings,
};

Object ofSvi(SviFit fit) => {
  'samples': fit.samples,
  'params': fit.params,
  'losses': fit.losses,
  'guide': fit.guide.name,
};

Object ofSummary(FitSummary summary) => {
  for (final MapEntry(:key, value: it) in summary.entries)
    key: [
      it.mean,
      it.sd,
      it.q5,
      it.median,
      it.q95,
      it.mcseMean,
      it.essBulk,
      it.essTail,
      it.rHat,
    ],
};

Future<String> summarizeElsewhere(Fit fit) =>
    Isolate.run(() => '${fit.summary()}');

Future<String> outcomeOf(Future<Object?> call) =>
    call.then((_) => 'done', onError: (Object error) => '$error');

Map<String, Object? Function()> scenarios(Map<String, dynamic> given) {
  final model = Model.load(threads: 2);
  final Map<String, Object?> data = given['data'];
  final Map<String, Object?> fresh = given['fresh'];
  NutsFit fitted([Model? other]) =>
      (other ?? model).nuts(data, warmup: 60, draws: 40, chains: 2, seed: 3);
  final fit = fitted();
  return {
    'nuts': () => ofNuts(fit),
    'nuts, async': () async => ofNuts(
      await model.nutsAsync(
        data,
        warmup: 50,
        draws: 20,
        chains: 3,
        seed: 4,
        targetAccept: 0.7,
        maxDepth: 3,
        denseMass: true,
      ),
    ),
    'warm start': () {
      final dense = model.nuts(
        data,
        warmup: 50,
        draws: 5,
        denseMass: true,
        seed: 0,
      );
      return ofNuts(
        model.nuts(data, warmup: 0, draws: 9, seed: 1, start: dense),
      );
    },
    'start from values': () {
      final start = NutsStart(Tensor.int32(List.filled(10, 1), [10]));
      return ofNuts(
        model.nuts(data, warmup: 9, draws: 9, seed: 0, start: start),
      );
    },
    'divergences': () => ofNuts(
      model.nuts({...data, 'wall': -1}, warmup: 40, draws: 30, seed: 0),
    ),
    'no rows': () => ofNuts(
      model.nuts({'x': [], 'wall': 50, 'y': []}, warmup: 9, draws: 9, seed: 0),
    ),
    for (final guide in Guide.values)
      'svi, ${guide.name}': () async {
        final first = model.svi(
          data,
          steps: 20,
          draws: 4,
          seed: 0,
          guide: guide,
        );
        return ofSvi(
          await model.sviAsync(
            data,
            steps: 30,
            lr: 0.05,
            finalLr: 0.002,
            particles: 2,
            draws: 7,
            seed: 5,
            start: first,
          ),
        );
      },
    'svi': () => ofSvi(model.svi(data, steps: 10, draws: 3, seed: 2)),
    'svi, to the optimum': () async =>
        ofSvi(await model.sviAsync(data, draws: 3, seed: 2)),
    'svi, table': () => '${model.svi(data, steps: 1).summary()}',
    'new seeds': () => [
      for (final call in <(int, Tensor?) Function(int?)>[
        (seed) {
          final it = model.nuts(data, warmup: 9, draws: 5, seed: seed);
          return (it.seed, it.samples['weights']);
        },
        (seed) {
          final it = model.svi(data, steps: 1, draws: 5, seed: seed);
          return (it.seed, it.samples['weights']);
        },
        (seed) {
          final it = model.predict(fit.samples, fresh, seed: seed);
          return (it.seed, it['y']);
        },
        (seed) {
          final it = model.predictPrior(fresh, draws: 5, seed: seed);
          return (it.seed, it['y']);
        },
      ])
        if (call(null) case (final seed, final first))
          [first, call(seed).$2, call(null).$2],
    ],
    'predict': () async => [
      model.predict(fit.samples, fresh, seed: 6),
      await model.predictAsync(fit.samples, {...fresh, 'y': null}, seed: 7),
      model.predictPrior(fresh, draws: 5, seed: 8),
      await model.predictPriorAsync(fresh, draws: 6, seed: 9),
    ],
    'log density': () {
      final found = model.logDensity(List.generate(10, (at) => at / 8), data);
      return [found.value, found.gradient];
    },
    'summary': () async => [
      ofSummary(fit.summary()),
      ofSummary(await fit.summaryAsync(['weights'])),
    ],
    'table': () {
      final other = Model.load();
      final fit = fitted(other);
      other.close();
      return summarizeElsewhere(fit);
    },
    'progress': () async {
      final (token, shares) = (CancelToken(), <double>[]);
      await model.nutsAsync(data, warmup: 5, draws: 5, onProgress: shares.add);
      final last = shares.last;
      shares.clear();
      final call = model.nutsAsync(
        data,
        warmup: 10000000,
        chains: 1,
        cancel: token,
        onProgress: (done) {
          shares.add(done);
          if (shares.length == 2) token.cancel();
        },
      );
      return [
        last,
        await outcomeOf(call),
        0 < shares[0] && shares[0] < shares[1] && shares[1] < 1,
      ];
    },
    'cancelling': () async {
      final (running, waiting) = (CancelToken(), CancelToken());
      final first = outcomeOf(
        model.nutsAsync(data, warmup: endless, cancel: running),
      );
      final second = outcomeOf(model.sviAsync(data, cancel: waiting));
      final third = model.nutsAsync(
        data,
        warmup: 60,
        draws: 40,
        chains: 2,
        seed: 3,
      );
      waiting.cancel();
      final outcomes = [await second, model.isBusy];
      running.cancel();
      final isSame = '${(await third).position.data}' == '${fit.position.data}';
      return [...outcomes, await first, isSame, model.isBusy];
    },
    'closed while fitting': () async {
      final (other, token) = (Model.load(), CancelToken());
      final call = outcomeOf(
        other.nutsAsync(data, warmup: endless, cancel: token),
      );
      other.close();
      await Future<void>.delayed(const Duration(milliseconds: 40));
      token.cancel();
      return call;
    },
    'error in onProgress': () => model.nutsAsync(
      data,
      warmup: 10000000,
      chains: 1,
      onProgress: (_) => throw StateError('mine'),
    ),
    'counts and flags': () => [
      converted(
        'n',
        [
          [2.0, true],
          [-3, 1e15],
        ],
        DType.int64,
        [],
      ),
      converted('n', Tensor.float32([1, 0], [2]), DType.bool, []),
    ],
    'fraction as count': () => converted('n', [1, 2.5], DType.int64, []),
    'huge count': () => converted('n', 1e19, DType.int64, []),
    'missing data': () => model.nuts(fresh),
    'unknown data': () => model.nutsAsync({...data, 'Y': 1}),
    'ragged data': () => model.svi({
      ...data,
      'x': [
        [1, 2, 3],
        [4],
      ],
    }),
    'text as data': () => model.svi({...data, 'wall': '1'}),
    'NaN in data': () => model.nutsAsync({
      'x': [
        [1, 2, 3],
      ],
      'wall': 50,
      'y': [double.nan],
    }),
    'no chains': () => model.nuts(data, chains: 0),
    'short start': () =>
        model.nuts(data, start: NutsStart(Tensor.float64([1], [1]))),
    'another guide': () => model.svi(
      data,
      guide: Guide.normal,
      start: SviStart(Guide.delta, fit.stepSize),
    ),
    'missing site': () =>
        model.predict({...fit.samples}..remove('weights'), fresh),
    'unknown site': () => fit.summary(['nope']),
    'after close': () => (Model.load()..close()).nutsAsync(data),
  };
}
