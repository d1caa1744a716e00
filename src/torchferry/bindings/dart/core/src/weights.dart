import 'dart:ffi';
import 'dart:isolate';

import 'abi.dart';
import 'call.dart';
import 'compiled.dart';
import 'exceptions.dart';
import 'memory.dart';

/// Where a model's weights are. Embedded ones have no path.
typedef WeightsPlace = ({String? path, int offset});

/// Maps the weights at [offset] in a file; with no [path], the embedded ones.
TfHandle openWeights(String? path, int offset) => withArena((arena) {
  if (path != null && path.contains('\x00')) {
    throw InputException('weights: expected a path with no null character');
  }
  if (offset < 0) {
    throw InputException('weightsOffset: expected 0 or more, got $offset');
  }
  Pointer<TfWeights> weights = nullptr;
  if (path != null) {
    weights = arena<TfWeights>();
    weights.ref
      ..size = sizeOf<TfWeights>()
      ..kind = tfWeightsPath
      ..path = arena.text(path)
      ..offset = offset;
  }
  final (opened, error) = (arena<TfHandle>(), arena<TfError>());
  check(modelOpen(weights, opened, error), error);
  return opened.value;
});

/// The package's own weights file. Only a program that runs from source has it.
String packagedWeights() {
  Uri? sources;
  try {
    sources = Isolate.resolvePackageUriSync(Uri.parse('package:$name/'));
  } on UnsupportedError {
    // Flutter's engine does not resolve packages.
  }
  if (sources != null && sources.isScheme('file')) {
    return sources.resolve('../weights.bin').toFilePath();
  }
  throw WeightsException(
    '$name keeps its weights in a file, which is not built into an app. Put '
    "the package's weights.bin on the device and call "
    'Model.load(weights: path), or compile with `--weights embedded`.',
  );
}
