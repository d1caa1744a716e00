#ifndef TF_GPU_SELF_TEST_H
#define TF_GPU_SELF_TEST_H

#include "gpu_memory.h"

/* Compares every shader with its CPU kernel. Of the session it uses only weights and scratch. */
int32_t tf_gpu_self_test(const tf_gpu *gpu, tf_error *error);

#endif
