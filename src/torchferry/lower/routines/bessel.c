/* Power series near zero, and integrals beyond. The integrands are smooth and fall off as
 * exp(-u^2), so the trapezoid rule is exact to rounding with a few dozen points. */
#include "bessel.h"

#include "real.h"

#define STEP 0.2
enum { POINTS = 33 };

typedef struct series {
    double first, second;
} series;

/* With sign -1 these sum to J and -pi Y / 2; with sign 1, to I and (-1)^order K. The second lacks
 * its logarithm and its pole. */
static series power_series(int order, double x, double sign) {
    double term = order ? x / 2 : 1, digammas = order - 2 * EULER, largest = fabs(term);
    series sums = {term, term * digammas / 2};
    for (int k = 1; fabs(term) > largest * NEGLIGIBLE; k++) {
        term *= sign * x * x / (4 * k * (k + order));
        digammas += 1.0 / k + 1.0 / (k + order);
        sums.first += term, sums.second += term * digammas / 2;
        if (fabs(term) > largest) largest = fabs(term);
    }
    return sums;
}

static double second_kind_series(int order, double x, double sign) {
    if (x <= 0) return x < 0 ? UNDEFINED : order ? -sign * INFINITE : INFINITE;
    series sums = power_series(order, x, sign);
    return sums.second - (log(x) - log(2)) * sums.first - (order ? sign / x : 0);
}

/* The trapezoid rule's weights for exp(-u^2) at u = k STEP, each from the one before. */
typedef struct bell {
    double weight, ratio;
} bell;

static bell first_weight(void) {
    return (bell){STEP, exp(-STEP * STEP)};
}

static bell next_weight(bell last, double fall) {
    return (bell){last.weight * last.ratio, last.ratio * fall};
}

/* J + iY is sqrt(2 / pi x) exp(i (x - (2 order + 1) pi / 4)) / Gamma(order + 1/2) times the
 * integral of exp(-u^2) u^(2 order) (1 + i u^2 / 2x)^(order - 1/2) over all u. */
static double hankel(int order, double x, int is_imaginary) {
    double real = order ? 0 : STEP / 2, imaginary = 0, fall = exp(-2 * STEP * STEP);
    bell point = first_weight();
    for (int k = 1; k < POINTS; k++) {
        point = next_weight(point, fall);
        double square = k * k * STEP * STEP, rise = square / 2 / x, size = sqrt(1 + rise * rise);
        double root = sqrt((size + 1) / 2), factor = order ? 2 * square : 1 / size;
        real += point.weight * factor * root;
        imaginary += point.weight * factor * (order ? rise : -rise) / (2 * root);
    }
    double sum = sin(x) + cos(x), difference = sin(x) - cos(x);
    double cosine = order ? difference : sum, sine = order ? -sum : difference;
    double turned =
        is_imaginary ? real * sine + imaginary * cosine : real * cosine - imaginary * sine;
    return turned * 2 / PI / sqrt(x);
}

double tf_bessel_j(int order, double x) {
    if (fabs(x) < 3) return power_series(order, x, -1).first;
    return hankel(order, fabs(x), 0) * (order && x < 0 ? -1 : 1);
}

double tf_bessel_y(int order, double x) {
    return x < 3 ? -2 / PI * second_kind_series(order, x, -1) : hankel(order, x, 1);
}

double tf_scaled_bessel_i(int order, double x) {
    double size = fabs(x), term = 1, sum = 1;
    if (size < 20) return power_series(order, x, 1).first * exp(-size);
    for (int k = 1; k < 36 && fabs(term) > NEGLIGIBLE; k++)
        sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
    return (order && x < 0 ? -sum : sum) / sqrt(2 * PI) / sqrt(size);
}

double tf_bessel_i(int order, double x) {
    if (fabs(x) < 20) return power_series(order, x, 1).first;
    return tf_scaled_bessel_i(order, x) * exp(fabs(x));
}

/* The integral of exp(-u^2) (1 + u^2 / x)^order / sqrt(2x + u^2) over all u. */
double tf_scaled_bessel_k(int order, double x) {
    if (x < 1) return tf_bessel_k(order, x) * exp(x);
    double sum = STEP / 2, fall = exp(-2 * STEP * STEP);
    bell point = first_weight();
    for (int k = 1; k < POINTS; k++) {
        point = next_weight(point, fall);
        double rise = k * k * STEP * STEP / x;
        sum += point.weight * (1 + order * rise) / sqrt(1 + rise / 2);
    }
    return sum * sqrt(2 / x);
}

double tf_bessel_k(int order, double x) {
    if (x < 1) return (order ? -1 : 1) * second_kind_series(order, x, 1);
    return tf_scaled_bessel_k(order, x) * exp(-x);
}

/* The series that solves y'' = x y, from Ai(0) and Ai'(0). */
static double airy_series(double x) {
    double even = 0.3550280538878172, odd = -0.2588194037928068 * x, sum = even + odd;
    for (int k = 3; k < 36; k += 3) {
        even *= x * x * x / (k * (k - 1));
        odd *= x * x * x / (k * (k + 1));
        sum += even + odd;
    }
    return sum;
}

/* Ai(z) is exp(-2/3 z^(3/2)) / pi times the integral of exp(-sqrt(z) t^2) cos(t^3 / 3) over t > 0.
 * Below zero, Ai(-x) is twice the real part of w Ai(w x), with w = exp(i pi / 3). */
double tf_airy_ai(double x) {
    if (__builtin_isinf(x)) return UNDEFINED;
    if (fabs(x) < 1.5) return airy_series(x);
    const double step = 0.125;
    double root = sqrt(fabs(x)), fourth = sqrt(root), phase = 2 * fabs(x) * root / 3;
    double real = 0.5, imaginary = 0;
    for (double u = step; u < 7; u += step) {
        double square = u * u, wave = cos(square * u / (3 * root * fourth));
        if (x > 0) {
            real += wave * exp(-square);
            continue;
        }
        wave *= exp(-square * sqrt(0.75));
        real += wave * cos(square / 2), imaginary += wave * sin(square / 2);
    }
    if (x > 0) return real * step / (PI * fourth) * exp(-phase);
    phase -= PI / 3;
    return (real * cos(phase) - imaginary * sin(phase)) * 2 * step / (PI * fourth);
}
