/* Matmuls with weights that are quantized in blocks. blockwise/packing.py has their layout. */
#include "blockwise.h"
#include "reference.h"

/* Against 8-bit weights, the tuned kernels also keep two neighbours' sum within a byte. */
static float scale_of(const float *block, int bits) {
    float scale = 0;
    for (int at = 0; at < TF_BLOCK_DEPTH; at++) {
        const float own = block[at] * (1.0f / 127), pair = own + block[at ^ 1] * (1.0f / 127);
        if (!(__builtin_fabsf(own) < TF_INFINITY)) return TF_NAN;
        if (__builtin_fabsf(own) > scale) scale = __builtin_fabsf(own);
        if (bits == 8 && __builtin_fabsf(pair) > scale) scale = __builtin_fabsf(pair);
    }
    return scale;
}

/* Here the levels are [row][block]. */
void tf_run_quantize_blocks(const tf_launch *launch, const tf_rows *rows, int bits) {
    tf_levels *out = (tf_levels *)rows->out;
    (void)launch;
    for (int64_t row = 0; row < rows->rows; row++) {
        for (int64_t first = 0; first < rows->columns; first += TF_BLOCK_DEPTH, out++) {
            float block[TF_BLOCK_DEPTH] = {0};
            for (int64_t at = 0; at < tf_min(TF_BLOCK_DEPTH, rows->columns - first); at++)
                block[at] = rows->input[row * rows->row_stride + first + at];
            const float scale = out->scale = scale_of(block, bits);
            for (int at = 0; at < TF_BLOCK_DEPTH; at++)
                out->levels[at] =
                    scale >= 0x1p-126f ? (int8_t)tf_nearest(block[at] * (1 / scale)) : 0;
        }
    }
}

typedef struct quantized {
    const float *scales;
    int bits;
} quantized;

/* In units of its column's scale. */
static double weight_of(const uint8_t *block, int at, int lane, int bits) {
    const uint8_t *steps = block + 4 * bits * TF_PANEL, *zeros = steps + TF_PANEL;
    const uint8_t stored = block[(at / 4 % bits * TF_PANEL + lane) * 4 + at % 4];
    if (bits == 8) return (double)steps[lane] * (int8_t)stored;
    return steps[lane] *
           ((at < TF_BLOCK_DEPTH / 2 ? stored & 15 : stored >> 4) - zeros[lane] / 16.0);
}

static void blockwise_sums(const tf_plain_matmul *job, int64_t group, int64_t row, int64_t column,
                           double *sums) {
    const quantized *q = job->quantized;
    const int64_t blocks = tf_rounded_up(job->matmul->depth, TF_BLOCK_DEPTH) / TF_BLOCK_DEPTH;
    const tf_levels *input = (const tf_levels *)job->matmul->input + row * blocks;
    const uint8_t *block = (const uint8_t *)job->matmul->weights +
                           column / TF_PANEL * blocks * TF_BLOCK_BYTES(q->bits);
    (void)group;
    for (int64_t left = blocks; left; left--, input++, block += TF_BLOCK_BYTES(q->bits))
        for (int at = 0; at < TF_BLOCK_DEPTH; at++)
            for (int lane = 0; lane < TF_PANEL; lane++)
                sums[lane] +=
                    (double)input->scale * input->levels[at] * weight_of(block, at, lane, q->bits);
    for (int lane = 0; lane < TF_PANEL; lane++) sums[lane] *= q->scales[column + lane];
}

void tf_run_blockwise_matmul(const tf_launch *launch, const tf_matmul *matmul, const float *scales,
                             int bits) {
    const quantized weights = {scales, bits};
    tf_run_plain_matmul(&(tf_plain_matmul){launch, matmul, blockwise_sums, &weights});
}
