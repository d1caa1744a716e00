#include "bits.h"

typedef union {
    double number;
    int64_t bits;
} double_bits;

enum { BIAS = 1023, FRACTION_BITS = 52, LONG_STEP = 1000, BEYOND_RANGE = 3 * LONG_STEP };

/* The short step comes first, so that only the last step that matters can round. */
double tf_scale(double x, double power) {
    int left = power > BEYOND_RANGE ? BEYOND_RANGE : power < -BEYOND_RANGE ? -BEYOND_RANGE : power;
    x *= (double_bits){.bits = (int64_t)(left % LONG_STEP + BIAS) << FRACTION_BITS}.number;
    for (; left >= LONG_STEP; left -= LONG_STEP) x *= 0x1p1000;
    for (; left <= -LONG_STEP; left += LONG_STEP) x *= 0x1p-1000;
    return x;
}

int tf_exponent(double x) {
    if (x == 0 || !__builtin_isfinite(x)) return 0;
    int lift = __builtin_fabs(x) < 1 ? 64 : 0; /* out of the subnormal range */
    int64_t bits = (double_bits){__builtin_fabs(lift ? x * 0x1p64 : x)}.bits;
    return (int)(bits >> FRACTION_BITS) - BIAS + 1 - lift;
}

double tf_mantissa(double x) {
    return tf_scale(x, -tf_exponent(x));
}

float tf_next_float(float x, float toward) {
    if (x != x || toward != toward) return x + toward;
    if (x == toward) return toward;
    if (x == 0) return __builtin_copysignf(0x1p-149f, toward);
    union {
        float number;
        int32_t bits;
    } next = {x};
    next.bits += (x < toward) == (x > 0) ? 1 : -1;
    return next.number;
}

double tf_next_double(double x, double toward) {
    if (x != x || toward != toward) return x + toward;
    if (x == toward) return toward;
    if (x == 0) return __builtin_copysign(0x1p-1074, toward);
    double_bits next = {x};
    next.bits += (x < toward) == (x > 0) ? 1 : -1;
    return next.number;
}

int64_t tf_gcd(int64_t a, int64_t b) {
    uint64_t kept = a < 0 ? -(uint64_t)a : (uint64_t)a, rest = b < 0 ? -(uint64_t)b : (uint64_t)b;
    while (rest) {
        uint64_t next = kept % rest;
        kept = rest, rest = next;
    }
    return (int64_t)kept;
}

void tf_copy_bytes(const void *from, void *to, int64_t count) {
    if (count) __builtin_memcpy(to, from, count);
}
