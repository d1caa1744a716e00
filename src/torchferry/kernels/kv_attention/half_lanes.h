/* Vectors of float16, in memory only. The including file has the intrinsics of its processor. */
#ifndef TF_HALF_LANES_H
#define TF_HALF_LANES_H

#include "halves.h"
#include "lanes.h"

TF_INLINE floats load_halves(const uint16_t *from) {
#if TF_LANES == 16
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif TF_LANES == 8
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#elif defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    /* As tf_from_float16, which compilers do not turn into vectors at this length. */
    const words half = {from[0], from[1], from[2], from[3]}, magnitude = half & 0x7FFF;
    const words rebias = ((words)(magnitude >= 0x7C00) & 112 << 23) + (112 << 23);
    const floats subnormal = __builtin_convertvector((ints)magnitude, floats) * 0x1p-24f;
    const floats value = CHOOSE(magnitude < 0x400, subnormal, (magnitude << 13) + rebias);
    return (floats)((words)value | (half & 0x8000) << 16);
#endif
}

TF_INLINE void store_halves(uint16_t *to, floats value) {
#if TF_LANES == 16
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif TF_LANES == 8
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
#else
    for (int lane = 0; lane < TF_LANES; lane++) to[lane] = tf_to_float16(value[lane]);
#endif
}

#endif
