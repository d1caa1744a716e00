import 'dart:convert';
import 'dart:io';

import 'abi.dart' as abi;
import 'backend.dart';
import 'call.dart';
import 'compiled.dart';
import 'exceptions.dart';
import 'memory.dart';
import 'method.dart';
import 'session.dart';
import 'tensor.dart';
import 'timing.dart';
import 'watching.dart';
import 'weights.dart';

/// The model, with its own state and threads.
///
/// It belongs to the isolate that loaded it. Load it again to run calls in
/// parallel; the weights are mapped, so they are in memory only once.
final class Model {
  /// Zero [threads] means one per fast core, four at most.
  ///
  /// [weights] is the path of a weights file, which starts at [weightsOffset]
  /// if it is a stored member of an archive. An app needs it unless the weights
  /// are embedded.
  ///
  /// [backend] is `cpu`, or the one that the model was compiled with, which
  /// then has to open. [backendLibrary] is the path of the library that the
  /// back end loads, if it loads one. [onFallback] is called when the CPU
  /// kernels take over, now or after a later call; by default the notice is
  /// printed.
  factory Model.load({
    int threads = 0,
    String? weights,
    int weightsOffset = 0,
    String? backend,
    String? backendLibrary,
    OnFallback onFallback = printFallback,
  }) {
    final json = jsonDecode(readText(abi.describe())) as Map<String, dynamic>;
    if (json case {'weights': {'storage': 'file'}})
      weights ??= packagedWeights();
    if (backendLibrary != null) backend ??= json['backend'] as String? ?? 'cpu';
    final state = json['state_bytes'] as int;
    final bytes = state + (json['arena_bytes'] as int);
    final session = Session(
      openWeights(weights, weightsOffset),
      threads,
      bytes,
      backend,
      backendLibrary,
      onFallback,
    );
    final path = weights == null ? null : File(weights).absolute.path;
    return Model._(session, (path: path, offset: weightsOffset), json);
  }

  Model._(this._session, this._weights, this.signature)
    : description = signature['description'] as String,
      labels = List.unmodifiable(signature['labels'] as List),
      methods = List.unmodifiable([
        for (final entry in signature['methods'] as List)
          Method.fromJson(entry as Map<String, dynamic>),
      ]);

  final Session _session;
  final WeightsPlace _weights;

  late final Map<String, Method> _procedures = {
    for (final entry in signature['procedures'] as List)
      entry['name'] as String: Method.fromJson(entry as Map<String, dynamic>),
  };

  late final bool _hasState = signature['state_bytes'] != 0 || hasRngState;

  final String description;

  /// The names of the classes, by index. Empty if the model has none.
  final List<String> labels;

  /// The first is the one that runs unless another is named.
  final List<Method> methods;

  /// All that the library says of itself, with the bounds of dynamic sizes.
  final Map<String, dynamic> signature;

  /// Whether a call on another isolate, such as [runAsync], has yet to finish.
  bool get isBusy => _session.isBusy;

  /// The back end in use: `cpu` once the model has fallen back.
  String get backend => _session.backend.name;

  /// Why the CPU kernels have taken over from the back end, if they have.
  String? get backendNotice => _session.backend.notice;

  /// Switches between `cpu` and the back end that was compiled in. The state
  /// stays. After a [BackendException], the model is on the CPU kernels.
  void useBackend(String backend, {String? library}) {
    if (isBusy) throw StateError('await the earlier calls before useBackend');
    _session.useBackend(backend, library);
  }

  /// Runs a method on this isolate, which waits for it.
  Outputs run(List<Tensor> inputs, {String? method}) =>
      runHere('run', request(method, inputs));

  /// Runs a method on another isolate. Calls run in the order they were made.
  ///
  /// The inputs are copied before this returns, so their lists can be reused.
  Future<Outputs> runAsync(List<Tensor> inputs, {String? method}) async =>
      runAside(request(method, inputs));

  /// Times a method on another isolate, in a session of its own: the state
  /// stays as it is. Without [inputs], it is given [Method.exampleInputs].
  Future<Timing> benchmark({
    List<Tensor>? inputs,
    String? method,
    Duration duration = const Duration(seconds: 2),
  }) async {
    inputs ??= _method(method).exampleInputs();
    final arena = Arena();
    try {
      final call = Call(arena, request(method, inputs));
      final work = timer(call, duration);
      return await _session.queue(work, isApart: true, arena: arena);
    } finally {
      arena.release();
    }
  }

  /// Puts the state back as it was at compile time. Random numbers start again
  /// from the last seed that was given, or else from a new one.
  void reset() {
    _checkOrder('reset');
    _session.use(abi.sessionReset);
  }

  /// Frees memory and threads: now, or when the calls already made are done.
  ///
  /// A model that is dropped is freed too, but only when it is collected.
  void close() => _session.close();

  /// A call that overtook earlier ones would change their results.
  void _checkOrder(String call) {
    _session.checkOpen();
    if (_hasState && isBusy) {
      throw StateError('$name has state; await its earlier calls before $call');
    }
  }

  Method _method(String? wanted) => methods.firstWhere(
    (method) => wanted == null || method.name == wanted,
    orElse: () => throw InputException(
      "$name has no method '$wanted'; it has "
      '${methods.map((method) => method.name).join(', ')}',
    ),
  );
}

/// What the members for each kind of library are built on. Apps do not see it.
extension ModelInternals on Model {
  Session get session => _session;
  WeightsPlace get weightsPlace => _weights;

  bool has(String procedure) => _procedures.containsKey(procedure);

  Method procedure(String name) => _procedures[name]!;

  /// Of a compiled [method], or else of the first.
  Request<Outputs> request(String? method, List<Tensor> inputs) {
    final chosen = _method(method);
    final count = chosen.outputs.length;
    return Request(chosen.name, inputs, count, (it) => Outputs(chosen, it));
  }

  /// [member] is what the app called, for an error's message.
  T runHere<T>(String member, Request<T> request) {
    _checkOrder(member);
    return _session.use(request.run);
  }

  Future<T> runAside<T>(
    Request<T> request, {
    CancelToken? cancel,
    OnProgress? onProgress,
  }) async {
    final arena = Arena();
    try {
      final outputs = await _session.queue(
        Call(arena, request).run,
        arena: arena,
        cancel: cancel,
        onProgress: onProgress,
      );
      return request.read(outputs);
    } finally {
      arena.release();
    }
  }
}
