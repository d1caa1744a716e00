// Dart has no list of 16-bit floats, so tensors hold them as float32. These
// convert between the bits of the two, rounding to nearest, ties to even.

const _infinity32 = 0x7f800000;
const _infinity16 = 0x7c00;

/// What tells the exponents of float32 and float16 apart.
const _bias = 127 - 15;

int _shiftRounding(int value, int places) =>
    (value + (1 << (places - 1)) - 1 + ((value >> places) & 1)) >> places;

int narrowToBfloat16(int bits) =>
    (bits & 0x7fffffff) > _infinity32 ? 0x7fc0 : _shiftRounding(bits, 16);

int widenBfloat16(int bits) => bits << 16;

int narrowToFloat16(int bits) {
  final sign = (bits >> 16) & 0x8000;
  final magnitude = bits & 0x7fffffff;
  final exponent = (magnitude >> 23) - _bias;
  if (magnitude > _infinity32) return sign | 0x7e00;
  if (exponent >= 31) return sign | _infinity16;
  if (exponent > 0) return sign | _shiftRounding(magnitude - (_bias << 23), 13);
  if (exponent < -10) return sign;
  return sign | _shiftRounding((bits & 0x7fffff) | 0x800000, 14 - exponent);
}

int widenFloat16(int bits) {
  final sign = (bits & 0x8000) << 16;
  final magnitude = bits & 0x7fff;
  if (magnitude == 0) return sign;
  if (magnitude >= _infinity16) return sign | _infinity32 | (magnitude << 13);
  // A subnormal number moves up until its leading bit is the implicit one.
  final places = magnitude < 0x400 ? 11 - magnitude.bitLength : 0;
  return sign | ((magnitude << (13 + places)) + ((_bias - places) << 23));
}
