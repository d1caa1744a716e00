// What the generated functions call. It relies on fast math being off.

#define TF_INFINITY INFINITY
#define TF_NAN NAN
#define TF_LEAST_LONG (-long(9223372036854775807) - 1)
// Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
#define TF_ROUNDER 12582912.0f
#define TF_LEAST_NORMAL 1.17549435e-38f

static inline long tf_min(long a, long b) { return a < b ? a : b; }
static inline long tf_max(long a, long b) { return a < b ? b : a; }

// A check reports a zero divisor, so any result will do for one.
static inline long tf_trunc_div(long a, long b) {
    if (b == -1) return long(0 - ulong(a));
    return b == 0 ? b : a / b;
}
static inline long tf_trunc_mod(long a, long b) { return b == 0 || b == -1 ? long(0) : a % b; }
static inline long tf_floor_div(long a, long b) {
    const long rest = tf_trunc_mod(a, b);
    return tf_trunc_div(a, b) - long(rest != 0 && (rest ^ b) < 0);
}
// Of indices, whose divisors are never negative.
static inline int tf_floor_div_int(int a, int b) {
    if (b <= 0) return 0;
    return a < 0 ? -int(uint(-a - 1) / uint(b)) - 1 : int(uint(a) / uint(b));
}

static inline long tf_integer_power(long base, long exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    ulong result = 1, square = ulong(base);
    for (ulong rest = ulong(exponent); rest != 0; rest >>= 1) {
        if ((rest & 1) != 0) result *= square;
        square *= square;
    }
    return long(result);
}

static inline long tf_shift_left(long x, long count) {
    return count < 0 || count > 63 ? long(0) : long(ulong(x) << ulong(count));
}
static inline long tf_shift_right(long x, long count) {
    return x >> (count < 0 || count > 63 ? long(63) : count);
}

// Out of range, these give what the CPU kernels give.
static inline long tf_to_int64(float x) {
    return fabs(x) < 9223372036854775808.0f ? long(x) : TF_LEAST_LONG;
}
static inline int tf_to_int32(float x) { return fabs(x) < 2147483648.0f ? int(x) : -2147483647 - 1; }

static inline float tf_from_float16(ushort bits) { return float(as_type<half>(bits)); }
static inline ushort tf_to_float16(float x) { return as_type<ushort>(half(x)); }
static inline float tf_from_bfloat16(ushort bits) { return as_type<float>(uint(bits) << 16); }
static inline ushort tf_to_bfloat16(float x) {
    const uint bits = as_type<uint>(x), is_odd = (bits >> 16) & 1u;
    return ushort(x != x ? 0x7FC0u : (bits + 0x7FFFu + is_odd) >> 16);
}

// Byte 0 is the lowest.
static inline int tf_byte(uint word, int which) { return int((word >> uint(8 * which)) & 255u); }
static inline int tf_signed_byte(uint word, int which) { return (tf_byte(word, which) ^ 128) - 128; }

// Metal has no expm1, log1p or erf.
static inline float tf_expm1(float x) {
    if (!(fabs(x) < 0.35f)) return precise::exp(x) - 1.0f;
    float series = 1.0f;
    for (int n = 8; n > 1; n--) series = fma(series, x * (1.0f / float(n)), 1.0f);
    return series * x;
}

// Near zero, the series of 2 atanh(x / (2 + x)).
static inline float tf_log1p(float x) {
    if (!(fabs(x) < 0.25f)) return precise::log(1.0f + x);
    const float s = x / (2.0f + x), z = s * s;
    return 2.0f * s * fma(z, fma(z, fma(z, 1.0f / 7.0f, 0.2f), 1.0f / 3.0f), 1.0f);
}

// The rational fit of the CPU kernels.
static inline float tf_erf(float x) {
    if (tf_is_faint(x)) return tf_mul(x, 1.12837917f);
    const float z = x * x;
    if (z > 15.4f) return copysign(1.0f, x);
    const float high = fma(fma(z, 2.04602348e-06f, 0.000284844755f), z, 0.00377259288f);
    const float above = fma(fma(fma(high, z, 0.052769431f), z, 0.190594718f), z, 1.12837915f);
    const float low = fma(fma(z, 3.80477978e-05f, 0.00116386862f), z, 0.0149832833f);
    const float below = fma(fma(fma(low, z, 0.114183125f), z, 0.502242901f), z, 1.0f);
    const float ratio = x * above / below;
    return fabs(ratio) > 1.0f ? copysign(1.0f, x) : ratio;
}

// Metal's own has been seen to give NaN for large numbers.
static inline float tf_tanh(float x) {
    return fabs(x) > 10.0f ? copysign(1.0f, x) : precise::tanh(x);
}

// A sum that makes up for its rounding errors, as the CPU kernels do by adding in float64.
struct tf_sum {
    float total, excess;
};
static inline tf_sum tf_added(tf_sum sum, float term) {
    const float wanted = tf_sub(term, sum.excess), total = tf_add(sum.total, wanted);
    const float excess = tf_sub(tf_sub(total, sum.total), wanted);
    const tf_sum next = {total, isfinite(excess) ? excess : 0.0f};
    return next;
}

// The first row of a band, when rows are cut into bands of nearly equal height.
static inline int tf_band_top(int rows, int most_height, int band) {
    const int bands = (rows + most_height - 1) / most_height;
    return rows / bands * band + min(rows % bands, band);
}

// It shows whether the GPU shares the memory that a no-copy buffer wraps.
kernel void copy_word(device const uint *from [[buffer(1)]], device uint *to [[buffer(2)]]) {
    to[0] = from[0];
}
