// A Pyro model's data, from whatever form the app holds them in.

import 'exceptions.dart';
import 'method.dart';
import 'tensor.dart';

/// [value] is a [Tensor], a number, a boolean, or nested lists of those two.
///
/// It may be rounded only to a floating-point type.
Tensor converted(String name, Object value, DType dtype, List<Object> shape) {
  if (value is Tensor && value.dtype == dtype) return value;
  try {
    final (numbers, found) = value is Tensor
        ? (value.data, value.shape)
        : _flattened(value, shape);
    final isReal = dtype.name.contains('float');
    return Tensor.of(dtype, isReal ? numbers : [...numbers.map(_whole)], found);
  } on InputException catch (error) {
    throw InputException('$name: ${error.message}');
  }
}

/// The values for [wanted], out of [data], which may name any of [known].
List<Tensor> chosenData(
  Map<String, Object?> data,
  List<TensorSpec> known,
  List<TensorSpec> wanted,
) {
  final names = [for (final input in known) input.name];
  for (final name in data.keys) {
    if (!names.contains(name)) {
      throw InputException(
        "the model has no data named '$name'; it has $names",
      );
    }
  }
  return [
    for (final TensorSpec(:name, :dtype, :shape) in wanted)
      converted(
        name,
        data[name] ?? (throw InputException("the data lack '$name'")),
        dtype,
        shape,
      ),
  ];
}

/// What is not a whole number stays as it is, for [Tensor.of] to refuse.
num _whole(num value) =>
    value is double && value % 1 == 0 && value.abs() < 9.223372036854775808e18
    ? value.toInt()
    : value;

(List<num>, List<int>) _flattened(Object value, List<Object> expected) {
  final shape = <int>[];
  var level = <Object?>[value];
  while (level.isNotEmpty && level.first is Iterable) {
    if (shape.length == 16) throw InputException('the lists nest too deeply');
    final extent = (level.first as Iterable<Object?>).length;
    shape.add(extent);
    level = [
      for (final row in level)
        if (row is Iterable<Object?> && row.length == extent)
          ...row
        else
          throw InputException('expected lists of equal length'),
    ];
  }
  // A list of no rows cannot show how long its rows are.
  if (level.isEmpty) {
    shape.addAll(expected.skip(shape.length).map((n) => n is int ? n : 0));
  }
  return ([...level.map(_number)], shape);
}

num _number(Object? value) => switch (value) {
  num() => value,
  bool() => value ? 1 : 0,
  _ => throw InputException('expected a number, got ${value.runtimeType}'),
};
