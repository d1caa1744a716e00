/* Depthwise convolution by lines, alone or as the middle of a chain. */
#ifndef TF_SLIDING_H
#define TF_SLIDING_H

#include "kernels.h"

#define TF_MOST_SLIDE_WIDTH 8

/* Part of one line of outputs. */
typedef struct tf_slide {
    /* [kernel_height][reach]: the inputs from left to right, and padding up to a whole tile */
    const float *const *pixels;
    int64_t kernel_height, reach, count, channels;
    const float *weights, *bias;
    const float *residual; /* may be null */
    float *out;
    int64_t out_stride;
    float low, high;
} tf_slide;

typedef void (*tf_slide_kernel)(const tf_slide *line);

/* What passes between the three never exists as a whole, only as some lines in a near cache. */
typedef struct tf_chain {
    const tf_matmul *expand, *depthwise, *project; /* the first and the last may be null */
    tf_slide_kernel slide;
    int64_t stripe_lines; /* of outputs that go through the chain together */
} tf_chain;

void tf_run_sliding(const tf_launch *launch, const tf_matmul *matmul, tf_slide_kernel slide);
void tf_run_chain(const tf_launch *launch, const tf_chain *chain);

#endif
