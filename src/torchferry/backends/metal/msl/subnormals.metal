// A GPU may take a subnormal operand or result for zero, and a logarithm, a quotient or a
// comparison makes much of the difference. These give what the CPU gives. They work on the bits,
// and on numbers scaled out of harm's way.
#include <metal_stdlib>
using namespace metal;

// Magnitudes, as bits.
#define TF_OCTAVE 0x800000
#define TF_NORMAL TF_OCTAVE
#define TF_FAINT (64 * TF_OCTAVE)
#define TF_HUGE (190 * TF_OCTAVE)
#define TF_INFINITE (255 * TF_OCTAVE)

static inline int tf_magnitude(float x) { return as_type<int>(x) & 0x7FFFFFFF; }
static inline float tf_signed_as(int magnitude, float x) {
    return as_type<float>(uint(magnitude) | (as_type<uint>(x) & 0x80000000u));
}
static inline float tf_neg(float x) { return as_type<float>(as_type<uint>(x) ^ 0x80000000u); }
static inline float tf_abs(float x) { return as_type<float>(tf_magnitude(x)); }
static inline float tf_copysign(float x, float y) { return tf_signed_as(tf_magnitude(x), y); }

static inline bool tf_is_normal(float x) {
    return tf_magnitude(x) >= TF_NORMAL && tf_magnitude(x) < TF_INFINITE;
}
// Under 2^-63, and so zero too.
static inline bool tf_is_faint(float x) { return tf_magnitude(x) < TF_FAINT; }
// Products of numbers that are not, and the sums of those, never underflow.
static inline bool tf_is_delicate(float x) { return tf_magnitude(x) != 0 && tf_is_faint(x); }
// Or so large that a subnormal factor would count.
static inline bool tf_is_extreme(float x) { return tf_is_delicate(x) || tf_magnitude(x) > TF_HUGE; }

static inline int tf_rank(float x) { return as_type<int>(x) < 0 ? -tf_magnitude(x) : tf_magnitude(x); }
static inline bool tf_are_numbers(float a, float b) {
    return max(tf_magnitude(a), tf_magnitude(b)) <= TF_INFINITE;
}
static inline bool tf_lt(float a, float b) { return tf_rank(a) < tf_rank(b) && tf_are_numbers(a, b); }
static inline bool tf_le(float a, float b) { return tf_rank(a) <= tf_rank(b) && tf_are_numbers(a, b); }
// A compiler would turn a plain test of the bits for zero back into a comparison of floats.
static inline bool tf_eq(float a, float b) {
    return tf_is_delicate(a) || tf_is_delicate(b) ? as_type<int>(a) == as_type<int>(b) : a == b;
}
static inline bool tf_ne(float a, float b) { return !tf_eq(a, b); }
// These keep a NaN. Of two zeros they give the first.
static inline float tf_maximum(float a, float b) { return tf_lt(a, b) || b != b ? b : a; }
static inline float tf_minimum(float a, float b) { return tf_lt(b, a) || b != b ? b : a; }

static inline float tf_power_of_two(int power) { return as_type<float>((power + 127) * TF_OCTAVE); }

// x * 2^64, for a faint x.
static float tf_lifted(float x) {
    if (tf_magnitude(x) >= TF_NORMAL) return x * tf_power_of_two(64);
    return tf_copysign(float(tf_magnitude(x)) * tf_power_of_two(-85), x);
}

// x * 2^power, for an x that is not subnormal.
static float tf_scaled(float x, int power) {
    if (!tf_is_normal(x)) return x;
    const int exponent = tf_magnitude(x) / TF_OCTAVE + power, digits = tf_magnitude(x) % TF_OCTAVE;
    if (exponent >= 255) return tf_signed_as(TF_INFINITE, x);
    if (exponent >= 1) return tf_signed_as(exponent * TF_OCTAVE + digits, x);
    const float units = as_type<float>((max(exponent, -25) + 149) * TF_OCTAVE + digits);
    return tf_signed_as(int(rint(units)), x);
}

