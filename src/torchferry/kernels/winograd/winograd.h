/* A 3 x 3 convolution with a quarter of the multiplications. The image is cut into tiles of 4 x 4
 * outputs. Inputs and weights are each spread over 6 x 6 points, there is one matmul per point, and
 * its sums are gathered into outputs. The weights are spread on every call: stored that way they
 * would be four times as large, and slower to read than they are to compute. */
#ifndef TF_WINOGRAD_H
#define TF_WINOGRAD_H

#include "kernels.h"

#define TF_POINTS 36

/* A tile's outputs, of which `height` by `width` lie within the image. */
typedef struct tf_patch {
    float *out;
    const float *bias, *residual; /* may be null */
    int64_t height, width, columns, line_stride, pixel_stride;
    float low, high;
} tf_patch;

/* In each, one point lies `stride` after the one before. */
typedef struct tf_transforms {
    void (*spread_input)(const float *const *pixels, int64_t first_channel, int64_t count,
                         float *points, int64_t stride);
    void (*spread_weights)(const float *taps, int64_t tap_stride, int64_t count, float *points,
                           int64_t stride);
    /* Returns whether all outputs are finite, and none is lost in a larger one's rounding. */
    int (*gather)(const float *points, int64_t stride, const tf_patch *patch);
} tf_transforms;

extern const tf_transforms tf_transforms_avx512, tf_transforms_avx2, tf_transforms_neon,
    tf_transforms_neon32, tf_transforms_portable;

void tf_run_winograd(const tf_launch *launch, const tf_matmul *matmul,
                     const tf_transforms *transforms, int64_t block_tiles);

#endif
