/* Functions of how numbers are represented. */
#ifndef TF_BITS_H
#define TF_BITS_H

#include <stdint.h>

/* x * 2^power, for a whole power of any size. */
double tf_scale(double x, double power);

/* x is mantissa * 2^exponent, with a mantissa from 1/2 to below 1 in size. */
double tf_mantissa(double x);
int tf_exponent(double x);

float tf_next_float(float x, float toward);
double tf_next_double(double x, double toward);

int64_t tf_gcd(int64_t a, int64_t b);
void tf_copy_bytes(const void *from, void *to, int64_t count);

/* A count that is negative or too large shifts every bit out. */
static inline int64_t tf_shift_left(int64_t x, int64_t count) {
    return (uint64_t)count < 64 ? (int64_t)((uint64_t)x << count) : 0;
}
static inline int64_t tf_shift_right(int64_t x, int64_t count) {
    return x >> ((uint64_t)count < 64 ? count : 63);
}

#endif
