/* Functions of up to three arrays, element by element: activations, their derivatives, and the
 * arithmetic of optimizers. The result may be one of the arrays, but overlaps none in part. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

#define GELU_SCALE ((real)0.7978845608028654) /* the root of 2 / pi */
#define GELU_CUBIC ((real)0.044715)

TF_INLINE real normal_cdf(real x) {
    return (1 + real_erf(x * (real)0.7071067811865476)) / 2;
}
TF_INLINE real gelu_slope(real x) {
    return normal_cdf(x) + x * real_exp(x * x / -2) * (GELU_SCALE / 2);
}
/* (1 + tanh(u)) / 2 is sigmoid(2 u). */
TF_INLINE real approximate_cdf(real x) {
    return real_sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x * x * x));
}
TF_INLINE real approximate_gelu_slope(real x) {
    const real cdf = approximate_cdf(x);
    return cdf + x * cdf * (1 - cdf) * (2 * GELU_SCALE) * (1 + 3 * GELU_CUBIC * x * x);
}
TF_INLINE real silu_slope(real x) {
    const real gate = real_sigmoid(x);
    return gate * (1 + x * (1 - gate));
}
/* tanh(softplus(x)), with one exponential. */
TF_INLINE real mish_gate(real x) {
    const real power = real_exp(x > 30 ? 30 : x), excess = power * (power + 2);
    return excess / (excess + 2);
}
TF_INLINE real mish_slope(real x) {
    const real gate = mish_gate(x);
    return gate + x * real_sigmoid(x) * (1 - gate * gate);
}
TF_INLINE real either(int test, real a, real b) {
    return test ? a : b;
}

/* Name, cost, and the value from the elements x, y and z and the numbers p, q and r. A derivative
 * has the gradient in y, and in x the input, or for sigmoid and tanh the result. */
