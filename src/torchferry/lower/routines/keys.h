/* What the sorting routines put in order. Elements are doubles if `is_real`, and otherwise int64.
 */
#ifndef TF_KEYS_H
#define TF_KEYS_H

#include <stdint.h>

typedef struct entry {
    int64_t key, place;
} entry;

/* An integer that orders as the element does. Both zeros give 0, and every NaN the largest. */
static inline int64_t key_of(const void *elements, int64_t place, int is_real) {
    int64_t bits = ((const int64_t *)elements)[place], magnitude = bits & INT64_MAX;
    if (!is_real) return bits;
    if (magnitude > 0x7FF0000000000000) return INT64_MAX;
    return bits < 0 ? -magnitude : magnitude;
}

#endif
