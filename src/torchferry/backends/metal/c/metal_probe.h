/* Finds out whether the GPU shares the pages that no-copy buffers wrap. */
#ifndef TF_METAL_PROBE_H
#define TF_METAL_PROBE_H

#include "metal_memory.h"

/* Tries the wrapped windows that have not been tried, and leaves their memory as it was. Clears
 * `is_shared` if one fails. */
int32_t tf_metal_probe(tf_metal *metal, int *is_shared, tf_error *error);

#endif
