import 'dart:ffi';

import 'abi.dart' as abi;
import 'abi.dart' hide measure, run;
import 'exceptions.dart';
import 'memory.dart';
import 'tensor.dart';
import 'watching.dart';

/// A method or a procedure with its inputs, and what to make of its outputs.
final class Request<T> {
  Request(this.name, this.inputs, this.outputCount, this.read);

  final String name;
  final List<Tensor> inputs;
  final int outputCount;
  final T Function(List<Tensor> outputs) read;

  Request<U> map<U>(U Function(T result) convert) =>
      Request(name, inputs, outputCount, (outputs) => convert(read(outputs)));

  /// On whichever isolate calls this.
  T run(TfHandle session) =>
      read(withArena((arena) => Call(arena, this).run(session)));
}

/// A copy of one call's inputs and room for its outputs, in native memory.
///
/// It can be sent to another isolate, and is good until its arena is released.
final class Call {
  /// Throws if the inputs do not fit.
  Call(Arena arena, Request<Object?> request)
    : _name = arena.text(request.name),
      _inputs = arena<TfInput>(request.inputs.length),
      _inputCount = request.inputs.length,
      _outputs = arena<TfOutput>(request.outputCount),
      _outputCount = request.outputCount,
      _error = arena<TfError>() {
    for (final (at, tensor) in request.inputs.indexed) {
      final data = arena<Uint8>(tensor.byteCount);
      final input = _inputs[at]
        ..data = data.cast()
        ..dtype = tensor.code
        ..rank = tensor.shape.length
        ..shape = arena<Int64>(tensor.shape.length);
      input.shape.asTypedList(input.rank).setAll(0, tensor.shape);
      tensor.copyTo(data.asTypedList(tensor.byteCount));
    }
    check(
      abi.measure(_name, _inputs, _inputCount, _outputs, _outputCount, _error),
      _error,
    );
    for (var at = 0; at < _outputCount; at++) {
      _outputs[at].data = arena<Uint8>(_outputs[at].bytes).cast();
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
    check(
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
    final tensor = TensorBytes.zeros(output.dtype, [
      for (var axis = 0; axis < output.rank; axis++) output.shape[axis],
    ]);
    final data = output.data.cast<Uint8>();
    return tensor..copyFrom(data.asTypedList(tensor.byteCount));
  }
}

/// Throws what a `tf_status` other than `TF_OK` stands for.
void check(int status, Pointer<TfError> error) {
  if (status == tfOk) return;
  final message = readText(error.cast());
  throw switch (status) {
    tfBadArgument || tfBadValue => InputException(message),
    tfBadWeights => WeightsException(message),
    tfCancelled => const CancelledException(),
    tfNoBackend => BackendException(message),
    _ => ResourceException(message),
  };
}
