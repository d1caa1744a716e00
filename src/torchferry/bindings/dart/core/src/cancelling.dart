import 'dart:async';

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
