// Makes the calls that standard input lists, with run and with runAsync.
// Data travels as base64, since JSON has no NaN.

import 'dart:convert';
import 'dart:io';
import 'dart:typed_data';

import 'package:filed/filed.dart' as filed;
import 'package:kit/kit.dart';

Tensor decode(dynamic json) {
  final dtype = DType.values.byName(json['dtype']);
  final buffer = base64Decode(json['data']).buffer;
  final shape = List<int>.from(json['shape']);
  return switch (dtype) {
    DType.float32 => Tensor.float32(buffer.asFloat32List(), shape),
    DType.float16 => Tensor.float16(buffer.asFloat32List(), shape),
    DType.bfloat16 => Tensor.bfloat16(buffer.asFloat32List(), shape),
    DType.float64 => Tensor.float64(buffer.asFloat64List(), shape),
    DType.int8 => Tensor.int8(buffer.asInt8List(), shape),
    DType.int16 => Tensor.int16(buffer.asInt16List(), shape),
    DType.int32 => Tensor.int32(buffer.asInt32List(), shape),
    DType.int64 => Tensor.int64(buffer.asInt64List(), shape),
    DType.uint8 => Tensor.uint8(buffer.asUint8List(), shape),
    DType.bool => Tensor.bool([
      ...buffer.asUint8List().map((b) => b > 0),
    ], shape),
  };
}

Object encode(Enum dtype, List<int> shape, List<num> data) => {
  'dtype': dtype.name,
  'shape': shape,
  'data': base64Encode(Uint8List.sublistView(data as TypedData)),
};

Future<void> main() async {
  final request = jsonDecode(await utf8.decodeStream(stdin));
  final (model, other) = (Model.load(threads: 2), filed.Model.load());
  final results = <String, List<Object>>{};
  for (final MapEntry(:key, value: call) in request['calls'].entries) {
    final inputs = [for (final input in call['inputs']) decode(input)];
    results[key] = [
      for (final outputs in [
        model.run(inputs, method: call['method']),
        await model.runAsync(inputs, method: call['method']),
      ])
        [for (final out in outputs) encode(out.dtype, out.shape, out.data)],
    ];
  }
  final x = decode(request['filed']);
  final y = other.run([filed.Tensor.float32(x.data, x.shape)]).single;
  model.close();
  other.close();
  print(
    jsonEncode({
      'calls': results,
      'filed': encode(y.dtype, y.shape, y.data),
      'labels': other.labels,
      'description': other.description,
    }),
  );
}
