/* The one matmul that attention needs: a few rows of floats by a strip of a cache.
 * The including file defines MOST_ROWS. */
#ifndef TF_KV_ATTENTION_TILES_H
#define TF_KV_ATTENTION_TILES_H

#include "half_lanes.h"

#if TF_LANES == 16 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#define MOST_VECTORS 4
#define FETCH_AHEAD 4096
#define EACH(index, count) ALL_STEPS_AT_ONCE for (int index = 0; index < count; index++)

/* out[rows][columns] = left[rows][depth] * right[depth][columns], or += */
typedef struct strip_matmul {
    const float *left;
    const void *right;
    float *out;
    int64_t left_stride, out_stride, depth;
    int64_t columns; /* a multiple of TF_DEPTH_MULTIPLE */
    int is_half, accumulates;
} strip_matmul;

/* Each sum runs from zero, in order, so the tile's shape has no bearing on it. */
TF_INLINE void tile(const strip_matmul *p, int64_t column, int rows, int vectors, int is_half) {
    const int64_t bytes = is_half ? 2 : 4, stride = p->left_stride, step = p->columns * bytes;
    const char *right = (const char *)p->right + column * bytes;
    floats sums[MOST_ROWS][MOST_VECTORS];
    EACH(r, rows) EACH(v, vectors) sums[r][v] = splat(0);
    ONE_STEP_AT_A_TIME
    for (const float *left = p->left, *end = left + p->depth; left < end; left++, right += step) {
        floats factors[MOST_VECTORS];
        EACH(v, vectors) {
            const void *from = right + v * TF_LANES * bytes;
            /* A low tile is most likely the only one, and so waits for memory. */
            if ((is_half || rows < MOST_ROWS) && v * TF_LANES * bytes % 64 == 0)
                __builtin_prefetch((const void *)((uintptr_t)from + FETCH_AHEAD));
            factors[v] = is_half ? load_halves(from) : load(from);
        }
        EACH(r, rows) {
            const floats value = splat(left[r * stride]);
            EACH(v, vectors) sums[r][v] = multiply_add(value, factors[v], sums[r][v]);
        }
    }
    float *out = p->out + column;
    const int64_t out_stride = p->out_stride;
    if (p->accumulates) {
        EACH(r, rows) EACH(v, vectors) sums[r][v] += load(out + r * out_stride + v * TF_LANES);
    }
    EACH(r, rows) EACH(v, vectors) store(out + r * out_stride + v * TF_LANES, sums[r][v]);
}

/* The widest tiles that fit the registers, then narrower ones for what is left. */
TF_INLINE void tiles(const strip_matmul *p, int rows, int is_half) {
    int64_t column = 0;
    EACH(halvings, 3) {
        const int vectors = MOST_VECTORS >> halvings, width = vectors * TF_LANES;
        if (width < TF_DEPTH_MULTIPLE || (rows + 1) * vectors >= REGISTERS) continue;
        ONE_STEP_AT_A_TIME
        for (; column + width <= p->columns; column += width)
            tile(p, column, rows, vectors, is_half);
    }
}

static TF_TARGET __attribute__((noinline)) void multiply(const strip_matmul *p, int64_t rows) {
    EACH(fewer, MOST_ROWS) {
        if (rows != MOST_ROWS - fewer) continue;
        if (p->is_half)
            tiles(p, MOST_ROWS - fewer, 1);
        else
            tiles(p, MOST_ROWS - fewer, 0);
    }
}

#endif
