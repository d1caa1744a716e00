// Memory outside Dart's heap, which stays in place during a long native call.

import 'dart:convert';
import 'dart:ffi';
import 'dart:io';
import 'dart:math';

import 'exceptions.dart';

/// UTF-8 that ends with a zero.
typedef Text = Pointer<Uint8>;

final libc = Platform.isWindows
    ? DynamicLibrary.open('ucrtbase.dll')
    : DynamicLibrary.process();
final _calloc = libc
    .lookup<NativeFunction<Pointer<Void> Function(Size, Size)>>('calloc')
    .asFunction<Pointer<Void> Function(int, int)>();
final _nativeFree = libc.lookup<NativeFinalizerFunction>('free');
final _free = _nativeFree.asFunction<void Function(Pointer<Void>)>();

/// An arena's memory, on its way to another isolate.
typedef Blocks = List<({Pointer<Void> address, int bytes})>;

/// Hands out zeroed memory, and frees it all at once.
final class Arena implements Allocator, Finalizable {
  // An isolate that is killed, as in a hot restart, runs no `finally`, but it
  // does run finalizers. For a small block, one would cost more than it saves.
  static final _finalizer = NativeFinalizer(_nativeFree);
  static const _leastFinalizedBytes = 4096;

  Blocks _blocks = [];
  var _hasFinalizers = false;

  @override
  Pointer<T> allocate<T extends NativeType>(int byteCount, {int? alignment}) {
    // In a 32-bit process, a larger count would lose its upper half.
    final fits = sizeOf<Size>() == 8 || byteCount < 1 << 31;
    final block = fits ? _calloc(max(byteCount, 1), 1) : nullptr;
    if (block == nullptr) {
      throw ResourceException('the system refused $byteCount bytes');
    }
    _own(block.cast(), byteCount);
    return block.cast();
  }

  /// Does nothing: [release] frees every block.
  @override
  void free(Pointer<NativeType> pointer) {}

  Text text(String text) {
    final bytes = utf8.encode(text);
    final copy = this<Uint8>(bytes.length + 1);
    copy.asTypedList(bytes.length).setAll(0, bytes);
    return copy;
  }

  /// Gives up every block, for another arena to [adopt].
  Blocks handOver() {
    if (_hasFinalizers) _finalizer.detach(this);
    final blocks = _blocks;
    _blocks = [];
    return blocks;
  }

  void adopt(Blocks blocks) {
    for (final (:address, :bytes) in blocks) {
      _own(address, bytes);
    }
  }

  void release() {
    for (final block in handOver()) {
      _free(block.address);
    }
  }

  void _own(Pointer<Void> address, int bytes) {
    _blocks.add((address: address, bytes: bytes));
    if (bytes < _leastFinalizedBytes) return;
    _finalizer.attach(this, address, detach: this);
    _hasFinalizers = true;
  }
}

T withArena<T>(T Function(Arena) body) {
  final arena = Arena();
  try {
    return body(arena);
  } finally {
    arena.release();
  }
}

String readText(Text text) {
  var length = 0;
  while (text[length] != 0) {
    length++;
  }
  // A long message may have been cut in the middle of a character.
  return utf8.decode(text.asTypedList(length), allowMalformed: true);
}
