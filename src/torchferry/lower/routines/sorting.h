/* Sorting and searching. Elements are doubles if `is_real`, and otherwise int64. */
#ifndef TF_SORTING_H
#define TF_SORTING_H

#include <stdint.h>

/* The positions of the first `wanted` elements in a stable order, with NaN the largest.
 * `work` holds 4 * `room` numbers; `room` is `count`, or less but well above `wanted`. */
void tf_sort(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t wanted,
             int64_t room, int is_real, int descends);

/* The stable order of a matrix's rows, as in a dictionary. `work` holds 4 * `count` numbers. */
void tf_sort_rows(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t width,
                  int is_real);

/* Where each element would go among `length` sorted ones: before its equals, or after them. */
void tf_bisect(const void *sorted, const void *elements, int64_t *places, int64_t length,
               int64_t count, int is_real, int goes_after);

#endif
