#include "gaussian.h"

#include "real.h"

enum { HALLEY_STEPS = 3 }; /* each triples the digits, and both first guesses have more than one */

double tf_erfcx(double x) {
    if (x < -27) return INFINITE;
    if (x < 25) {
        double head = (float)x; /* its square is exact */
        return exp(head * head) * (exp((x - head) * (x + head)) * erfc(x));
    }
    double sum = 1, z = 0.5 / (x * x);
    for (int k = 15; k > 0; k -= 2) sum = 1 - k * z * sum;
    return sum / ROOT_PI / x;
}

/* Solves erf(x) = y, for |y| <= 1/2. */
static double central_root(double y) {
    double x = ROOT_PI / 2 * y * (1 + PI / 12 * y * y);
    for (int step = 1; step < HALLEY_STEPS; step++) {
        double miss = (erf(x) - y) * (ROOT_PI / 2) * exp(x * x);
        x -= miss / (1 + x * miss);
    }
    return x;
}

/* Solves log erfc(x) = log q, for q <= 1/2. The logarithm cannot underflow. */
static double tail_root(double q) {
    if (q <= 0) return q == 0 ? INFINITE : UNDEFINED;
    double depth = -log(q), x = sqrt(depth - log(PI * depth + 0.4) / 2);
    for (int step = 0; step < HALLEY_STEPS; step++) {
        double scaled = tf_erfcx(x), run = ROOT_PI / 2 * scaled;
        double miss = (x * x - depth - log(scaled)) * run;
        x -= miss / (1 - miss * (0.5 / run - x));
    }
    return x;
}

double tf_erfinv(double y) {
    return copysign(fabs(y) <= 0.5 ? central_root(y) : tail_root(1 - fabs(y)), y);
}

double tf_ndtri(double p) {
    return sqrt(2) * (p < 0.25 ? -tail_root(2 * p) : tf_erfinv(2 * p - 1));
}