// The fraction lies from 1 to 2, unless it is zero or not finite.
struct tf_split {
    float fraction;
    int power;
};
static tf_split tf_split_of(float x) {
    const float normal = tf_is_faint(x) ? tf_lifted(x) : x;
    const int power = tf_magnitude(normal) / TF_OCTAVE - 127;
    const tf_split split = {tf_scaled(normal, -power), tf_is_faint(x) ? power - 64 : power};
    return split;
}

static float tf_slow_add(float a, float b) { return tf_scaled(tf_lifted(a) + tf_lifted(b), -64); }
static float tf_slow_mul(float a, float b) {
    const tf_split left = tf_split_of(a), right = tf_split_of(b);
    return tf_scaled(left.fraction * right.fraction, left.power + right.power);
}
static float tf_slow_div(float a, float b) {
    const tf_split above = tf_split_of(a), below = tf_split_of(b);
    return tf_scaled(above.fraction / below.fraction, above.power - below.power);
}

static inline float tf_add(float a, float b) {
    const int either = tf_magnitude(a) | tf_magnitude(b);
    return either != 0 && either < TF_FAINT ? tf_slow_add(a, b) : a + b;
}
static inline float tf_sub(float a, float b) { return tf_add(a, tf_neg(b)); }
static inline float tf_mul(float a, float b) {
    return tf_is_delicate(a) || tf_is_delicate(b) ? tf_slow_mul(a, b) : a * b;
}
static inline float tf_div(float a, float b) {
    return tf_is_delicate(a) || tf_is_extreme(b) ? tf_slow_div(a, b) : a / b;
}

static inline float tf_floor(float x) { return floor(tf_is_delicate(x) ? tf_lifted(x) * 0.5f : x); }
static inline float tf_ceil(float x) { return ceil(tf_is_delicate(x) ? tf_lifted(x) * 0.5f : x); }

static inline float tf_sqrt(float x) {
    return tf_is_delicate(x) ? tf_scaled(precise::sqrt(tf_lifted(x)), -32) : precise::sqrt(x);
}

static inline float tf_exp(float x) {
    if (!(x < -87.0f && x > -104.0f)) return precise::exp(x);
    const float root = precise::exp(0.5f * x);
    return tf_slow_mul(root, root);
}

static inline float tf_log(float x) {
    return tf_is_delicate(x) ? precise::log(tf_lifted(x)) - 44.3614196f : precise::log(x);
}
static inline float tf_log2(float x) {
    return tf_is_delicate(x) ? precise::log2(tf_lifted(x)) - 64.0f : precise::log2(x);
}
static inline float tf_log10(float x) {
    return tf_is_delicate(x) ? precise::log10(tf_lifted(x)) - 19.2659197f : precise::log10(x);
}

static float tf_pow(float x, float power) {
    // All that counts of so small a power is its sign, and that it is no whole number.
    const float y = tf_is_delicate(power) ? tf_copysign(tf_power_of_two(-63), power) : power;
    const float plain = precise::pow(x, y);
    const bool is_subnormal = tf_magnitude(x) != 0 && tf_magnitude(x) < TF_NORMAL;
    if (!is_subnormal && !(tf_is_normal(x) && tf_magnitude(plain) < TF_NORMAL)) return plain;
    const float root = is_subnormal ? precise::pow(tf_sqrt(tf_abs(x)), y) : precise::pow(fabs(x), 0.5f * y);
    return tf_slow_mul(root * precise::pow(tf_copysign(1.0f, x), y), root);
}

static float tf_fmod(float a, float b) {
    if (!tf_is_faint(b)) return tf_is_faint(a) && b == b ? a : precise::fmod(a, b);
    const float wide = tf_lifted(b), rest = tf_is_faint(a) ? a : precise::fmod(a, wide);
    return tf_scaled(precise::fmod(tf_lifted(rest), wide), -64);
}

static float tf_atan2(float y, float x) {
    if (tf_eq(x, 0.0f) && tf_eq(y, 0.0f)) {
        return tf_copysign(as_type<int>(x) < 0 ? 3.14159265f : 0.0f, y);
    }
    if (tf_lt(0.0f, x) && tf_is_faint(tf_div(y, x))) return tf_div(y, x);
    if (tf_is_faint(x) && tf_is_faint(y)) return precise::atan2(tf_lifted(y), tf_lifted(x));
    return tf_copysign(precise::atan2(y, x), y);
}
