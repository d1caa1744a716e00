/* Conversions between float and the bits of float16 and bfloat16. They round to nearest even, and
 * have no branches, so that loops over them are vectorised. */
#ifndef TF_HALVES_H
#define TF_HALVES_H

#include "maths.h"

TF_INLINE float tf_from_bfloat16(uint16_t half) {
    return tf_from_bits((uint32_t)half << 16);
}

TF_INLINE uint16_t tf_to_bfloat16(float x) {
    uint32_t bits = tf_bits(x);
    return x != x ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

TF_INLINE float tf_from_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFFu, sign = (uint32_t)(half & 0x8000u) << 16;
    uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    uint32_t normal = (magnitude << 13) + (rebias << 23);
    uint32_t subnormal = tf_bits((float)(int32_t)magnitude * 0x1p-24f);
    return tf_from_bits(sign | (magnitude < 0x400 ? subnormal : normal));
}

TF_INLINE uint16_t tf_to_float16(float x) {
    uint32_t bits = tf_bits(x) & 0x7FFFFFFFu, sign = tf_bits(x) >> 16 & 0x8000u;
    uint32_t half = (bits - ((127u - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    /* Floats just above one half lie 2^-24 apart, as subnormal halves do. */
    uint32_t subnormal = tf_bits(tf_from_bits(bits) + 0.5f) - tf_bits(0.5f);
    half = bits < tf_bits(0x1p-14f) ? subnormal : half;
    half = bits >= tf_bits(65520.0f) ? 0x7C00 : half;
    return (uint16_t)(sign | (x != x ? 0x7E00 : half));
}

#endif
