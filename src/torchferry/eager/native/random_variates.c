/* Draws made one at a time. Each takes from the generator what PyTorch's takes, and rounds to
 * `real` where that does, so that a seed gives the same numbers. */
#include <float.h>

#include "entry.h"
#include "gamma.h"
#include "precision.h"
#include "twister.h"

#pragma STDC FP_CONTRACT OFF

#define floor __builtin_floor
#define ceil __builtin_ceil
#define SMALLEST (TF_IS_FLOAT ? FLT_MIN : DBL_MIN)
#define BELOW_ONE (1 - (TF_IS_FLOAT ? FLT_EPSILON : DBL_EPSILON) / 2.0)
#define LARGE_MEAN 10 /* from here on, counts are drawn by rejection */

TF_ENTRY void draw_normal(void *generator, real *out, int64_t count, double mean,
                          double deviation) {
    for (int64_t i = 0; i < count; i++) out[i] = next_normal(generator) * deviation + mean;
}

TF_ENTRY void draw_log_normal(void *generator, real *out, int64_t count, double mean,
                              double deviation) {
    for (int64_t i = 0; i < count; i++) out[i] = exp(next_normal(generator) * deviation + mean);
}

TF_ENTRY void draw_exponential(void *generator, real *out, int64_t count, double rate) {
    for (int64_t i = 0; i < count; i++) out[i] = -1 / rate * log1p(-next_unit(generator));
}

TF_ENTRY void draw_cauchy(void *generator, real *out, int64_t count, double median, double scale) {
    for (int64_t i = 0; i < count; i++)
        out[i] = median + scale * tan(PI * (next_unit(generator) - 0.5));
}

static double trials_to_succeed(twister *state, double log_failure) {
    return ceil(log(next_unit(state)) / log_failure);
}

TF_ENTRY void draw_geometric(void *generator, real *out, int64_t count, double chance) {
    double log_failure = log1p(-chance);
    for (int64_t i = 0; i < count; i++) out[i] = trials_to_succeed(generator, log_failure);
}

static double rounded(double number, int is_single) {
    return is_single ? (float)number : number;
}

/* Marsaglia and Tsang's method. A small shape is drawn as shape + 1, and scaled down. */
static double next_gamma(twister *state, double shape, int is_single) {
    if (!(shape > 0)) return shape == 0 ? 0 : UNDEFINED;
    double scaling = 1;
    if (shape < 1) {
        scaling = pow(1 - next_unit(state), rounded(1 / shape, is_single));
        shape = rounded(shape + 1, is_single);
    }
    double centre = rounded(shape - 1.0f / 3, is_single), spread = 1 / sqrt(9 * centre);
    for (;;) {
        double normal = next_normal(state), root = 1 + spread * normal;
        if (root <= 0) continue;
        double growth = root * root * root, square = normal * normal, level = 1 - next_unit(state);
        if (level < 1 - 0.0331f * square * square ||
            log(level) < square / 2 + centre * (1 - growth + log(growth)))
            return scaling * centre * growth;
    }
}

static double at_least(double bound, double number) {
    return number < bound ? bound : number;
}

TF_ENTRY void draw_gamma(void *generator, real *out, int64_t count, const real *shapes) {
    for (int64_t i = 0; i < count; i++)
        out[i] = at_least(SMALLEST, next_gamma(generator, shapes[i], TF_IS_FLOAT));
}

TF_ENTRY void draw_dirichlet(tf_launch *launch, void *generator, real *out, int64_t count,
                             const real *shapes, int64_t width) {
    double *gammas = tf_reserve(launch, width * (int64_t)sizeof *gammas, 0);
    if (!gammas) return;
    for (int64_t row = 0; row < count; row += width) {
        double total = 0;
        for (int64_t i = 0; i < width; i++)
            total += gammas[i] = at_least(DBL_MIN, next_gamma(generator, shapes[row + i], 0));
        for (int64_t i = 0; i < width; i++) {
            double share = at_least(SMALLEST, gammas[i] / total);
            out[row + i] = share > BELOW_ONE ? BELOW_ONE : share;
        }
    }
}

/* Knuth's product of uniform numbers. */
static double small_poisson(twister *state, double rate) {
    double least = exp(-rate), events = 0;
    for (double product = next_unit(state); product > least; product *= next_unit(state)) events++;
    return events;
}

