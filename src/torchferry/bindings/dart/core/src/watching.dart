// Progress and cancellation of a call on another isolate.

import 'dart:async';

import 'abi.dart';

/// Ends the calls that it was given to, whether they are running or waiting.
final class CancelToken {
  final _cancelled = Completer<void>();

  bool get isCancelled => _cancelled.isCompleted;
  Future<void> get whenCancelled => _cancelled.future;

  void cancel() {
    if (!isCancelled) _cancelled.complete();
  }
}

/// A call was ended by its [CancelToken]. The model stays usable.
final class CancelledException implements Exception {
  const CancelledException();

  @override
  String toString() => 'CancelledException: the call was cancelled';
}

/// Is told the share of a call that is done, from 0 to 1.
typedef OnProgress = void Function(double done);

const _tick = Duration(milliseconds: 16);

/// Waits for [running], which is another isolate's work on [session].
///
/// An error in [onProgress] ends the work, and becomes its result.
Future<T> watch<T>(
  Future<T> running,
  TfHandle session,
  CancelToken? cancel,
  OnProgress? onProgress,
) async {
  AsyncError? failure;
  var reported = 0.0;
  bool isUnwanted() => failure != null || (cancel?.isCancelled ?? false);

  final timer = Timer.periodic(_tick, (_) {
    // A request that comes before the run has begun is lost, so it is repeated.
    if (isUnwanted()) return sessionCancel(session);
    // Until the run has begun, the one before it shows as complete.
    final done = sessionProgress(session);
    if (done <= reported || done == 1) return;
    try {
      onProgress?.call(reported = done);
    } catch (error, trace) {
      failure = AsyncError(error, trace);
    }
  });
  try {
    final result = await running;
    if (isUnwanted()) throw const CancelledException();
    onProgress?.call(1);
    return result;
  } on CancelledException {
    if (failure case AsyncError(:final error, :final stackTrace)) {
      Error.throwWithStackTrace(error, stackTrace);
    }
    rethrow;
  } finally {
    timer.cancel();
  }
}
