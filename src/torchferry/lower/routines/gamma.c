#include "gamma.h"

#include "real.h"

#define LARGE 10 /* from here on, the asymptotic series are exact to rounding */

/* B(2), B(4)... */
static const double BERNOULLI[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/* log Gamma(2 + z) for |z| <= 1/2. Its Taylor series has 1 - EULER, then (-1)^k (zeta(k) - 1) / k.
 */
static double lgamma_near_two(double z) {
    static const double taylor[] = {
        0.42278433509846713,     0.3224670334241132,     -0.0673523010531981,
        0.020580808427784546,    -0.007385551028673986,  0.0028905103307415234,
        -0.001192753911703261,   0.0005096695247430425,  -0.00022315475845357939,
        9.945751278180853e-05,   -4.492623673813314e-05, 2.050721277567069e-05,
        -9.439488275268397e-06,  4.374866789907488e-06,  -2.039215753801366e-06,
        9.55141213040742e-07,    -4.492469198764566e-07, 2.1207184805554665e-07,
        -1.0043224823968099e-07, 4.7698101693639804e-08, -2.2711094608943164e-08,
        1.0838659214896955e-08,  -5.183475041970047e-09, 2.4836745438024785e-09,
        -1.1921401405860912e-09, 5.731367241678862e-10};
    return z * POLYNOMIAL(taylor, z);
}

static double lgamma_near_one(double z) {
    return lgamma_near_two(z) - log1p(z);
}

/* What log Gamma(x) has beyond Stirling's formula. */
static double stirling_rest(double x) {
    double sum = 0, z = 1 / (x * x);
    for (int k = COUNT(BERNOULLI); k; k--) sum = sum * z + BERNOULLI[k - 1] / (2 * k * (2 * k - 1));
    return sum / x;
}

double tf_lgamma(double x) {
    if (!__builtin_isfinite(x)) return x * x;
    if (x < -0.5) return log(PI / fabs(sin(PI * (x - rint(x))) * x)) - tf_lgamma(-x);
    if (x < 0.5) return lgamma_near_one(x) - log(fabs(x));
    if (x < 1.5) return lgamma_near_one(x - 1);
    if (x >= LARGE) return (x - 0.5) * (log(x) - 1) + (log(2 * PI) - 1) / 2 + stirling_rest(x);
    double factors = 1;
    while (x > 2.5) factors *= --x;
    return lgamma_near_two(x - 2) + log(factors);
}

double tf_digamma(double x) {
    if (x == 0) return -1 / x;
    if (x < 0) return x == rint(x) ? UNDEFINED : tf_digamma(1 - x) - PI / tan(PI * (x - rint(x)));
    double steps = 0, sum = 0;
    for (; x < LARGE; x++) steps += 1 / x;
    double z = 1 / (x * x);
    for (int k = COUNT(BERNOULLI); k; k--) sum = (sum + BERNOULLI[k - 1] / (2 * k)) * z;
    return log(x) - 0.5 / x - sum - steps;
}

/* The first terms one by one, and the rest by the Euler-Maclaurin formula. */
static double positive_zeta(double s, double q) {
    double sum = 0;
    for (; q < LARGE + 2 * s; q++) {
        double term = s == 2 ? 1 / (q * q) : pow(q, -s);
        sum += term;
        if (!(term > sum * NEGLIGIBLE)) return sum;
    }
    double tail = 1 / (s - 1) + 0.5 / q, factor = s / (2 * q * q);
    for (int k = 1; k <= COUNT(BERNOULLI); k++) {
        tail += BERNOULLI[k - 1] * factor;
        factor *= (s + 2 * k - 1) / q * (s + 2 * k) / q / ((2 * k + 1) * (2 * k + 2));
    }
    return sum + pow(q, 1 - s) * tail;
}

double tf_zeta(double s, double q) {
    if (s <= 1) return s == 1 ? INFINITE : UNDEFINED;
    if (q == INFINITE) return UNDEFINED;
    if (!(q <= 0)) return positive_zeta(s, q);
    if (q == rint(q)) return INFINITE;
    if (s != rint(s)) return UNDEFINED;
    /* The terms below zero, however many, are the difference of two sums. */
    double below = -q - __builtin_floor(-q), sign = fmod(s, 2) == 1 ? -1 : 1;
    return positive_zeta(s, 1 - below) + sign * positive_zeta(s, below) -
           sign * positive_zeta(s, 1 - q);
}

double tf_polygamma(double order, double x) {
    if (order == 0) return tf_digamma(x);
    if (order == 1 && __builtin_isinf(x)) return x > 0 ? 0 : UNDEFINED;
    double factor = 1;
    for (int k = 2; k <= order && k < 200; k++) factor *= k; /* by then it has overflowed */
    return (fmod(order, 2) ? factor : -factor) * tf_zeta(order + 1, x);
}

/* m - log(1 + m) for m = x / a - 1, whose terms nearly cancel when x is near a. */
static double deviance(double a, double x) {
    double m = (x - a) / a, sum = 0;
    if (fabs(m) > 0.25) return m - log(x / a);
    for (int k = 28; k >= 2; k--) sum = 1.0 / k - m * sum;
    return m * m * sum;
}

/* x^a exp(-x) / Gamma(a) */
static double gamma_weight(double a, double x) {
    if (a < LARGE) return exp(a * log(x) - x - tf_lgamma(a));
    return sqrt(a / (2 * PI)) * exp(-a * deviance(a, x) - stirling_rest(a));
}

double tf_log_gamma_weight(double a, double x) {
    if (a < LARGE) return a * log(x) - x - tf_lgamma(a);
    return log(a / (2 * PI)) / 2 - a * deviance(a, x) - stirling_rest(a);
}

static double lower_by_series(double a, double x) {
    double term = 1, sum = 1;
    for (double k = a + 1; term > sum * NEGLIGIBLE; k++) sum += term *= x / k;
    if (a < 0.5) return exp(a * log(x) - x - lgamma_near_one(a)) * sum; /* 1 / a may overflow */
    return gamma_weight(a, x) / a * sum;
}

/* Legendre's continued fraction, as a sum of the differences between its convergents. */
static double upper_by_fraction(double a, double x) {
    double ratio = 1 / (x - a + 1), step = ratio, sum = step;
    for (double k = 1; fabs(step) > sum * NEGLIGIBLE; k++) {
        double part = k * (a - k) * ratio;
        ratio = 1 / (x - a + 1 + 2 * k + part);
        sum += step *= -part * ratio;
    }
    return gamma_weight(a, x) * sum;
}

/* For a small `a`, where the lower share is too near 1 to subtract from it. */
static double upper_by_series(double a, double x) {
    double lead = a * log(x) - lgamma_near_one(a), power = 1, sum = 0;
    for (int k = 1; k < 24; k++) sum += (power *= -x / k) / (a + k);
    return -expm1(lead) - exp(lead) * a * sum;
}

/* Temme's expansion about the normal distribution, where the others would take long. */
static double share_by_expansion(double a, double x, int is_upper) {
    static const double first[] = {-1.0 / 3,  1.0 / 12,   -2.0 / 135,
                                   1.0 / 864, 1.0 / 2835, -139.0 / 777600};
    static const double second[] = {-1.0 / 540, -1.0 / 288, 1.0 / 378};
    double gap = deviance(a, x), eta = copysign(sqrt(2 * gap), x - a), side = is_upper ? 1 : -1;
    double weight = exp(-a * gap) / sqrt(2 * PI * a);
    double rest = weight ? weight * (POLYNOMIAL(first, eta) + POLYNOMIAL(second, eta) / a) : 0;
    return erfc(side * eta * sqrt(a / 2)) / 2 + side * rest;
}

static double share(double a, double x, int is_upper) {
    if (a < 0 || x < 0) return UNDEFINED;
    if (a == 0) return x > 0 ? !is_upper : UNDEFINED;
    if (x == 0) return is_upper;
    if (a == INFINITE) return x == INFINITE ? UNDEFINED : is_upper;
    if (x == INFINITE) return !is_upper;
    if (a != a || x != x) return UNDEFINED;
    if (a > 1e5) return share_by_expansion(a, x, is_upper);
    if (x > a + 1) return is_upper ? upper_by_fraction(a, x) : 1 - upper_by_fraction(a, x);
    if (is_upper && a < 0.5) return upper_by_series(a, x);
    return is_upper ? 1 - lower_by_series(a, x) : lower_by_series(a, x);
}

double tf_lower_gamma(double a, double x) {
    return share(a, x, 0);
}

double tf_upper_gamma(double a, double x) {
    return share(a, x, 1);
}
