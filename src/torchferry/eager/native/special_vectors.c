/* The common special functions of floats, without branches, so that their loops become vector code.
 * The polynomials are least-squares fits at Chebyshev points. */
#include "entry.h"
#include "gamma.h"
#include "lanes.h"

#define HORNER(coefficients, x) horner(coefficients, sizeof coefficients / sizeof(float), x)

TF_INLINE float horner(const float *coefficients, int count, float x) {
    float sum = coefficients[count - 1];
    ALL_STEPS_AT_ONCE
    for (int k = count - 2; k >= 0; k--) sum = TF_FMA(sum, x, coefficients[k]);
    return sum;
}

/* exp(x^2) erfc(x) is smooth in t = 2 / (2 + x). */
TF_INLINE float float_erfc(float x) {
    static const float scaled[] = {0.510791361f,   0.687160671f,   0.55894351f,   0.14576748f,
                                   -0.172044605f,  -0.103624649f,  0.0979925767f, 0.0533756167f,
                                   -0.0758848861f, -0.0125113688f, 0.0361237414f};
    float size = __builtin_fabsf(x) > 10.2f ? 10.2f : __builtin_fabsf(x), t = 2 / (2 + size);
    float head = tf_from_bits(tf_bits(size) & 0xFFFFF000); /* its square is exact */
    float rest = 1 + tf_small_expm1f((head - size) * (head + size));
    float tail = tf_expf(-head * head) * (rest * t * HORNER(scaled, t - 0.5f));
    return x < 0 ? 2 - tail : x == 0 ? 1 : tail;
}

/* erfinv(y) / y is smooth in w = -log(1 - y^2), and further out in its root. */
TF_INLINE float float_erfinv(float y) {
    static const float central[] = {
        1.50140941f,      0.24664028f,      -0.00417738827f, -0.00125272525f, 0.000218345886f,
        -4.97306974e-06f, -3.46309298e-06f, 4.68266961e-07f, 2.32647999e-08f, -8.94141383e-09f};
    static const float outer[] = {
        2.83297682f,     1.00167501f,    0.00944576319f,   -0.00763896992f,  0.00568266679f,
        -0.00358883617f, 0.00149693887f, -7.39364841e-05f, -0.000319499813f, 0.000127803825f};
    float w = -tf_logf((1 - y) * (1 + y));
    float near = HORNER(central, w - 2.5f), far = HORNER(outer, __builtin_sqrtf(w) - 3);
    return y * (w < 5 ? near : far);
}

/* For a finite x > 0: Stirling's series at x + 8. Doubles absorb the cancellation at the zeros. */
TF_INLINE float positive_lgamma(double x) {
    double pair = x * (x + 7), factors = pair * (pair + 6) * ((pair + 10) * (pair + 12));
    double shifted = x + 8, inverse = 1 / shifted, z = inverse * inverse;
    double rest = ((-691.0 / 360360 * z + 1.0 / 1188) * z - 1.0 / 1680) * z + 1.0 / 1260;
    rest = ((rest * z - 1.0 / 360) * z + 1.0 / 12) * inverse + 0.9189385332046728;
    double result = (shifted - 0.5) * tf_log(shifted) - shifted + rest - tf_log(factors);
    return (x == 1) | (x == 2) ? 0 : (float)result;
}

typedef struct arrays {
    float *out;
    const float *x;
} arrays;

#define DEFINE_RANGE(name, function)                                                               \
    static void name(const void *job, int64_t first, int64_t end, TF_UNUSED int thread) {          \
        const arrays a = *(const arrays *)job;                                                     \
        for (int64_t i = first; i < end; i++) a.out[i] = function(a.x[i]);                         \
    }
DEFINE_RANGE(erf_range, tf_erff)
DEFINE_RANGE(erfc_range, float_erfc)
DEFINE_RANGE(erfinv_range, float_erfinv)
DEFINE_RANGE(positive_lgamma_range, positive_lgamma)

static void lgamma_range(const void *job, int64_t first, int64_t end, int thread) {
    const arrays a = *(const arrays *)job;
    positive_lgamma_range(job, first, end, thread);
    for (int64_t i = first; i < end; i++)
        if (!(a.x[i] > 0 && a.x[i] < 1e30f)) a.out[i] = (float)tf_lgamma(a.x[i]);
}

TF_ENTRY void vector_erf(tf_launch *launch, float *out, int64_t count, const float *x) {
    tf_share(launch, erf_range, &(arrays){out, x}, count, 16);
}

TF_ENTRY void vector_erfc(tf_launch *launch, float *out, int64_t count, const float *x) {
    tf_share(launch, erfc_range, &(arrays){out, x}, count, 32);
}

TF_ENTRY void vector_erfinv(tf_launch *launch, float *out, int64_t count, const float *x) {
    tf_share(launch, erfinv_range, &(arrays){out, x}, count, 32);
}

TF_ENTRY void vector_lgamma(tf_launch *launch, float *out, int64_t count, const float *x) {
    tf_share(launch, lgamma_range, &(arrays){out, x}, count, 100);
}
