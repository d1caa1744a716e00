/* 32-bit NEON takes subnormal numbers for zero, and notes that it has. Scalar code keeps them, so
 * it does such work again. Elsewhere all of this compiles to nothing. */
#ifndef TF_FLUSHING_H
#define TF_FLUSHING_H

#include <stdint.h>

#if defined(__arm__) && defined(__ARM_NEON)
#define TF_FLUSHES 1
/* Whether this thread has lost an operand or a result since it last asked. */
static inline int tf_has_flushed(void) {
    const uint32_t input_denormal = 1u << 7, underflow = 1u << 3;
    uint32_t status;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(status) : : "memory");
    if (!(status & (input_denormal | underflow))) return 0;
    __asm__ volatile("vmsr fpscr, %0" : : "r"(status & ~(input_denormal | underflow)) : "memory");
    return 1;
}
#else
#define TF_FLUSHES 0
static inline int tf_has_flushed(void) {
    return 0;
}
#endif

static inline void tf_forget_flushes(void) {
    (void)tf_has_flushed();
}

/* It keeps a NaN. */
static inline float tf_clamped_scalar(float value, float low, float high) {
    return value < low ? low : value > high ? high : value;
}

#endif
