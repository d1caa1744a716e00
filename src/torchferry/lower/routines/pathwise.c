/* A draw's velocity is minus the derivative of the distribution function by the shape, over the
 * density. For ordinary shapes that comes from the function's series or continued fraction.
 *
 * It is also the integral of score * density over the tail above the draw, or minus that over the
 * tail below, divided by the density at the draw. In log x, or logit x, the integrand is smooth and
 * falls at least exponentially, so one slower quadrature serves all other shapes. */
#include "pathwise.h"

#include "gamma.h"
#include "real.h"

#define STEP 0.125
#define HUGE_SHAPE 1e10 /* from here on, the leading term is the more exact */
#define SMALL_SHAPE 1e-4
#define LARGE_SHAPE 1e4
#define CONVERGED 0x1p-46
enum { MOST_TERMS = 2000 };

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

/* A number, and its derivative by the shape. */
typedef struct dual {
    double value, slope;
} dual;

static dual times(dual u, dual v) {
    return (dual){u.value * v.value, u.slope * v.value + u.value * v.slope};
}

static dual reciprocal(dual u) {
    double value = 1 / u.value;
    return (dual){value, -u.slope * value * value};
}

/* A continued fraction, as a sum of the differences between its convergents. */
typedef struct fraction {
    dual ratio, step, sum;
} fraction;

static fraction begin(dual denominator) {
    dual first = reciprocal(denominator);
    return (fraction){first, first, first};
}

/* Returns whether the new term still mattered. */
static inline int extend(fraction *f, dual numerator, dual denominator) {
    dual part = times(numerator, f->ratio);
    f->ratio = reciprocal((dual){denominator.value + part.value, denominator.slope + part.slope});
    f->step = times(f->step, times((dual){-part.value, -part.slope}, f->ratio));
    f->sum.value += f->step.value, f->sum.slope += f->step.slope;
    return fabs(f->step.value) + fabs(f->step.slope) > fabs(f->sum.value) * CONVERGED;
}

static double gamma_by_series(double a, double x) {
    double term = 1, score = tf_digamma(a + 1) - log(x), sum = score, mass = 1;
    for (double k = a + 1; term > mass * NEGLIGIBLE; k++) {
        double inverse = 1 / k;
        term *= x * inverse, score += inverse;
        mass += term, sum += term * score;
    }
    return x / a * sum;
}

static double gamma_by_fraction(double a, double x) {
    fraction f = begin((dual){x - a + 1, -1});
    for (int k = 1; k < MOST_TERMS; k++)
        if (!extend(&f, (dual){k * (a - k), k}, (dual){x - a + 1 + 2 * k, -1})) break;
    return x * (f.sum.value * (log(x) - tf_digamma(a)) + f.sum.slope);
}

/* The incomplete beta function over x^p (1 - x)^q / p B(p, q). The shape is p, or else q. */
static dual beta_fraction(double p, double q, double x, int is_by_p) {
    const dual one = {1, 0};
    double dp = is_by_p, dq = !is_by_p;
    fraction f = begin(one);
    dual before = reciprocal((dual){p, dp});
    for (int m = 0; m < MOST_TERMS; m++) {
        dual middle = reciprocal((dual){p + 2 * m + 1, dp});
        dual after = reciprocal((dual){p + 2 * m + 2, dp});
        dual odd = times((dual){-x * (p + m), -x * dp}, (dual){p + q + m, 1});
        dual even = {x * (m + 1) * (q - m - 1), x * (m + 1) * dq};
        int matters = extend(&f, times(odd, times(before, middle)), one);
        if (!(extend(&f, times(even, times(middle, after)), one) | matters)) break;
        before = after;
    }
    return f.sum;
}

static double beta_by_fraction(double x, double a, double b, double score, int is_upper) {
    if (is_upper) {
        dual f = beta_fraction(b, a, 1 - x, 0);
        return x / b * (f.value * score + f.slope);
    }
    dual f = beta_fraction(a, b, x, 1);
    return -x / a * (f.value * (score - 1 / a) + f.slope);
}

double tf_gamma_velocity(double shape, double x) {
    if (!(shape > 0 && x >= 0 && __builtin_isfinite(shape + x))) return UNDEFINED;
    if (!x) return 0;
    if (shape > HUGE_SHAPE) {
        double gap = (x - shape) / shape, logarithm = gap > -0.5 ? log1p(gap) : log(x) - log(shape);
        return gap ? x / shape * logarithm / gap : 1;
    }
    if (shape > SMALL_SHAPE && shape < LARGE_SHAPE && x < 2 * LARGE_SHAPE)
        return x < shape + 4 ? gamma_by_series(shape, x) : gamma_by_fraction(shape, x);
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
    int is_upper = x > (shape + 1) / (total + 2);
    if (shape > SMALL_SHAPE && other > SMALL_SHAPE * total && total < LARGE_SHAPE && x < 1)
        return beta_by_fraction(x, shape, other, at.score, is_upper);
    return tail(&at, is_upper, total * x - shape, total * x * (1 - x));
}
