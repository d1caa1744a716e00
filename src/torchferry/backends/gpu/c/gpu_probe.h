/* Finds out whether the GPU shares the pages that no-copy buffers wrap. */
#ifndef TF_GPU_PROBE_H
#define TF_GPU_PROBE_H

#include "gpu_memory.h"

/* Tries the wrapped windows that have not been tried, and leaves their memory as it was. Clears
 * `is_shared` if one fails. */
int32_t tf_gpu_probe(tf_gpu *gpu, int *is_shared, tf_error *error);

#endif
