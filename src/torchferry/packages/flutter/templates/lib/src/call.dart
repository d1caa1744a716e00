import 'dart:ffi';

import 'abi.dart' as abi;
import 'abi.dart' show TfError, TfHandle, TfInput, TfOutput;
import 'memory.dart';
import 'method.dart';
import 'tensor.dart';

/// Runs [method] once, on whichever isolate calls this.
List<Tensor> runOnce(TfHandle session, Method method, List<Tensor> inputs) =>
    withArena((arena) => Call(arena, method, inputs).run(session));

/// A copy of one call's inputs and room for its outputs, in native memory.
///
/// It can be sent to another isolate, and is good until its arena is released.
final class Call {
  /// Throws if [inputs] do not fit [method].
  Call(Arena arena, Method method, List<Tensor> inputs)
    : _name = arena.text(method.name),
      _inputs = arena<TfInput>(inputs.length),
      _inputCount = inputs.length,
      _outputs = arena<TfOutput>(method.outputs.length),
      _outputCount = method.outputs.length,
      _error = arena<TfError>() {
    for (final (at, tensor) in inputs.indexed) {
      final input = _inputs[at]
        ..data = arena<Uint8>(tensor.byteCount)
        ..dtype = tensor.dtype.index + 1
        ..rank = tensor.shape.length
        ..shape = arena<Int64>(tensor.shape.length);
      input.shape.asTypedList(input.rank).setAll(0, tensor.shape);
      tensor.copyTo(input.data.asTypedList(tensor.byteCount));
    }
    abi.check(
      abi.measure(_name, _inputs, _inputCount, _outputs, _outputCount, _error),
      _error,
    );
    for (var at = 0; at < _outputCount; at++) {
      _outputs[at].data = arena<Uint8>(_outputs[at].bytes);
    }
  }

  final Text _name;
  final Pointer<TfInput> _inputs;
  final int _inputCount;
  final Pointer<TfOutput> _outputs;
  final int _outputCount;
  final Pointer<TfError> _error;

  /// The results are copies, in Dart's own memory.
  List<Tensor> run(TfHandle session) {
    abi.check(
      abi.run(
        session,
        _name,
        _inputs,
        _inputCount,
        _outputs,
        _outputCount,
        _error,
      ),
      _error,
    );
    return [for (var at = 0; at < _outputCount; at++) _read(_outputs[at])];
  }

  static Tensor _read(TfOutput output) {
    final tensor = TensorBytes.zeros(DType.values[output.dtype - 1], [
      for (var axis = 0; axis < output.rank; axis++) output.shape[axis],
    ]);
    return tensor..copyFrom(output.data.asTypedList(tensor.byteCount));
  }
}
