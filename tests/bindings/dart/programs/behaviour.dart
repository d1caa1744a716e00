// Prints, for each scenario, what it returned or threw. Standard input holds
// the path of the weights of `filed`.

import 'dart:convert';
import 'dart:io';
import 'dart:isolate';
import 'dart:typed_data';

import 'package:filed/filed.dart' as filed;
import 'package:kit/kit.dart';

late final String weights;
final model = Model.load(threads: 2);
final offset = Tensor.float32([0, 0, 0], [3]);

Tensor ones(List<int> shape) =>
    Tensor.float32(List.filled(shape.reduce((a, b) => a * b), 1), shape);

Future<Outputs> add(Model model, double step) => model.runAsync([
  Tensor.float32([step, step, step], [3]),
], method: 'accumulate');

Future<Outputs> slow(Model model) => model.runAsync([
  ones([8000]),
], method: 'slow');

Future<List<num>> firsts(List<Future<Outputs>> calls) async => [
  for (final outputs in await Future.wait(calls)) outputs.single.data[0],
];

/// A model's mapping lasts exactly as long as the model and its sessions.
bool isMapped(String path) =>
    File('/proc/self/maps').readAsStringSync().contains(path);

String copyOfWeights(String name) => File(weights).copySync(name).absolute.path;

Future<filed.Outputs> runFiled(filed.Model model) => model.runAsync([
  filed.Tensor.float32(Float32List(8), [2, 4]),
]);

Object? garbage;

Future<void> collect() async {
  for (var round = 0; round < 8; round++) {
    garbage = List<Object?>.filled(1 << 20, null);
  }
  await Future<void>.delayed(const Duration(milliseconds: 1));
}

Future<void> endMidCall(void _) async {
  final model = Model.load(threads: 2);
  await add(model, 1);
  slow(model).ignore();
  await Future<void>.delayed(const Duration(milliseconds: 20));
  Isolate.exit();
}

/// Keeps a model busy until the isolate is killed.
Future<void> workUntilKilled((String, SendPort) given) async {
  final (path, ready) = given;
  final model = filed.Model.load(threads: 3, weights: path);
  model.benchmark(duration: const Duration(minutes: 1)).ignore();
  runFiled(model).ignore();
  await Future<void>.delayed(const Duration(milliseconds: 500));
  ready.send(null);
}

