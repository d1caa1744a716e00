/* Four reals at a time, the unit in which blocks are transposed. */
#ifndef TF_QUADS_H
#define TF_QUADS_H

#include "precision.h"

typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

/* Macros, since a function cannot take a vector that is wider than the target's registers. */
#define QUAD_AT(place) (*(quad *)(place))
#define EVERY_OTHER_AT(place)                                                                      \
    __builtin_shufflevector(QUAD_AT(place), QUAD_AT((place) + 3), 0, 2, 5, 7)

TF_INLINE void transpose_quads(quad *rows) {
    const quad a = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5);
    const quad b = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7);
    const quad c = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
    const quad d = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
    rows[0] = __builtin_shufflevector(a, c, 0, 1, 4, 5);
    rows[1] = __builtin_shufflevector(a, c, 2, 3, 6, 7);
    rows[2] = __builtin_shufflevector(b, d, 0, 1, 4, 5);
    rows[3] = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

/* Where the quad from `at` starts: the last overlaps the one before it, so that it is whole. */
TF_INLINE int64_t quad_start(int64_t at, int64_t count) {
    return at + 4 <= count ? at : count - 4;
}

#endif
