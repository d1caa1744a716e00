import 'dart:async';
import 'dart:ffi';
import 'dart:isolate';
import 'dart:math';

import 'abi.dart';
import 'backend.dart';
import 'call.dart';
import 'exceptions.dart';
import 'memory.dart';
import 'watching.dart';

/// Owns a `tf_session` and its `tf_model`, and decides when they are freed.
///
/// Being [Finalizable], it outlives every call of its methods, and Dart refuses
/// to copy it to another isolate, where it would have a second owner.
final class Session implements Finalizable {
  /// Takes [_model] over, even if it throws. [_bytes] is a session's memory.
  ///
  /// A [backend] that is named has to open; the library's own may fall back.
  Session(
    this._model,
    this._threads,
    this._bytes,
    String? backend,
    this._library,
    this._onFallback,
  ) {
    try {
      _session = _open(_threads, backend);
    } catch (_) {
      modelClose(_model);
      rethrow;
    }
    _modelFinalizer.attach(this, _model, detach: this);
    _attach(_sessionFinalizer);
    _reportFallback();
  }

  static final _modelFinalizer = NativeFinalizer(api.modelClose);
  static final _sessionFinalizer = NativeFinalizer(api.sessionClose);
  // Finalizers also run when this isolate ends, as in a hot restart. Another
  // one may then be at work on the session, or about to be.
  static final _busyFinalizer = NativeFinalizer(api.sessionAbandon);

  final TfHandle _model;
  late final TfHandle _session;
  final int _threads;
  final int _bytes;
  final OnFallback _onFallback;
  String? _library;
  var _mayFallBack = true;
  var _isClosed = false;
  var _pending = 0;
  Future<void>? _last;

  bool get isBusy => _pending > 0;

  void checkOpen() {
    if (_isClosed) throw StateError('the model is closed');
  }

  T use<T>(T Function(TfHandle session) work) {
    checkOpen();
    try {
      return work(_session);
    } finally {
      _reportFallback();
    }
  }

  /// It does not wait for a call on another isolate.
  ({String name, String? notice}) get backend {
    checkOpen();
    return backendOf(_session);
  }

  /// Without [library], the last one that was named serves again.
  void useBackend(String name, String? library) {
    checkOpen();
    try {
      switchBackend(_session, name, library ?? _library);
      _library = library ?? _library;
    } finally {
      _mayFallBack = backendOf(_session).name != 'cpu';
    }
  }

  /// For work that needs no state, and should not wait for a long call.
  T useAnyFree<T>(T Function(TfHandle session) work) {
    checkOpen();
    if (!isBusy) return work(_session);
    final spare = _openWith(1, tfSessionCpu);
    try {
      return work(spare);
    } finally {
      sessionClose(spare);
    }
  }

  /// Runs [work] on another isolate, after all that was queued before it.
  ///
  /// With [isApart], it gets a session of its own. The other isolate takes
  /// over what is in [arena], and frees it.
  Future<T> queue<T>(
    T Function(TfHandle session) work, {
    bool isApart = false,
    Arena? arena,
    CancelToken? cancel,
    OnProgress? onProgress,
  }) async {
    checkOpen();
    if (_pending++ == 0) _attach(_busyFinalizer);
    final (earlier, turn) = (_last, Completer<void>());
    _last = turn.future;
    TfHandle? apart;
    try {
      if (earlier != null) await Future.any([earlier, ?cancel?.whenCancelled]);
      if (cancel?.isCancelled ?? false) throw const CancelledException();
      if (isApart) {
        apart = _open(_threads, backendOf(_session).name);
        _busyFinalizer.attach(this, apart, detach: turn);
      }
      final session = apart ?? _session;
      final running = _onAnotherIsolate(work, session, arena?.handOver());
      if (cancel == null && onProgress == null) return await running;
      return await watch(running, session, cancel, onProgress);
    } finally {
      if (apart != null) {
        _busyFinalizer.detach(turn);
        sessionClose(apart);
      }
      turn.complete(earlier); // which a cancelled call may not have awaited
      if (--_pending == 0) {
        _last = null;
        _isClosed ? _free() : _attach(_sessionFinalizer);
      }
      if (!_isClosed) _reportFallback();
    }
  }

  void close() {
    if (_isClosed) return;
    _isClosed = true;
    if (!isBusy) _free();
  }

  void _reportFallback() {
    if (!_mayFallBack) return;
    final (:name, :notice) = backendOf(_session);
    _mayFallBack = name != 'cpu';
    if (notice != null) _onFallback(notice);
  }

  TfHandle _open(int threads, String? backend) {
    final session = _openWith(threads, backend == null ? 0 : tfSessionCpu);
    try {
      if (backend != null) switchBackend(session, backend, _library);
      return session;
    } catch (_) {
      sessionClose(session);
      rethrow;
    }
  }

  TfHandle _openWith(int threads, int flags) => withArena((arena) {
    // The library checks this too, but sees only the low 32 bits.
    if (threads < 0 || threads > tfMaxThreads) {
      throw InputException(
        'threads: expected 0 to $tfMaxThreads, got $threads',
      );
    }
    final options = arena<TfSessionOptions>();
    options.ref
      ..size = sizeOf<TfSessionOptions>()
      ..threads = threads
      ..flags = flags;
    final (opened, error) = (arena<TfHandle>(), arena<TfError>());
    check(sessionOpen(_model, options, opened, error), error);
    return opened.value;
  });

  void _attach(NativeFinalizer finalizer) {
    _detach();
    final size = min(_bytes, 1 << 28); // a hint, which must fit 32-bit Dart
    finalizer.attach(this, _session, detach: this, externalSize: size);
  }

  void _detach() {
    _sessionFinalizer.detach(this);
    _busyFinalizer.detach(this);
  }

  // The order of the two does not matter: a session keeps its model alive.
  void _free() {
    _detach();
    _modelFinalizer.detach(this);
    sessionClose(_session);
    modelClose(_model);
  }
}

// Not a method, whose closure would take the Session along.
Future<T> _onAnotherIsolate<T>(
  T Function(TfHandle) work,
  TfHandle session,
  Blocks? blocks,
) => Isolate.run(
  () => withArena((arena) {
    arena.adopt(blocks ?? []);
    return work(session);
  }),
);
