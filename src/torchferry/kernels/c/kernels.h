/* The tuned operators. Their drivers block the work and share it out, on any processor; the
 * arithmetic is in microkernels, which are generated for each instruction set. */
#ifndef TF_KERNELS_H
#define TF_KERNELS_H

#include "program.h"
#include "tiling.h"

/* One register tile of a matmul: out = clamp(initial + rows * weights + residual). */
typedef struct tf_tile {
    const float *const *rows; /* row r of tap t is rows[t * tap_stride + r] + row_offset */
    int64_t taps, tap_stride, row_offset;
    int64_t depth;        /* products per tap; channels for a depthwise tile */
    const float *weights; /* [taps][depth][TF_PANEL]; [taps][depth] for a depthwise tile */
    int64_t panel_stride; /* from one panel's weights to the next's */
    int64_t count;        /* tiles of a matmul to compute, one below the other */
    /* Weights to start fetching, so many bytes for each product. It may point past their end. */
    uintptr_t upcoming;
    int64_t upcoming_step;
    uint16_t last_lanes; /* with masks: a bit for each column of the last panel that exists */
    int is_out_cached;
    const float *initial; /* may be null in a matmul */
    int64_t initial_stride;
    const float *residual; /* may be null; laid out like `out` */
    float *out;
    int64_t out_stride;
    float low, high;
} tf_tile;

typedef void (*tf_tile_kernel)(const tf_tile *tile);

/* The tiles of a matmul, for one kind of weights. */
typedef struct tf_tiles {
    int64_t rows, panels;
    int64_t header_words; /* before each column's weights; such sums cannot be done in slices */
    int has_masks;
    /* By panels and rows - 1. Those for no panel may be null, and compute half of one. */
    tf_tile_kernel kernels[TF_MOST_TILE_PANELS + 1][TF_MOST_TILE_ROWS];
} tf_tiles;

/* Some queries' scores, in rows of whole panels. */
typedef struct tf_scores {
    float *first;
    int64_t rows, keys, stride;
    int64_t visible; /* to the first query; each one after it sees one key more */
    float scale;
    const float *mask; /* may be null */
    int64_t mask_stride;
} tf_scores;

typedef struct tf_microkernels {
    tf_tiles matmul;
    int64_t depthwise_rows;
    tf_tile_kernel depthwise[TF_MOST_TILE_ROWS];
    void (*weigh_scores)(const tf_scores *scores, float *factors);
    void (*scale_rows)(float *first, int64_t stride, int64_t rows, int64_t columns,
                       const float *factors);
    void (*softmax)(const float *in, float *out, int64_t count);
    void (*layer_norm)(const float *in, float *out, int64_t count, const float *weight,
                       const float *bias, double epsilon);
} tf_microkernels;

/* How a convolution's output pixels see its channels-last input. Strides count elements. */
typedef struct tf_window {
    int64_t height, width, out_height, out_width, kernel_height, kernel_width;
    int64_t stride_down, stride_across, dilation_down, dilation_across, pad_top, pad_left;
    int64_t image_stride, line_stride, pixel_stride;
} tf_window;

/* Finishes a block of the output in place while it is still in cache. */
typedef void (*tf_finish)(const tf_launch *launch, float *corner, int64_t stride, int64_t first_row,
                          int64_t end_row, int64_t first_column, int64_t end_column);

/* For each group, out[rows][columns] = input[rows][taps * depth] * weights. Groups are the
 * batches of a matmul, which stack as rows, or a convolution's, which stack as columns. */
typedef struct tf_matmul {
    const float *input, *weights, *bias, *residual;
    const float *zeros; /* what padding reads; null for the pixel before each image */
    float *out;         /* in a plain matmul, it may be the residual */
    int64_t groups, rows, columns, depth;
    int64_t input_group_stride, weights_group_stride;
    int64_t row_stride;      /* without a window */
    const tf_window *window; /* null for a matmul */
    float low, high;
    tf_finish finish; /* may be null */
} tf_matmul;

typedef struct tf_strides {
    int64_t batch, head, row;
} tf_strides;

typedef struct tf_attention {
    const float *query;
    const float *keys, *values; /* packed as the weights of a matmul, per batch and shared head */
    const float *mask;          /* added to the scores; may be null */
    float *out;                 /* [batch][query][head][value_depth] */
    int64_t batches, heads, shared_heads, queries, key_count, depth, value_depth;
    tf_strides query_strides, mask_strides;
    float scale;
    int causal;
} tf_attention;

typedef struct tf_rows {
    const float *input, *weight, *bias;
    float *out;
    int64_t rows, columns, row_stride;
    double epsilon;
} tf_rows;

void tf_run_matmul(const tf_launch *launch, const tf_matmul *matmul);
void tf_run_depthwise(const tf_launch *launch, const tf_matmul *matmul);
void tf_run_attention(const tf_launch *launch, const tf_attention *attention);
void tf_run_softmax(const tf_launch *launch, const tf_rows *rows);
void tf_run_layer_norm(const tf_launch *launch, const tf_rows *rows);

/* Generated loops: body(launch, first, end) over 0 to `count`, each unit costing `unit_cost`
 * simple operations. Small loops stay on the calling thread. */
typedef void (*tf_loop)(const tf_launch *launch, int64_t first, int64_t end);
void tf_run_loop(const tf_launch *launch, tf_loop body, int64_t count, int64_t unit_cost);

#endif
