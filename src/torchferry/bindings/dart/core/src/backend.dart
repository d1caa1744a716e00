import 'dart:async';
import 'dart:ffi';

import 'abi.dart';
import 'call.dart';
import 'compiled.dart';
import 'exceptions.dart';
import 'memory.dart';

/// Is told why the CPU kernels have taken over from the back end.
typedef OnFallback = void Function(String notice);

void printFallback(String notice) => Zone.current.print('$name: $notice');

/// The back end in use, and why the session fell back, if it did.
({String name, String? notice}) backendOf(TfHandle session) =>
    withArena((arena) {
      final said = arena<TfError>();
      final name = readText(sessionBackend(session, said));
      final notice = readText(said.cast());
      return (name: name, notice: notice.isEmpty ? null : notice);
    });

void switchBackend(TfHandle session, String backend, String? library) {
  if ('$backend$library'.contains('\x00')) {
    throw InputException('backend: expected text with no null character');
  }
  withArena((arena) {
    final error = arena<TfError>();
    final Text path = library == null ? nullptr : arena.text(library);
    check(sessionUseBackend(session, arena.text(backend), path, error), error);
  });
}
