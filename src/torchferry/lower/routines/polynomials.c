#include "polynomials.h"

#include <stdint.h>

#include "real.h"

enum { FEW_STEPS = 32 };

/* p(k + 1) = (own p(k) - before p(k - 1)) / divisor, where each factor is linear in k. */
typedef struct recurrence {
    double first, own[2], before[2], divisor[2];
} recurrence;

static int64_t whole(double degree) {
    return degree > -1 && degree < 0x1p63 ? (int64_t)degree : -1;
}

static double climb(recurrence rule, double degree, int is_single) {
    int64_t steps = whole(degree);
    if (steps <= 0) return steps == 0;
    double before = 1, own = rule.first;
    for (int64_t k = 1; k < steps && own == own; k++) {
        double next = POLYNOMIAL(rule.own, k) * own - POLYNOMIAL(rule.before, k) * before;
        next /= POLYNOMIAL(rule.divisor, k);
        before = own, own = is_single && __builtin_isinf((float)next) ? (float)next : next;
    }
    return own;
}

/* The four kinds differ only in their polynomial of degree 1. */
static double chebyshev(double x, double first, double degree, int is_single) {
    int64_t n = whole(degree);
    if (n < FEW_STEPS || !(fabs(x) <= 1))
        return climb((recurrence){first, {2 * x}, {1}, {1}}, degree, is_single);
    if (fabs(x) == 1) return (n % 2 ? x : 1) * (1 + n * (x * first - 1));
    double angle = acos(x);
    return cos(n * angle) + (first - x) * sin(n * angle) / sin(angle);
}

double tf_chebyshev_t(double x, double degree, int is_single) {
    return chebyshev(x, x, degree, is_single);
}

double tf_chebyshev_u(double x, double degree, int is_single) {
    return chebyshev(x, 2 * x, degree, is_single);
}

double tf_chebyshev_v(double x, double degree, int is_single) {
    return chebyshev(x, 2 * x - 1, degree, is_single);
}

double tf_chebyshev_w(double x, double degree, int is_single) {
    return chebyshev(x, 2 * x + 1, degree, is_single);
}

double tf_hermite_h(double x, double degree, int is_single) {
    return climb((recurrence){2 * x, {2 * x}, {0, 2}, {1}}, degree, is_single);
}

double tf_hermite_he(double x, double degree, int is_single) {
    return climb((recurrence){x, {x}, {0, 1}, {1}}, degree, is_single);
}

double tf_laguerre_l(double x, double degree, int is_single) {
    return climb((recurrence){1 - x, {1 - x, 2}, {0, 1}, {1, 1}}, degree, is_single);
}

double tf_legendre_p(double x, double degree, int is_single) {
    return climb((recurrence){x, {x, 2 * x}, {0, 1}, {1, 1}}, degree, is_single);
}
