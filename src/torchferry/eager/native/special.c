/* Special functions of contiguous arrays, by routines that compute in doubles. */
#include "bessel.h"
#include "entry.h"
#include "gamma.h"
#include "gaussian.h"
#include "pathwise.h"
#include "polynomials.h"
#include "precision.h"
#include "real.h"

enum { COST = 200 };

/* Exactly one of the functions is set. */
typedef struct mapping {
    real *out;
    const real *x, *y, *z;
    int64_t order;
    double (*of_x)(double);
    double (*of_order)(int, double);
    double (*of_xy)(double, double);
    double (*of_xyz)(double, double, double);
    double (*of_degree)(double, double, int);
} mapping;

static void map_range(const void *job, int64_t first, int64_t end, TF_UNUSED int thread) {
    const mapping m = *(const mapping *)job;
    for (int64_t i = first; i < end; i++)
        m.out[i] = m.of_x       ? m.of_x(m.x[i])
                   : m.of_order ? m.of_order((int)m.order, m.x[i])
                   : m.of_xy    ? m.of_xy(m.x[i], m.y[i])
                   : m.of_xyz   ? m.of_xyz(m.x[i], m.y[i], m.z[i])
                                : m.of_degree(m.x[i], m.y[i], TF_IS_FLOAT);
}

#define MAP(...) tf_share(launch, map_range, &(mapping){.out = out, __VA_ARGS__}, count, COST)

static double log_ndtr(double x) {
    double t = x * sqrt(0.5);
    return x < -1 ? log(tf_erfcx(-t) / 2) - t * t : log1p(-erfc(t) / 2);
}

/* For x > 0, where it is the common case: steps up to where the asymptotic series is exact. */
static double trigamma(double x) {
    static const double bernoulli[] = {1,         1.0 / 6,  -1.0 / 30,     1.0 / 42,
                                       -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
    double steps = 0;
    for (; x < 12; x++) steps += 1 / (x * x);
    double z = 1 / (x * x);
    return steps + z / 2 + POLYNOMIAL(bernoulli, z) / x;
}

static double polygamma(int order, double x) {
    return order == 1 && x > 0 ? trigamma(x) : tf_polygamma(order, x);
}

TF_ENTRY void map_erf(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = erf, .x = x);
}

TF_ENTRY void map_erfc(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = erfc, .x = x);
}

TF_ENTRY void map_log_ndtr(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = log_ndtr, .x = x);
}

TF_ENTRY void map_erfinv(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_erfinv, .x = x);
}

TF_ENTRY void map_erfcx(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_erfcx, .x = x);
}

TF_ENTRY void map_ndtri(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_ndtri, .x = x);
}

TF_ENTRY void map_lgamma(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_lgamma, .x = x);
}

TF_ENTRY void map_digamma(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_digamma, .x = x);
}

TF_ENTRY void map_airy_ai(tf_launch *launch, real *out, int64_t count, const real *x) {
    MAP(.of_x = tf_airy_ai, .x = x);
}

TF_ENTRY void map_polygamma(tf_launch *launch, real *out, int64_t count, const real *x,
                            int64_t order) {
    MAP(.of_order = polygamma, .x = x, .order = order);
}

TF_ENTRY void map_bessel_j(tf_launch *launch, real *out, int64_t count, const real *x,
                           int64_t order) {
    MAP(.of_order = tf_bessel_j, .x = x, .order = order);
}

TF_ENTRY void map_bessel_y(tf_launch *launch, real *out, int64_t count, const real *x,
                           int64_t order) {
    MAP(.of_order = tf_bessel_y, .x = x, .order = order);
}

TF_ENTRY void map_bessel_i(tf_launch *launch, real *out, int64_t count, const real *x,
                           int64_t order) {
    MAP(.of_order = tf_bessel_i, .x = x, .order = order);
}

TF_ENTRY void map_bessel_k(tf_launch *launch, real *out, int64_t count, const real *x,
                           int64_t order) {
    MAP(.of_order = tf_bessel_k, .x = x, .order = order);
}

TF_ENTRY void map_scaled_bessel_i(tf_launch *launch, real *out, int64_t count, const real *x,
                                  int64_t order) {
    MAP(.of_order = tf_scaled_bessel_i, .x = x, .order = order);
}

TF_ENTRY void map_scaled_bessel_k(tf_launch *launch, real *out, int64_t count, const real *x,
                                  int64_t order) {
    MAP(.of_order = tf_scaled_bessel_k, .x = x, .order = order);
}

TF_ENTRY void map_zeta(tf_launch *launch, real *out, int64_t count, const real *x, const real *y) {
    MAP(.of_xy = tf_zeta, .x = x, .y = y);
}

TF_ENTRY void map_lower_gamma(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_xy = tf_lower_gamma, .x = x, .y = y);
}

TF_ENTRY void map_upper_gamma(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_xy = tf_upper_gamma, .x = x, .y = y);
}

TF_ENTRY void map_gamma_velocity(tf_launch *launch, real *out, int64_t count, const real *x,
                                 const real *y) {
    MAP(.of_xy = tf_gamma_velocity, .x = x, .y = y);
}

TF_ENTRY void map_beta_velocity(tf_launch *launch, real *out, int64_t count, const real *x,
                                const real *y, const real *z) {
    MAP(.of_xyz = tf_beta_velocity, .x = x, .y = y, .z = z);
}

TF_ENTRY void map_chebyshev_t(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_degree = tf_chebyshev_t, .x = x, .y = y);
}

TF_ENTRY void map_chebyshev_u(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_degree = tf_chebyshev_u, .x = x, .y = y);
}

TF_ENTRY void map_chebyshev_v(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_degree = tf_chebyshev_v, .x = x, .y = y);
}

TF_ENTRY void map_chebyshev_w(tf_launch *launch, real *out, int64_t count, const real *x,
                              const real *y) {
    MAP(.of_degree = tf_chebyshev_w, .x = x, .y = y);
}

TF_ENTRY void map_hermite_h(tf_launch *launch, real *out, int64_t count, const real *x,
                            const real *y) {
    MAP(.of_degree = tf_hermite_h, .x = x, .y = y);
}

TF_ENTRY void map_hermite_he(tf_launch *launch, real *out, int64_t count, const real *x,
                             const real *y) {
    MAP(.of_degree = tf_hermite_he, .x = x, .y = y);
}

TF_ENTRY void map_laguerre_l(tf_launch *launch, real *out, int64_t count, const real *x,
                             const real *y) {
    MAP(.of_degree = tf_laguerre_l, .x = x, .y = y);
}

TF_ENTRY void map_legendre_p(tf_launch *launch, real *out, int64_t count, const real *x,
                             const real *y) {
    MAP(.of_degree = tf_legendre_p, .x = x, .y = y);
}
