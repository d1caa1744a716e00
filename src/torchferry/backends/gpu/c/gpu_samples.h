/* The self-test's made-up operands, and its judgement of results. */
#ifndef TF_GPU_SAMPLES_H
#define TF_GPU_SAMPLES_H

#include "gpu_tables.h"

typedef struct tf_gpu_draw {
    uint64_t key;
    float low, high;
    int nudge; /* unless it is 0, picks one way of moving every float a little */
} tf_gpu_draw;

void tf_gpu_fill(const tf_gpu_tensor *tensor, const tf_gpu_draw *draw, void *elements);
/* Floats may differ by `tolerance` times the largest one. */
int tf_gpu_agree(const tf_gpu_tensor *tensor, float tolerance, const void *expected,
                 const void *found);
/* Forgives the elements that a nudge of the operands has changed on the CPU as well. */
void tf_gpu_forgive(const tf_gpu_tensor *tensor, float tolerance, const void *expected,
                    const void *nudged, void *found);

#endif
