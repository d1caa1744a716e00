/* A draw's velocity is the integral of score * density over the tail above it, or minus that over
 * the tail below, divided by the density at the draw. In log x, or logit x, the integrand is smooth
 * and falls at least exponentially, so one quadrature serves all shapes. */
#include "pathwise.h"

#include "gamma.h"
#include "real.h"

#define STEP 0.125
#define HUGE_SHAPE 1e10 /* from here on, the leading term is the more exact */

typedef struct draw {
    double a, b, x;
    double score;
    int is_beta;
} draw;

/* log(p + q exp(-s)), where p + q = 1. */
static double log_mixture(double p, double q, double s) {
    if (fabs(s) < 1) return log1p(q * expm1(-s));
    if (!q) return 0;
    return s > 0 ? log(p + q * exp(-s)) : log(q + p * exp(s)) - s;
}

/* The log of the density at a distance `s` from the draw, over that at the draw. */
static double log_ratio(const draw *at, double s, double *score) {
    double rise = at->is_beta ? -log_mixture(at->x, 1 - at->x, s) : s;
    *score = at->score + rise;
    if (at->is_beta) return at->a * rise - at->b * log_mixture(1 - at->x, at->x, -s);
    return at->a * s - at->x * expm1(s);
}

/* The trapezoid rule in v, where s = scale * exp(v - exp(-v)). */
static double tail(const draw *at, int is_upper, double slope, double curvature) {
    double scale = (is_upper ? 1 : -1) / (1 + fabs(slope) + sqrt(curvature)), sum = 0, score;
    for (double v = -3.5; v < 700; v += STEP) {
        double bend = exp(-v), s = scale * exp(v - bend), ratio = log_ratio(at, s, &score);
        if (!(ratio > -45)) break;
        sum += score * exp(ratio) * s * (1 + bend);
    }
    return at->x * sum * STEP;
}

double tf_gamma_velocity(double shape, double x) {
    if (!(shape > 0 && x >= 0 && __builtin_isfinite(shape + x))) return UNDEFINED;
    if (!x) return 0;
    if (shape > HUGE_SHAPE) {
        double gap = (x - shape) / shape, logarithm = gap > -0.5 ? log1p(gap) : log(x) - log(shape);
        return gap ? x / shape * logarithm / gap : 1;
    }
    draw at = {shape, 0, x, log(x) - tf_digamma(shape), 0};
    return tail(&at, x > shape + 1, x - shape, x);
}

double tf_beta_velocity(double x, double shape, double total) {
    double other = total - shape;
    if (!(shape > 0 && other >= 0 && total < INFINITE && x >= 0 && x <= 1)) return UNDEFINED;
    if (!x) return 0;
    /* The total has rounded the other shapes away. This is the limit as they vanish. */
    if (!other) return x < 1 ? 0 : tf_polygamma(1, shape);
    draw at = {shape, other, x, log(x) - (tf_digamma(shape) - tf_digamma(total)), 1};
    return tail(&at, x > (shape + 1) / (total + 2), total * x - shape, total * x * (1 - x));
}
