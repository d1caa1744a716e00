// Between Dart's numbers, lists and text and the tensors of procedures.

import 'dart:convert';
import 'dart:typed_data';

import 'exceptions.dart';
import 'tensor.dart';

Tensor integer(int value) => Tensor.int64([value], []);
Tensor real(double value) => Tensor.float64([value], []);
Tensor flag(bool value) => integer(value ? 1 : 0);
Tensor vector(DType dtype, List<int> values) =>
    Tensor.of(dtype, values, [values.length]);

Tensor text(String name, String value) =>
    vector(DType.uint8, utf8.encode(checkedText(name, value)));

/// The texts one after another, and where each ends.
List<Tensor> texts(String name, Iterable<String> values) {
  final (all, ends) = (BytesBuilder(), <int>[]);
  for (final (at, value) in values.indexed) {
    all.add(text('$name[$at]', value).ints);
    ends.add(all.length);
  }
  return [vector(DType.uint8, all.takeBytes()), vector(DType.int64, ends)];
}

/// Dart's own encoder would put U+FFFD in place of a lone surrogate.
String checkedText(String name, String text) {
  for (final runes = text.runes.iterator; runes.moveNext();) {
    if (runes.current case >= 0xD800 && <= 0xDFFF) {
      throw InputException(
        '$name: not valid Unicode: code unit ${runes.rawIndex} is a lone '
        'surrogate',
      );
    }
  }
  return text;
}

String readWholeText(Tensor text) => _decode(text.ints);
String readPaddedText(Tensor text) =>
    _decode(text.ints.takeWhile((byte) => byte != 0));

List<String> readTexts(Tensor joined, Tensor ends) => [
  for (final (at, end) in ends.ints.indexed)
    _decode(joined.ints.getRange(at == 0 ? 0 : ends.ints[at - 1], end)),
];

/// The space keeps Dart's decoder from dropping a leading U+FEFF.
String _decode(Iterable<int> bytes) =>
    utf8.decode([0x20, ...bytes]).substring(1);
