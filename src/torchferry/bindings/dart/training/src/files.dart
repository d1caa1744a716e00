// Replacing a file so that a crash or a power cut cannot leave half of it.

import 'dart:ffi';
import 'dart:io';
import 'dart:math';

import 'arguments.dart';
import 'exceptions.dart';
import 'memory.dart';

const _mostLinks = 40;

// dart:io can neither set a file's permissions nor flush a folder.
final _chmod = libc
    .lookupFunction<Int Function(Text, Uint32), int Function(Text, int)>(
      'chmod',
    );
final _open = libc
    .lookupFunction<Int Function(Text, Int), int Function(Text, int)>('open');
final _fsync = libc.lookupFunction<Int Function(Int), int Function(int)>(
  'fsync',
);
final _close = libc.lookupFunction<Int Function(Int), int Function(int)>(
  'close',
);

/// Refuses a path that the system would read as another.
String absolutePath(String path) {
  if (path.isEmpty || checkedText('path', path).contains('\x00')) {
    throw InputException('path: expected a name with no null character');
  }
  return File(path).absolute.path;
}

void writeAtomically(String path, List<int> contents) {
  final destination = File(_pastLinks(path));
  final folder = destination.parent.path;
  final tag = Random.secure().nextInt(1 << 32).toRadixString(16);
  final partial = File('$folder${Platform.pathSeparator}.$tag.partial');
  var isOurs = false;
  try {
    partial.createSync(exclusive: true);
    isOurs = true;
    final file = partial.openSync(mode: FileMode.writeOnly);
    try {
      _copyPermissions(destination, partial);
      file
        ..writeFromSync(contents)
        ..flushSync();
    } finally {
      file.closeSync();
    }
    partial.renameSync(destination.path);
  } on FileSystemException catch (error) {
    if (isOurs && partial.existsSync()) partial.deleteSync();
    throw FileSystemException('Cannot save', path, error.osError);
  }
  _flushFolder(folder);
}

/// A link goes on pointing at the file, which need not exist yet.
String _pastLinks(String path) {
  var file = File(path);
  for (var count = 0; FileSystemEntity.isLinkSync(file.path); count++) {
    if (count == _mostLinks) throw FileSystemException('Too many links', path);
    final target = File(Link(file.path).targetSync());
    file = target.isAbsolute
        ? target
        : File('${file.parent.path}${Platform.pathSeparator}${target.path}');
  }
  return file.path;
}

void _copyPermissions(File from, File to) {
  if (Platform.isWindows || !from.existsSync()) return;
  final mode = from.statSync().mode & 0x1FF;
  withArena((arena) => _chmod(arena.text(to.path), mode));
}

void _flushFolder(String path) {
  if (Platform.isWindows) return;
  final descriptor = withArena((arena) => _open(arena.text(path), 0));
  if (descriptor < 0) return;
  _fsync(descriptor);
  _close(descriptor);
}
