/* Microkernels over one row, compiled once per instruction set. Without -ffast-math a compiler
 * may not reorder a sum, so the reductions keep their lanes in explicit vectors. */
#ifndef TF_ROWS_H
#define TF_ROWS_H

#include "lanes.h"

#define STEP (2 * TF_LANES)
/* Float sums this long lose nothing that matters; longer rows add them up in double. */
#define RUN 1024

#define LARGER(a, b) CHOOSE((a) > (b), a, b)

/* Ignores NaN, which then spreads through the sum. */
TF_INLINE float row_maximum(const float *row, int64_t count) {
    floats left = (floats){0} - TF_INFINITY, right = left;
    int64_t at = 0;
    for (; at + STEP <= count; at += STEP) {
        left = LARGER(*(const floats *)(row + at), left);
        right = LARGER(*(const floats *)(row + at + TF_LANES), right);
    }
    left = LARGER(left, right);
    float maximum = left[0];
    for (int lane = 1; lane < TF_LANES; lane++)
        maximum = left[lane] > maximum ? left[lane] : maximum;
    for (; at < count; at++) maximum = row[at] > maximum ? row[at] : maximum;
    return maximum;
}

TF_INLINE double sum_of_lanes(floats lanes) {
    float sum = (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
#if TF_LANES == 8
    sum += (lanes[4] + lanes[6]) + (lanes[5] + lanes[7]);
#endif
    return sum;
}

/* The sum of the elements' distances from `centre`, or of their squares. */
TF_INLINE double row_sum(const float *row, int64_t count, float centre, int squared) {
    double total = 0;
    int64_t at = 0;
    while (at + STEP <= count) {
        floats left = {0}, right = {0};
        for (int64_t end = tf_min(count, at + RUN); at + STEP <= end; at += STEP) {
            floats first = *(const floats *)(row + at) - centre;
            floats second = *(const floats *)(row + at + TF_LANES) - centre;
            left += squared ? first * first : first;
            right += squared ? second * second : second;
        }
        total += sum_of_lanes(left + right);
    }
    for (; at < count; at++)
        total += squared ? (row[at] - centre) * (row[at] - centre) : row[at] - centre;
    return total;
}

static TF_TARGET void scale_and_mask(float *restrict row, int64_t count, float scale,
                                     const float *restrict mask) {
    if (mask)
        for (int64_t at = 0; at < count; at++) row[at] = row[at] * scale + mask[at];
    else
        for (int64_t at = 0; at < count; at++) row[at] *= scale;
}

static TF_TARGET void softmax(const float *in, float *out, int64_t count, int masked_row_is_zero) {
    float maximum = row_maximum(in, count);
    int is_masked = masked_row_is_zero && maximum == -TF_INFINITY;
    if (is_masked) maximum = 0;
    if (in == out)
        for (int64_t at = 0; at < count; at++) out[at] = tf_expf(out[at] - maximum);
    else
        for (int64_t at = 0; at < count; at++) out[at] = tf_expf(in[at] - maximum);
    float total = (float)row_sum(out, count, 0, 0);
    float factor = is_masked && total == 0 ? 0 : 1 / total;
    for (int64_t at = 0; at < count; at++) out[at] *= factor;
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
