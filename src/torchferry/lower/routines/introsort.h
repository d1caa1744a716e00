/* Unstable sorting and selection that leave ties where PyTorch's CPU kernels do on Linux. That
 * follows from each swap, so the pivots and thresholds here cannot be tuned.
 * Elements are as in sorting.h, with NaN the largest. */
#ifndef TF_INTROSORT_H
#define TF_INTROSORT_H

#include <stdint.h>

/* The positions of all elements in order. `work` holds 4 * `count` numbers. */
void tf_introsort(const void *elements, int64_t *order, int64_t *work, int64_t count, int is_real,
                  int descends, int is_stable);

/* The positions of the first `wanted` elements. Unless `is_sorted`, they may come in any order.
 * `work` holds 2 * `wanted` numbers if `by_heap`, and otherwise 2 * `count`. */
void tf_topk(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t wanted,
             int is_real, int descends, int is_sorted, int by_heap);

/* The position of the element with `rank` others before it. `work` holds 2 * `count` numbers. */
void tf_quickselect(const void *elements, int64_t *place, int64_t *work, int64_t count,
                    int64_t rank, int is_real);

#endif
