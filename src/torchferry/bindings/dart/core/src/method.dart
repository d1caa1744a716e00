import 'dart:collection';

import 'tensor.dart';

/// One input or output of a [Method].
final class TensorSpec {
  TensorSpec._(Map<String, dynamic> json)
    : name = json['name'] as String,
      dtype = DType.values.byName(json['dtype'] as String),
      shape = List.unmodifiable(json['shape'] as List);

  final String name;
  final DType dtype;

  /// An [int] for each fixed extent, and text such as `n + 1` for the others.
  final List<Object> shape;

  @override
  String toString() => '$name: ${dtype.name}$shape';
}

/// Something that a model can run.
final class Method {
  /// From an entry of `methods` or `procedures` in the library's description.
  Method.fromJson(Map<String, dynamic> json)
    : name = json['name'] as String,
      inputs = _specs(json['inputs'] as List),
      outputs = _specs(json['outputs'] as List),
      _exampleShapes = [
        for (final shape in json['example_shapes'] as List? ?? [])
          List<int>.from(shape as List),
      ];

  final String name;
  final List<TensorSpec> inputs;
  final List<TensorSpec> outputs;
  final List<List<int>> _exampleShapes;

  static List<TensorSpec> _specs(List<Object?> entries) =>
      List.unmodifiable(entries.cast<Map<String, dynamic>>().map(TensorSpec._));

  /// Ones, in the shapes that the model was compiled with.
  List<Tensor> exampleInputs() => [
    for (final (at, shape) in _exampleShapes.indexed)
      Tensor.of(
        inputs[at].dtype,
        List.filled(shape.fold(1, (count, extent) => count * extent), 1),
        shape,
      ),
  ];

  @override
  String toString() => '$name(${inputs.join(', ')}) -> ${outputs.join(', ')}';
}

/// A call's results, in order. They stay valid after the model is closed.
final class Outputs extends UnmodifiableListView<Tensor> {
  Outputs(this._method, List<Tensor> super.source);

  final Method _method;

  Tensor named(String name) {
    final names = [for (final output in _method.outputs) output.name];
    if (names.contains(name)) return this[names.indexOf(name)];
    throw ArgumentError.value(name, 'name', 'expected ${names.join(' or ')}');
  }
}
