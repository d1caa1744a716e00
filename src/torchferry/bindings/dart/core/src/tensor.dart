import 'dart:typed_data';

import 'abi.dart';
import 'exceptions.dart';
import 'halves.dart';

/// The type of a tensor's elements.
enum DType {
  float32(4, tfFloat32),
  float64(8, tfFloat64),
  int8(1, tfInt8),
  int16(2, tfInt16),
  int32(4, tfInt32),
  int64(8, tfInt64),
  uint8(1, tfUint8),
  bool(1, tfBool),
  float16(2, tfFloat16),
  bfloat16(2, tfBfloat16);

  const DType(this.bytes, this._code);

  /// The size of one element.
  final int bytes;
  final int _code;
}

/// Flat, row-major data with a shape.
///
/// A typed list of the kind that [data] holds is shared. Any other list is
/// copied, and an integer that does not fit is an [InputException].
final class Tensor {
  Tensor.float32(List<num> data, List<int> shape)
    : this.of(DType.float32, data, shape);
  Tensor.float64(List<num> data, List<int> shape)
    : this.of(DType.float64, data, shape);
  Tensor.float16(List<num> data, List<int> shape)
    : this.of(DType.float16, data, shape);
  Tensor.bfloat16(List<num> data, List<int> shape)
    : this.of(DType.bfloat16, data, shape);
  Tensor.int8(List<int> data, List<int> shape)
    : this.of(DType.int8, data, shape);
  Tensor.int16(List<int> data, List<int> shape)
    : this.of(DType.int16, data, shape);
  Tensor.int32(List<int> data, List<int> shape)
    : this.of(DType.int32, data, shape);
  Tensor.int64(List<int> data, List<int> shape)
    : this.of(DType.int64, data, shape);
  Tensor.uint8(List<int> data, List<int> shape)
    : this.of(DType.uint8, data, shape);
  Tensor.bool(List<bool> data, List<int> shape)
    : this.of(DType.bool, [for (final flag in data) flag ? 1 : 0], shape);

  /// For a type that is known only at run time. Booleans are 0 and 1.
  Tensor.of(this.dtype, List<num> data, List<int> shape)
    : data = _typed(dtype, data),
      shape = List.unmodifiable(shape) {
    // A product of integers could wrap around.
    final count = shape.fold(1.0, (count, extent) => count * extent);
    if (shape.any((extent) => extent < 0) || count != data.length) {
      throw InputException('${data.length} values do not fit the shape $shape');
    }
  }

  final DType dtype;
  final List<int> shape;

  /// The typed list of [dtype], such as a [Float32List]. That is also what the
  /// 16-bit floats are held in, and booleans are a [Uint8List] of 0 and 1.
  final List<num> data;

  /// [data], for a tensor of any floating-point type.
  List<double> get doubles => _dataAs('floating-point numbers');

  /// [data], for a tensor of any integer type.
  List<int> get ints => _dataAs('integers');

  List<T> _dataAs<T extends num>(String kind) => switch (data) {
    final List<T> list => list,
    _ => throw StateError('$this does not hold $kind'),
  };

  @override
  String toString() => '${dtype.name}$shape';
}

List<num> _typed(DType dtype, List<num> data) => switch ((dtype, data)) {
  (DType.float32 || DType.float16 || DType.bfloat16, Float32List()) ||
  (DType.float64, Float64List()) ||
  (DType.int8, Int8List()) ||
  (DType.int16, Int16List()) ||
  (DType.int32, Int32List()) ||
  (DType.int64, Int64List()) ||
  (DType.uint8, Uint8List()) => data,
  _ => _converted(dtype, data),
};

List<num> _converted(DType dtype, List<num> data) {
  final list = _zeros(dtype, data.length);
  for (var at = 0; at < data.length; at++) {
    final value = data[at];
    if (list is List<double>) {
      list[at] = value.toDouble();
      continue;
    }
    // A typed list keeps only the low bits of an integer.
    if (value is int) list[at] = value;
    if (value is! int ||
        list[at] != value ||
        dtype == DType.bool && value > 1) {
      throw InputException('element $at is $value, which is no ${dtype.name}');
    }
  }
  return list;
}

List<num> _zeros(DType dtype, int count) => switch (dtype) {
  DType.float32 || DType.float16 || DType.bfloat16 => Float32List(count),
  DType.float64 => Float64List(count),
  DType.int8 => Int8List(count),
  DType.int16 => Int16List(count),
  DType.int32 => Int32List(count),
  DType.int64 => Int64List(count),
  DType.uint8 || DType.bool => Uint8List(count),
};

/// A tensor's elements as the library holds them.
extension TensorBytes on Tensor {
  static Tensor zeros(int code, List<int> shape) {
    final dtype = DType.values.firstWhere((it) => it._code == code);
    final count = shape.fold(1, (count, extent) => count * extent);
    return Tensor.of(dtype, _zeros(dtype, count), shape);
  }

  /// Its `tf_dtype`.
  int get code => dtype._code;
  int get byteCount => data.length * dtype.bytes;

  void copyTo(Uint8List bytes) => switch (dtype) {
    DType.float16 => _map(
      _bits,
      Uint16List.sublistView(bytes),
      narrowToFloat16,
    ),
    DType.bfloat16 => _map(
      _bits,
      Uint16List.sublistView(bytes),
      narrowToBfloat16,
    ),
    _ => bytes.setAll(0, Uint8List.sublistView(data as TypedData)),
  };

  void copyFrom(Uint8List bytes) => switch (dtype) {
    DType.float16 => _map(Uint16List.sublistView(bytes), _bits, widenFloat16),
    DType.bfloat16 => _map(Uint16List.sublistView(bytes), _bits, widenBfloat16),
    _ => Uint8List.sublistView(data as TypedData).setAll(0, bytes),
  };

  Uint32List get _bits => Uint32List.sublistView(data as TypedData);
}

void _map(List<int> from, List<int> to, int Function(int) convert) {
  for (var at = 0; at < from.length; at++) {
    to[at] = convert(from[at]);
  }
}
