/* One layer as an XNNPACK runtime, which gives the bare sums. Functions return 0 on success. */
#ifndef TF_XNNPACK_LAYER_H
#define TF_XNNPACK_LAYER_H

#include "xnnpack_api.h"

enum { TF_LINEAR, TF_CONVOLUTION, TF_DEPTHWISE };

/* One of an image's two axes. A linear layer's rows are images of one pixel. */
typedef struct tf_layer_axis {
    int64_t taps, step, dilation, before, after;
    int64_t pixels, out_pixels;
} tf_layer_axis;

/* Each group takes `depth` channels to `columns`. A depthwise layer has one group, of depth 1. */
typedef struct tf_layer_shape {
    int64_t kind, groups, depth, columns, images;
    tf_layer_axis down, across;
} tf_layer_shape;

static inline int64_t tf_layer_channels(const tf_layer_shape *shape) {
    return shape->kind == TF_DEPTHWISE ? shape->columns : shape->groups * shape->depth;
}

/* Starts as zeros. */
typedef struct tf_layer {
    void *runtime;
    tf_layer_shape shape;
    const float *weights;
    float least_weight; /* in magnitude, of those that are not zero */
} tf_layer;

/* Makes the layer fit the shape, keeping what it can. The weights are as the CPU kernels' are. */
int tf_layer_prepare(const tf_xnnpack *xnn, void *pool, tf_layer *layer,
                     const tf_layer_shape *shape, const float *weights, tf_error *error);
/* XNNPACK takes subnormal numbers for zero. Returns whether that could show in these sums. */
int tf_layer_may_underflow(const tf_layer *layer, const float *input);
/* Both tensors are dense, and XNN_EXTRA_BYTES after the input can be read. */
int tf_layer_run(const tf_xnnpack *xnn, const tf_layer *layer, const float *input, float *sums,
                 tf_error *error);
void tf_layer_release(const tf_xnnpack *xnn, tf_layer *layer);

/* Returns the status, and explains it unless it is 0. */
int tf_xnnpack_failed(int status, const char *call, tf_error *error);
int tf_xnnpack_fails_self_test(const tf_xnnpack *xnn, tf_error *error);
/* Builds a runtime anew. `filter` is [groups * columns][taps][depth], or [taps][columns] for a
 * depthwise layer. XNNPACK packs it for itself, so it may be released at once. */
int tf_layer_build(const tf_xnnpack *xnn, void *pool, tf_layer *layer, const tf_layer_shape *shape,
                   const float *filter, tf_error *error);

#endif
