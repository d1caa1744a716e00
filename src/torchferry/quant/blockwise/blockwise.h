/* Matmuls of 8-bit or 4-bit weights with an input that is quantized in blocks, each with a scale
 * of its own, so that a huge activation coarsens only its few neighbours. */
#ifndef TF_BLOCKWISE_H
#define TF_BLOCKWISE_H

#include "kernels.h"

#define TF_BLOCK_DEPTH 32
/* So many rows pass over each block of weights while it is in registers. */
#define TF_BAND_ROWS 32
/* A lone row waits for memory, which a core reads faster from several places at once. */
#define TF_STREAMS 8
/* Of one block of a panel; packing.py has the layout. */
#define TF_BLOCK_BYTES(bits) (((bits) == 8 ? 33 : 18) * TF_PANEL)

/* A block of an input row: an element is scale * level. */
typedef struct tf_levels {
    int8_t levels[TF_BLOCK_DEPTH];
    float scale;
    float offset; /* what each unit of the weights' zero point adds to a sum */
} tf_levels;

/* A band of rows by a tile of panels: out = clamp(input * weights * scales + bias + residual). */
typedef struct tf_band {
    const tf_levels *input; /* [blocks][rows] */
    const uint8_t *weights;
    const float *scales;
    const float *bias, *residual; /* may be null */
    float *out;
    int64_t blocks, rows, columns, out_stride;
    float low, high;
    int bits;
} tf_band;

typedef struct tf_blockwise_kernels {
    void (*quantize)(tf_levels *out, int64_t stride, const float *row, int64_t depth, int bits);
    void (*multiply)(const tf_band *band);
    /* Up to TF_STREAMS panels at once, of the same lone row. */
    void (*multiply_row)(const tf_band *bands, int64_t count);
    int64_t panels; /* in a tile of `multiply` */
} tf_blockwise_kernels;

/* `rows->out` gets the levels, band by band, for weights of so many bits. */
void tf_run_quantize_blocks(const tf_launch *launch, const tf_rows *rows, int bits);
/* A matmul of one group, whose input is such levels. `scales` has one for each column. */
void tf_run_blockwise_matmul(const tf_launch *launch, const tf_matmul *matmul, const float *scales,
                             int bits);

#endif