final scenarios = <String, Object? Function()>{
  'wrong shape': () => model.run([
    ones([2, 5]),
    offset,
  ]),
  'wrong shape, async': () => model.runAsync([
    ones([101, 4]),
    offset,
  ]),
  'wrong type': () => model.run([
    Tensor.float64([1, 2, 3, 4], [1, 4]),
    offset,
  ]),
  'wrong count': () => model.run([]),
  'too many axes': () => model.run([ones(List.filled(40, 1)), offset]),
  'unknown method': () => model.run([], method: 'forward\x00'),
  'short data': () => Tensor.float32([1, 2, 3], [2, 2]),
  'negative extents': () => Tensor.float32([1], [-1, -1]),
  'overflowing shape': () => Tensor.float32([], [1 << 32, 1 << 32]),
  'integer out of range': () => Tensor.uint8([0, 256], [2]),
  'fraction for integer': () => Tensor.of(DType.int32, [1.5], [1]),
  'two for boolean': () => Tensor.of(DType.bool, Uint8List(1)..[0] = 2, [1]),
  'integers of floats': () => offset.ints,
  'too many threads': () => Model.load(threads: (1 << 32) + 1),
  'bad index': () => model.runAsync([
    Tensor.int64([0, 1, 2, 3, 4, 10], [2, 3]),
  ], method: 'lookup'),
  'usable after errors': () => firsts([add(model, 0)]),
  'ordinary error': () {
    try {
      return model.run([]);
    } on ArgumentError catch (error) {
      return error is ModelException;
    }
  },
  'names': () {
    final outputs = model.run([
      ones([2, 4]),
      offset,
    ]);
    return [outputs.named('index').shape, '${model.methods.first}'];
  },
  'part of a list': () {
    final part = Float32List.fromList([
      9,
      1,
      2,
      3,
      9,
    ]).buffer.asFloat32List(4, 3);
    final input = Tensor.float32(part.asUnmodifiableView(), [3]);
    return Model.load().run([input], method: 'accumulate').single.doubles;
  },
  'order and reset': () async {
    final model = Model.load();
    final totals = await firsts([for (var n = 1.0; n < 6; n++) add(model, n)]);
    model.reset();
    return totals + await firsts([add(model, 1)]);
  },
  'input reused at once': () {
    final (model, list) = (Model.load(), Float32List(3));
    final input = Tensor.float32(list, [3]);
    return firsts([
      for (final step in [10.0, 100.0])
        model.runAsync([input..data[0] = step], method: 'accumulate'),
    ]);
  },
  'reset overtaking': () {
    final model = Model.load();
    add(model, 1);
    model.reset();
    return null;
  },
  'caller stays free': () async {
    var isDone = false;
    final call = slow(model).whenComplete(() => isDone = true);
    await Future<void>.delayed(Duration.zero);
    final seen = [isDone, model.isBusy];
    await call;
    return [...seen, model.isBusy];
  },
  'run after close': () => (Model.load()..close()).run([offset]),
  'runAsync after close': () => add(Model.load()..close(), 1),
  'reset after close': () {
    (Model.load()..close()).reset();
    return null;
  },
  'close with calls pending': () {
    final model = Model.load(threads: 2);
    final calls = [slow(model), add(model, 1), add(model, 2)];
    model
      ..close()
      ..close();
    return firsts(calls);
  },
  'close frees': () async {
    final path = copyOfWeights('closed.bin');
    filed.Model.load(weights: path).close();
    final idle = isMapped(path);
    final model = filed.Model.load(weights: path);
    final call = runFiled(model);
    model.close();
    final busy = isMapped(path);
    await call;
    return [idle, busy, isMapped(path)];
  },
  'failed load frees': () {
    final path = copyOfWeights('failed.bin');
    try {
      return filed.Model.load(weights: path, threads: -1);
    } on filed.InputException {
      return isMapped(path);
    }
  },
  'dropping frees': () async {
    final path = copyOfWeights('dropped.bin');
    final call = runFiled(filed.Model.load(weights: path));
    final before = isMapped(path);
    await call;
    for (var round = 0; round < 200 && isMapped(path); round++) {
      await collect();
    }
    return [before, isMapped(path)];
  },
  'dropped mid-call': () async {
    final call = slow(Model.load(threads: 2));
    await collect();
    return firsts([call]);
  },
  'isolate ends mid-call': () async {
    final exit = ReceivePort();
    await Isolate.spawn(endMidCall, null, onExit: exit.sendPort);
    await exit.first;
    return firsts([slow(model), slow(model)]);
  },
  // As in a hot restart. The sessions hold the mapping, and end their threads
  // before they let go of it.
  'killing frees': () async {
    final (path, ready) = (copyOfWeights('killed.bin'), ReceivePort());
    final owner = await Isolate.spawn(workUntilKilled, (path, ready.sendPort));
    await ready.first;
    final before = isMapped(path);
    owner.kill(priority: Isolate.immediate);
    for (var round = 0; round < 1000 && isMapped(path); round++) {
      await Future<void>.delayed(const Duration(milliseconds: 10));
    }
    return [before, isMapped(path)];
  },
  'overwritten weights': () {
    final path = copyOfWeights('overwritten.bin');
    final model = filed.Model.load(weights: path);
    File(path).writeAsBytesSync([]);
    return runFiled(model);
  },
  'sent to an isolate': () {
    final model = Model.load();
    return Isolate.run(() => model.labels);
  },
  'benchmark': () async {
    final model = Model.load();
    final timing = await model.benchmark(
      method: 'accumulate',
      duration: Duration.zero,
    );
    return [
      timing.calls,
      timing.leastMs > 0,
      await firsts([add(model, 0)]),
    ];
  },
  'packaged weights': () => filed.Model.load().labels.first,
  'missing weights': () => filed.Model.load(weights: 'é/missing.bin'),
  'foreign weights': () => Model.load(weights: weights),
  'null in path': () => filed.Model.load(weights: '$weights\x00.old'),
  'weights at an offset': () async {
    File(
      'archive',
    ).writeAsBytesSync([1, 2, 3, ...File(weights).readAsBytesSync(), 4]);
    final inside = filed.Model.load(weights: 'archive', weightsOffset: 3);
    final plain = filed.Model.load(weights: weights);
    return '${(await runFiled(inside)).single.data}' ==
        '${(await runFiled(plain)).single.data}';
  },
};

Future<void> main() async {
  weights = await utf8.decodeStream(stdin);
  final results = <String, Object?>{};
  for (final MapEntry(:key, value: scenario) in scenarios.entries) {
    try {
      results[key] = await Future.sync(scenario);
    } catch (error) {
      results[key] = '$error';
    }
  }
  print(jsonEncode(results, toEncodable: (value) => '$value'));
}
