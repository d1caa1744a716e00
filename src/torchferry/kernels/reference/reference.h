/* What the reference kernels share. */
#ifndef TF_REFERENCE_H
#define TF_REFERENCE_H

#include "kernels.h"
#define TF_TARGET
#define TF_FMA(a, b, c) ((a) * (b) + (c))
#include "maths.h"

typedef struct tf_plain_matmul tf_plain_matmul;

/* Adds to `sums` one row's products with the panel of weights that starts at `column`. */
typedef void (*tf_panel_sums)(const tf_plain_matmul *job, int64_t group, int64_t row,
                              int64_t column, double *sums);

struct tf_plain_matmul {
    const tf_launch *launch;
    const tf_matmul *matmul;
    tf_panel_sums add_sums;
    const void *quantized;
};

void tf_run_plain_matmul(const tf_plain_matmul *job);
int64_t tf_taps(const tf_matmul *matmul);
/* What one tap of a row reads, or null for padding. */
const float *tf_tap_input(const tf_matmul *matmul, int64_t group, int64_t row, int64_t tap);
/* Turns scores into softmax's weights, or into zeros if all are minus infinity. */
void tf_attention_weights(double *scores, int64_t count);

/* Where [row][column] lies in a matrix of `rows` rows that is packed in panels. */
TF_INLINE int64_t tf_packed_at(int64_t rows, int64_t row, int64_t column) {
    return (column / TF_PANEL * rows + row) * TF_PANEL + column % TF_PANEL;
}

TF_INLINE int64_t tf_rounded_up(int64_t count, int64_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

/* To the nearest whole number, and to the even one at a tie. Only for small magnitudes. */
TF_INLINE float tf_nearest(float number) {
    return number + 0x1.8p23f - 0x1.8p23f;
}

#endif
