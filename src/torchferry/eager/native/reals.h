/* Plain loops over `real` that the compiler turns into vector code, and the functions that they
 * call. It follows lanes.h and precision.h. */
#ifndef TF_REALS_H
#define TF_REALS_H

/* Before a loop whose steps are independent, but for sums, which may be added in any order. */
#if defined(__clang__) && !TF_FLUSHES
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT
#endif

/* Float sums this long lose nothing that matters; longer ones add them up in double. */
#define SUM_RUN 1024

/* Adds two expressions in `at`, from 0 to `count`, to two doubles. */
#define ADD_UP_TWO(count, first_total, first_term, second_total, second_term)                      \
    for (int64_t start = 0; start < (count); start += SUM_RUN) {                                   \
        const int64_t stop = least(count, start + SUM_RUN);                                        \
        real first_run = 0, second_run = 0;                                                        \
        INDEPENDENT                                                                                \
        for (int64_t at = start; at < stop; at++) {                                                \
            first_run += first_term;                                                               \
            second_run += second_term;                                                             \
        }                                                                                          \
        first_total += first_run;                                                                  \
        second_total += second_run;                                                                \
    }

#define ADD_UP(count, total, term)                                                                 \
    do {                                                                                           \
        TF_UNUSED double nothing = 0;                                                              \
        ADD_UP_TWO(count, total, term, nothing, 0)                                                 \
    } while (0)

TF_INLINE real real_abs(real x) {
    return TF_IS_FLOAT ? __builtin_fabsf((float)x) : (real)__builtin_fabs(x);
}
TF_INLINE real real_sqrt(real x) {
    return TF_IS_FLOAT ? __builtin_sqrtf((float)x) : (real)__builtin_sqrt(x);
}
TF_INLINE real real_expm1(real x) {
    if (TF_IS_FLOAT) return tf_expm1f((float)x);
    const double small = tf_small_expm1(x), large = tf_exp(x) - 1;
    return (real)(real_abs(x) < 0.3466 ? small : large);
}
TF_INLINE real real_log1p(real x) {
    return TF_IS_FLOAT ? tf_log1pf((float)x) : (real)tf_log1p(x);
}
TF_INLINE real real_tanh(real x) {
    if (TF_IS_FLOAT) return tf_tanhf((float)x);
    const real excess = real_expm1(-2 * real_abs(x));
    return (real)__builtin_copysign(excess / (excess + 2), x);
}
TF_INLINE real real_erf(real x) {
    return TF_IS_FLOAT ? tf_erff((float)x) : (real)erf(x);
}
TF_INLINE real real_sigmoid(real x) {
    return 1 / (1 + real_exp(-x));
}
/* If either is NaN, the second. */
TF_INLINE real real_max(real a, real b) {
    return a > b ? a : b;
}
/* It keeps a NaN. */
TF_INLINE real real_clamp(real x, real low, real high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

#endif
