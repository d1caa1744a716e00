import 'dart:io';

import 'package:learner/learner.dart';

Map<String, Object? Function()> scenarios(List<dynamic> given) {
  final batches = [
    for (final [List<dynamic> x, List<dynamic> y] in given)
      [
        Tensor.float32(x.cast(), [8, 4]),
        Tensor.int64(y.cast(), [8]),
      ],
  ];
  final model = Model.load();
  return {
    'losses': () async {
      model.seed(5);
      final losses = [model.step(batches[0])];
      model.setLearningRate(0.05);
      losses.add(model.step(batches[1]));
      model.setLearningRates([0.001, 0.1]);
      // Nothing is awaited in between, so the order is the model's doing.
      final third = model.stepAsync(batches[2]);
      final saved = model.save('states/größe \$1.safetensors');
      final fourth = model.stepAsync(batches[3]);
      await saved;
      return [...losses, await third, await fourth, model.stepsTaken];
    },
    'seeds': () => [
      model.initialSeed,
      Model.load().initialSeed == Model.load().initialSeed,
    ],
    'prediction': () => model.run([batches[4].first]).single,
    'resumed': () async {
      model.reset();
      await model.restore('states/größe \$1.safetensors');
      return [model.stepsTaken, model.step(batches[3])];
    },
    'through links': () async {
      await model.save('states/link');
      await model.save('states/dangling');
      return model.stepsTaken;
    },
    'bad label': () => model.stepAsync([
      batches[0].first,
      Tensor.int64(List.filled(8, 3), [8]),
    ]),
    'no targets': () => model.step([batches[0].first]),
    'too few rates': () => model.setLearningRates([0.1]),
    'negative rate': () => model.setLearningRate(-1),
    'negative seed': () => model.seed(-1),
    'damaged file': () {
      final bytes = File('states/link').readAsBytesSync();
      File('damaged').writeAsBytesSync(bytes..last ^= 1);
      return model.restore('damaged');
    },
    'missing file': () => model.restore('missing'),
    'missing folder': () => model.save('missing/state'),
    'saving over a folder': () => model.save('states/folder'),
    'null in path': () => model.save('states/link\x00'),
    'overtaking': () async {
      final saved = model.save('later');
      try {
        return model.step(batches[0]);
      } finally {
        await saved;
      }
    },
    'after close': () => (Model.load()..close()).save('never'),
  };
}