#define FUNCTIONS(X)                                                                               \
    X(relu, 1, either(x < 0, 0, x))                                                                \
    X(relu_backward, 1, either(x <= 0, 0, y))                                                      \
    X(threshold, 1, either(x <= p, q, x))                                                          \
    X(threshold_backward, 1, either(x <= p, 0, y))                                                 \
    X(hardtanh, 1, real_clamp(x, p, q))                                                            \
    X(hardtanh_backward, 1, either((x <= p) | (x >= q), 0, y))                                     \
    X(leaky_relu, 1, either(x > 0, x, (x * p)))                                                    \
    X(leaky_relu_backward, 1, either(x > 0, y, (y * p)))                                           \
    X(prelu, 1, either(x > 0, x, (x * z)))                                                         \
    X(prelu_backward, 1, either(x > 0, y, (y * z)))                                                \
    X(prelu_slope_backward, 1, either(x > 0, 0, (x * y)))                                          \
    X(elu, 4, (q * either(x > 0, x, (p * real_expm1(x * r)))))                                     \
    X(elu_backward, 4, (y * q * either(x > 0, 1, (p * r * real_exp(x * r)))))                      \
    X(gelu, 4, (x * normal_cdf(x)))                                                                \
    X(gelu_backward, 8, (y * gelu_slope(x)))                                                       \
    X(approximate_gelu, 4, (x * approximate_cdf(x)))                                               \
    X(approximate_gelu_backward, 4, (y * approximate_gelu_slope(x)))                               \
    X(silu, 4, x / (1 + real_exp(-x)))                                                             \
    X(silu_backward, 4, (y * silu_slope(x)))                                                       \
    X(mish, 4, (x * mish_gate(x)))                                                                 \
    X(mish_backward, 8, (y * mish_slope(x)))                                                       \
    X(hardswish, 1, (x * real_clamp(x + 3, 0, 6) / 6))                                             \
    X(hardswish_backward, 1, either(x <= -3, 0, either(x < 3, (y * (x / 3 + (real)0.5)), y)))      \
    X(hardsigmoid, 1, real_clamp(x + 3, 0, 6) / 6)                                                 \
    X(hardsigmoid_backward, 1, either((x > -3) & (x < 3), y / 6, 0))                               \
    X(sigmoid, 4, real_sigmoid(x))                                                                 \
    X(sigmoid_backward, 1, (y * (1 - x) * x))                                                      \
    X(tanh, 4, real_tanh(x))                                                                       \
    X(tanh_backward, 1, (y * (1 - x * x)))                                                         \
    X(log_sigmoid, 8, either(x < 0, x, 0) - real_log1p(real_exp(-real_abs(x))))                    \
    X(log_sigmoid_backward, 4, (y * real_sigmoid(-x)))                                             \
    X(softplus, 8, either((x * p) > q, x, real_log1p(real_exp(x * p)) / p))                        \
    X(softplus_backward, 4, either((x * p) > q, y, (y * real_sigmoid(x * p))))                     \
    X(softshrink, 1, either(x > p, x - p, either(x < -p, x + p, x * 0)))                           \
    X(softshrink_backward, 1, either(real_abs(x) <= p, 0, y))                                      \
    X(hardshrink, 1, either(real_abs(x) <= p, 0, x))                                               \
    X(hardshrink_backward, 1, either(real_abs(x) <= p, 0, y))                                      \
    X(add, 1, x + y)                                                                               \
    X(sub, 1, x - y)                                                                               \
    X(mul, 1, (x * y))                                                                             \
    X(div, 1, x / y)                                                                               \
    X(add_number, 1, x + p)                                                                        \
    X(sub_number, 1, x - p)                                                                        \
    X(mul_number, 1, (x * p))                                                                      \
    X(div_number, 1, x / p)                                                                        \
    X(exp, 4, real_exp(x))                                                                         \
    X(log, 4, real_log(x))                                                                         \
    X(expm1, 4, either(x == 0, x, real_expm1(x)))                                                  \
    X(log1p, 4, either(x == 0, x, real_log1p(x)))                                                  \
    X(sqrt, 1, real_sqrt(x))                                                                       \
    X(add_scaled, 1, real_fma(y, p, x))                                                            \
    X(sub_scaled, 1, real_fma(y, -p, x))                                                           \
    X(addcmul, 1, real_fma((p * y), z, x))                                                         \
    X(addcdiv, 1, x + p * y / z)                                                                   \
    X(lerp, 1, real_abs(p) < (real)0.5 ? real_fma(p, y - x, x) : real_fma(p - 1, y - x, y))

typedef struct operands {
    real *out;
    const real *x, *y, *z;
    real p, q, r;
} operands;

#define DEFINE(name, cost, value)                                                                  \
    static void map_##name(const void *job, int64_t first, int64_t end, TF_UNUSED int thread) {    \
        const operands all = *(const operands *)job;                                               \
        TF_UNUSED const real p = all.p, q = all.q, r = all.r;                                      \
        INDEPENDENT                                                                                \
        for (int64_t at = first; at < end; at++) {                                                 \
            TF_UNUSED const real x = all.x[at], y = all.y[at], z = all.z[at];                      \
            all.out[at] = value;                                                                   \
        }                                                                                          \
    }
FUNCTIONS(DEFINE)

#define ROW(name, cost, value) {#name, map_##name, cost},
static const struct {
    const char *name;
    tf_range body;
    int64_t cost;
} functions[] = {FUNCTIONS(ROW)};

/* The name ends with a zero. Returns -1 if no function has it. */
TF_ENTRY int64_t pointwise_number(const uint8_t *name) {
    for (int64_t number = 0; number < (int64_t)(sizeof functions / sizeof *functions); number++)
        for (int at = 0; functions[number].name[at] == name[at]; at++)
            if (!name[at]) return number;
    return -1;
}

TF_ENTRY void pointwise(tf_launch *launch, int64_t number, int64_t count, real *out, const real *x,
                        const real *y, const real *z, double p, double q, double r) {
    const operands all = {out, x, y ? y : x, z ? z : x, (real)p, (real)q, (real)r};
    tf_share(launch, functions[number].body, &all, count, functions[number].cost);
}
