/* Microkernels over rows, compiled once per instruction set. Without -ffast-math a compiler may
 * not reorder a sum, so the reductions keep their lanes in explicit vectors. */
#ifndef TF_ROWS_H
#define TF_ROWS_H

#include "flushing.h"
#include "lanes.h"

#define STEP (2 * TF_LANES)
/* Float sums this long lose nothing that matters; longer rows add them up in double. */
#define RUN 1024

/* With a NaN in the row it may be anything: the NaN then spreads through the sum. */
TF_INLINE float row_maximum(const float *row, int64_t count) {
    floats left = splat(-TF_INFINITY), right = left;
    int64_t at = 0;
    for (; at + STEP <= count; at += STEP) {
        left = at_least(load(row + at), left);
        right = at_least(load(row + at + TF_LANES), right);
    }
    float maximum = largest_lane(at_least(left, right));
    for (; at < count; at++) maximum = row[at] > maximum ? row[at] : maximum;
    return maximum;
}

/* The sum of the elements' distances from `centre`, or of their squares. */
TF_INLINE double row_sum(const float *row, int64_t count, float centre, int squared) {
    double total = 0;
    int64_t at = 0;
    tf_forget_flushes();
    while (at + STEP <= count) {
        floats left = {0}, right = {0};
        for (int64_t end = tf_min(count, at + RUN); at + STEP <= end; at += STEP) {
            floats first = load(row + at) - centre, second = load(row + at + TF_LANES) - centre;
            left += squared ? first * first : first;
            right += squared ? second * second : second;
        }
        total += sum_of_lanes(left + right);
    }
    if (tf_has_flushed()) total = 0, at = 0;
    for (; at < count; at++)
        total += squared ? (row[at] - centre) * (row[at] - centre) : row[at] - centre;
    return total;
}

static TF_TARGET void softmax(const float *restrict in, float *restrict out, int64_t count) {
    float maximum = row_maximum(in, count);
    for (int64_t at = 0; at < count; at++) out[at] = tf_expf(in[at] - maximum);
    float factor = 1 / (float)row_sum(out, count, 0, 0);
    for (int64_t at = 0; at < count; at++) out[at] *= factor;
}

/* Scales and masks a row, puts -infinity past its end, and returns its largest score. */
TF_INLINE float masked_maximum(float *row, int64_t count, int64_t padded, float scale,
                               const float *mask) {
    static const float places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const floats lowest = splat(-TF_INFINITY);
    floats largest = lowest;
    int64_t at = 0;
    for (; at + TF_LANES <= count; at += TF_LANES) {
        floats score = load(row + at) * scale;
        if (mask) score += load(mask + at);
        store(row + at, score);
        largest = at_least(score, largest);
    }
    for (; at < padded; at += TF_LANES) {
        floats score = load(row + at) * scale;
        if (mask) {
            float rest[TF_LANES] = {0};
            for (int64_t lane = 0; lane < count - at; lane++) rest[lane] = mask[at + lane];
            score += load(rest);
        }
        score = CHOOSE(load(places) < (float)(count - at), score, lowest);
        store(row + at, score);
        largest = at_least(score, largest);
    }
    return largest_lane(largest);
}

/* Softmax, but for its division: the factors are for the far shorter rows of the result. A query
 * that sees no key gets zeros. Each stage takes all rows, so that their latencies overlap. */
static TF_TARGET void weigh_scores(const tf_scores *given, float *factors) {
    const tf_scores scores = *given;
    for (int64_t row = 0; row < scores.rows; row++) {
        const float *mask = scores.mask ? scores.mask + row * scores.mask_stride : NULL;
        float maximum = masked_maximum(scores.first + row * scores.stride,
                                       tf_min(scores.keys, scores.visible + row), scores.stride,
                                       scores.scale, mask);
        factors[row] = maximum == -TF_INFINITY ? 0 : maximum;
    }
    for (int64_t row = 0; row < scores.rows; row++) {
        float *line = scores.first + row * scores.stride, maximum = factors[row];
        double total = 0;
        for (int64_t at = 0; at < scores.stride;) {
            floats sum = {0};
            for (int64_t end = tf_min(scores.stride, at + RUN); at < end; at += TF_LANES) {
                floats weight = decay(load(line + at) - maximum);
                store(line + at, weight);
                sum += weight;
            }
            total += sum_of_lanes(sum);
        }
        factors[row] = total == 0 ? 0 : 1 / (float)total;
    }
}

static TF_TARGET void scale_rows(float *row, int64_t stride, int64_t rows, int64_t columns,
                                 const float *factors) {
    for (; rows; rows--, row += stride) {
        const float factor = *factors++;
        int64_t at = 0;
        for (; !TF_FLUSHES && at + TF_LANES <= columns; at += TF_LANES)
            store(row + at, load(row + at) * factor);
        for (; at < columns; at++) row[at] *= factor;
    }
}

static TF_TARGET void layer_norm(const float *restrict in, float *restrict out, int64_t count,
                                 const float *restrict weight, const float *restrict bias,
                                 double epsilon) {
    if (!count) return;
    /* Summing distances from one element keeps the digits of a row that is far from zero. */
    float mean = (float)(in[0] + row_sum(in, count, in[0], 0) / (double)count);
    double variance = row_sum(in, count, mean, 1) / (double)count;
    float factor = (float)(1 / __builtin_sqrt(variance + epsilon));
    for (int64_t at = 0; at < count; at++)
        out[at] = TF_FMA((in[at] - mean) * factor, weight[at], bias[at]);
}

#endif
