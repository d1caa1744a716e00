#include "distributions.h"

#include "gamma.h"
#include "random.h"
#include "real.h"

#define ATTEMPTS 100 /* each succeeds more often than not */
/* Where methods change. Not round, so that a parameter's rounding error seldom decides it. */
#define SMALL_SHAPE 1.31
#define SMALL_MEAN 10.37

#define floor __builtin_floor

int64_t tf_draw_below(int64_t key, int64_t place, int64_t span) {
    uint64_t stream = tf_random_bits(key, place), size = (uint64_t)span, rest = 0;
    for (int attempt = 0; size && attempt < ATTEMPTS; attempt++) {
        uint64_t bits = tf_random_bits(stream, attempt);
        rest = bits % size;
        if (bits - rest <= -size) break; /* the last, partial span would favour small numbers */
    }
    return (int64_t)rest;
}

/* Marsaglia and Tsang's method. A small shape is drawn as shape + 1, and scaled down. */
double tf_draw_log_gamma(int64_t key, int64_t place, double shape) {
    if (!(shape > 0 && shape < INFINITE)) return shape < 0 ? UNDEFINED : log(shape);
    uint64_t stream = tf_random_bits(key, place);
    double scaling = shape < SMALL_SHAPE ? log(tf_random_unit(stream, 0)) / shape : 0;
    double centre = shape + (shape < SMALL_SHAPE) - 1.0 / 3;
    for (int at = 1; at < 3 * ATTEMPTS; at += 3) {
        double radius = sqrt(-2 * log(tf_random_unit(stream, at)));
        double normal = radius * sin(PI * (tf_random_unit(stream, at + 1) - 0.5));
        double step = normal / (3 * sqrt(centre)), level = tf_random_unit(stream, at + 2);
        if (step <= -1) continue;
        double square = normal * normal, growth = 3 * log1p(step);
        if (level < 1 - 0.0331 * square * square ||
            log(level) < square / 2 + centre * (growth - expm1(growth)))
            return log(centre) + growth + scaling;
    }
    return log(centre);
}

/* Walks up from 0, where the chance is `mass`. That of k + 1 is (lead - k * fall) / (k + 1) times
 * that of k. */
static double by_inversion(double level, double mass, double lead, double fall, double most) {
    double k = 0;
    for (; level > mass && k < most && k < 100; k++) {
        level -= mass;
        mass *= (lead - k * fall) / (k + 1);
    }
    return k;
}

/* Up to a term in the rate alone. */
static double log_poisson(double k, double rate) {
    return tf_log_gamma_weight(k + 1, rate);
}

/* Hoermann's transformed rejection, with his constants. */
typedef struct hat {
    double a, b, centre, height, squeeze;
} hat;

/* A count with this mean. If it has trials, `others` is the mean of the failures. */
typedef struct count {
    double mean, trials, others;
} count;

static double log_mass(const count *law, double k) {
    double rest = law->others ? log_poisson(law->trials - k, law->others) : 0;
    return log_poisson(k, law->mean) + rest;
}

static double by_rejection(uint64_t stream, const hat *hat, const count *law) {
    for (int at = 0; at < 2 * ATTEMPTS; at += 2) {
        double u = tf_random_unit(stream, at) - 0.5, level = tf_random_unit(stream, at + 1);
        double margin = 0.5 - fabs(u), k = floor((2 * hat->a / margin + hat->b) * u + hat->centre);
        if (k < 0 || k > law->trials) continue;
        if (margin >= 0.07 && level <= hat->squeeze) return k;
        double mode = floor(law->mean + law->mean / law->trials);
        double unit = law->others ? log_mass(law, mode) : log(law->mean);
        double slope = hat->a / (margin * margin) + hat->b;
        if (log(level * hat->height / slope) <= log_mass(law, k) - unit) return k;
    }
    return floor(law->mean);
}

double tf_draw_poisson(int64_t key, int64_t place, double rate) {
    if (!(rate < INFINITE)) return rate;
    uint64_t stream = tf_random_bits(key, place);
    if (rate < SMALL_MEAN)
        return by_inversion(tf_random_unit(stream, 0), exp(-rate), rate, 0, INFINITE);
    double b = 0.931 + 2.53 * sqrt(rate);
    hat hat = {0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4),
               0.9277 - 3.6224 / (b - 2)};
    return by_rejection(stream, &hat, &(count){rate, INFINITE, 0});
}

static double rarer_outcomes(uint64_t stream, double trials, double chance) {
    double mean = trials * chance, odds = chance / (1 - chance);
    if (mean < SMALL_MEAN) {
        double none = exp(trials * log1p(-chance));
        return by_inversion(tf_random_unit(stream, 0), none, trials * odds, odds, trials);
    }
    double spread = sqrt(mean * (1 - chance)), b = 1.15 + 2.53 * spread;
    hat hat = {0.0248 * b + 0.01 * chance - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * spread,
               0.92 - 4.2 / b};
    return by_rejection(stream, &hat, &(count){mean, trials, trials - mean});
}

double tf_draw_binomial(int64_t key, int64_t place, double trials, double chance) {
    if (trials <= 0 || chance <= 0) return 0;
    if (chance >= 1) return trials;
    if (!__builtin_isfinite(trials + chance)) return trials + chance;
    uint64_t stream = tf_random_bits(key, place);
    trials = floor(trials);
    double rarer = rarer_outcomes(stream, trials, chance > 0.5 ? 1 - chance : chance);
    return chance > 0.5 ? trials - rarer : rarer;
}

void tf_draw_categories(const int64_t *key, const double *weights, int64_t *chosen, double *totals,
                        int64_t categories, int64_t count) {
    double total = 0;
    for (int64_t at = 0; at < categories; at++) totals[at] = total += weights[at];
    for (int64_t place = 0; place < count; place++) {
        double level = tf_random_unit(*key, place);
        int64_t low = 0, high = categories - 1;
        while (low < high) {
            int64_t middle = (low + high) >> 1;
            if (totals[middle] / total <= level)
                low = middle + 1;
            else
                high = middle;
        }
        chosen[place] = low;
    }
}
