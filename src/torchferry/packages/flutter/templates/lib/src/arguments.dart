// Dart's numbers, lists and text as the tensors that procedures take.

import 'dart:convert';
import 'dart:typed_data';

import 'exceptions.dart';
import 'tensor.dart';

Tensor integer(int value) => Tensor.int64([value], []);
Tensor real(double value) => Tensor.float64([value], []);
Tensor flag(bool value) => integer(value ? 1 : 0);
Tensor bytes(Uint8List values) => Tensor.uint8(values, [values.length]);

/// Always a copy, so the caller may change [values] afterwards.
Tensor integers(List<int> values) =>
    Tensor.int64(Int64List.fromList(values), [values.length]);

/// Dart's own encoder would put U+FFFD in place of a lone surrogate.
Uint8List encodeText(String name, String text) {
  for (final runes = text.runes.iterator; runes.moveNext();) {
    if (runes.current case >= 0xD800 && <= 0xDFFF) {
      throw InputException(
        '$name: not valid Unicode: code unit ${runes.rawIndex} is a lone '
        'surrogate',
      );
    }
  }
  return utf8.encode(text);
}

/// The space keeps Dart's decoder from dropping a leading U+FEFF.
String decodeText(Tensor text) =>
    utf8.decode([0x20, ...text.ints]).substring(1);