/* Hoermann's transformed rejection (PTRS), with his constants. */
static double large_poisson(twister *state, double rate) {
    if (rate > 0x1p200) return rate; /* the spread is far below the rounding */
    double b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
    double height = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
    for (;;) {
        double u = next_unit(state) - 0.5, level = next_unit(state), margin = 0.5 - fabs(u);
        double k = floor((2 * a / margin + b) * u + rate + 0.43);
        if (margin >= 0.07 && level <= squeeze) return k;
        if (k < 0 || (margin < 0.013 && level > margin)) continue;
        double log_mass = tf_log_gamma_weight(k + 1, rate) - log(rate);
        if (log(level * height / (a / (margin * margin) + b)) <= log_mass) return k;
    }
}

/* Returns whether a rate was negative or NaN. */
TF_ENTRY int64_t draw_poisson(void *generator, real *out, int64_t count, const real *rates) {
    for (int64_t i = 0; i < count; i++) {
        double rate = rates[i];
        if (!(rate >= 0)) return 1;
        out[i] = rate >= LARGE_MEAN ? large_poisson(generator, rate)
                 : rate             ? small_poisson(generator, rate)
                                    : 0;
    }
    return 0;
}

/* Counts the waits for a success that fit in the trials. */
static double small_binomial(twister *state, real trials, real chance) {
    double log_failure = (real)log1p(-chance), waited = 0, successes = 0;
    while ((waited += trials_to_succeed(state, log_failure)) <= trials) successes++;
    return successes;
}

/* Of a binomial count, up to a term in its parameters. */
static double log_binomial(double k, double trials, double chance) {
    return tf_log_gamma_weight(k + 1, trials * chance) +
           tf_log_gamma_weight(trials - k + 1, trials * (1 - chance));
}

/* Hoermann's transformed rejection (BTRS). The chance is at most a half. */
static double large_binomial(twister *state, real trials, real chance) {
    real mean = trials * chance;
    if (mean > 0x1p100) return mean;
    double spread = (real)sqrt(mean * (1 - chance)), b = 1.15 + 2.53 * spread;
    double a = -0.0873 + 0.0248 * b + 0.01 * chance, centre = mean + 0.5;
    double height = (2.83 + 5.1 / b) * spread, squeeze = 0.92 - 4.2 / b;
    double mode = floor((trials + 1) * chance);
    for (;;) {
        double u = next_unit(state) - 0.5, level = next_unit(state), margin = 0.5 - fabs(u);
        double k = floor((2 * a / margin + b) * u + centre);
        if (k < 0 || k > trials) continue;
        if (margin >= 0.07 && level <= squeeze) return k;
        double log_ratio = log_binomial(k, trials, chance) - log_binomial(mode, trials, chance);
        if (log(level * height / (a / (margin * margin) + b)) <= log_ratio) return k;
    }
}

static real next_binomial(twister *state, real trials, real chance) {
    if (trials <= 0 || chance <= 0) return 0;
    if (chance >= 1) return trials;
    if (!__builtin_isfinite(trials + chance)) return trials + chance;
    real rarer = chance > 0.5 ? 1 - chance : chance;
    real outcomes = trials * rarer >= LARGE_MEAN ? large_binomial(state, trials, rarer)
                                                 : small_binomial(state, trials, rarer);
    return chance > 0.5 ? trials - outcomes : outcomes;
}

TF_ENTRY void draw_binomial(void *generator, real *out, int64_t count, const real *trials,
                            const real *chances) {
    for (int64_t i = 0; i < count; i++) out[i] = next_binomial(generator, trials[i], chances[i]);
}

enum { VALID, INVALID_WEIGHT, NO_WEIGHT };

/* Which of the above holds for the rows. */
TF_ENTRY int64_t check_weights(const real *weights, int64_t rows, int64_t width) {
    for (; rows--; weights += width) {
        int has_weight = 0;
        for (int64_t i = 0; i < width; i++) {
            if (!(weights[i] >= 0 && weights[i] < INFINITE)) return INVALID_WEIGHT;
            has_weight |= weights[i] > 0;
        }
        if (!has_weight) return NO_WEIGHT;
    }
    return VALID;
}

/* With replacement, from weights that have been checked. */
TF_ENTRY void draw_categories(tf_launch *launch, void *generator, int64_t *out, int64_t count,
                              const real *weights, int64_t width, int64_t draws) {
    real *shares = tf_reserve(launch, width * (int64_t)sizeof *shares, 0);
    if (!shares) return;
    for (; count; count -= draws, weights += width) {
        real total = 0;
        for (int64_t i = 0; i < width; i++) shares[i] = total += weights[i];
        for (int64_t i = 0; i < width; i++) shares[i] /= total;
        for (int64_t draw = 0; draw < draws; draw++) {
            double level = next_unit(generator);
            int64_t low = 0, high = width - 1;
            while (low < high) {
                int64_t middle = (low + high) >> 1;
                if (shares[middle] < level)
                    low = middle + 1;
                else
                    high = middle;
            }
            *out++ = low;
        }
    }
}
