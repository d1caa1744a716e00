/* Multiplies one cache block: floats on the shared microkernels, and doubles on a tile here. */
#ifndef TF_BLOCK_PRODUCTS_H
#define TF_BLOCK_PRODUCTS_H

#include "strided_blocks.h"

#pragma clang fp contract(on)

#if defined(__aarch64__)
#define DOUBLE_TILE_ROWS 5
#else
#define DOUBLE_TILE_ROWS (TF_LANES == 8 ? 6 : 2)
#endif
#define PANEL_VECTORS (PANEL / REAL_LANES)

/* out = rows * panels + initial. Rows of `out` and `initial` have room for whole panels. */
typedef struct product {
    const real *const *rows;
    const real *panels, *initial; /* the second may be null, or `out` */
    real *out;
    int64_t row_count, columns, depth;
    int64_t panel_stride, initial_stride, out_stride;
    int is_out_far; /* and not scratch, which is in cache */
} product;

TF_INLINE int64_t whole_panels(int64_t columns) {
    return parts(columns, PANEL) * PANEL;
}

/* A stride for rows of scratch that does not put them all in the same few sets of the cache. */
TF_INLINE int64_t scratch_stride(int64_t columns) {
    return (parts(columns, PANEL) | 1) * PANEL;
}

TF_INLINE void multiply_floats(const tf_tiles *tiles, const product *block) {
    const tf_heights heights = tf_heights_of(tiles, block->row_count);
    const int64_t columns = parts(block->columns, TF_PANEL / 2) * (TF_PANEL / 2);
    for (int64_t column = 0, width; column < columns; column += width) {
        width = least(columns - column, tiles->panels * TF_PANEL);
        const real *panel = block->panels + column / TF_PANEL * block->panel_stride;
        tf_tile tile = {
            .rows = (const float *const *)block->rows,
            .taps = 1,
            .depth = block->depth,
            .weights = (const float *)panel,
            .panel_stride = block->panel_stride,
            .upcoming = (uintptr_t)panel + sizeof(float) * (tiles->panels * block->panel_stride),
            .upcoming_step = parts(TF_PANEL * sizeof(float), most(heights.count, 4)),
            .last_lanes = UINT16_MAX,
            .is_out_cached = !block->is_out_far,
            .initial = block->initial ? (const float *)block->initial + column : NULL,
            .initial_stride = block->initial_stride,
            .out = (float *)block->out + column,
            .out_stride = block->out_stride,
            .low = -TF_INFINITY,
            .high = TF_INFINITY,
        };
        tf_run_tiles(tiles, &tile, &heights, width);
    }
}

TF_INLINE void multiply_double_tile(const product *block, int64_t top, int64_t column) {
    const int64_t height = least(DOUBLE_TILE_ROWS, block->row_count - top);
    const reals *panel = (const reals *)(block->panels + column / PANEL * block->panel_stride);
    const real *rows[DOUBLE_TILE_ROWS];
    reals sums[DOUBLE_TILE_ROWS][PANEL_VECTORS] = {0};
    for (int row = 0; row < DOUBLE_TILE_ROWS; row++)
        rows[row] = block->rows[top + least(row, height - 1)];
    _Pragma("clang loop unroll_count(2)") for (int64_t at = 0; at < block->depth;
                                               at++, panel += PANEL_VECTORS) {
        ALL_STEPS_AT_ONCE
        for (int row = 0; row < DOUBLE_TILE_ROWS; row++)
            for (int vector = 0; vector < PANEL_VECTORS; vector++)
                sums[row][vector] += rows[row][at] * panel[vector];
    }
    ALL_STEPS_AT_ONCE
    for (int row = 0; row < DOUBLE_TILE_ROWS; row++) {
        if (row >= height) continue;
        reals *out = (reals *)(block->out + (top + row) * block->out_stride + column);
        for (int vector = 0; vector < PANEL_VECTORS; vector++) {
            if (block->initial)
                sums[row][vector] +=
                    *(const reals *)(block->initial + column + vector * REAL_LANES +
                                     (top + row) * block->initial_stride);
            out[vector] = sums[row][vector];
        }
    }
}

static void multiply_block(const tf_launch *launch, const product *block) {
    if (TF_IS_FLOAT) return multiply_floats(&launch->microkernels->matmul, block);
    for (int64_t column = 0; column < block->columns; column += PANEL)
        for (int64_t top = 0; top < block->row_count; top += DOUBLE_TILE_ROWS)
            multiply_double_tile(block, top, column);
}

/* Points at the rows where they lie if they are dense, and else at a copy in `spare`. */
static void point_at_rows(const real **pointers, real *spare, const real *from, const places *rows,
                          const places *depth) {
    const int is_dense =
        depth->count == 1 || (depth->step == 1 && depth->first_run >= depth->count);
    const int64_t stride = scratch_stride(depth->count);
    if (!is_dense) gather_rows(spare, stride, from, rows, depth);
    for (int64_t row = 0; row < rows->count; row++)
        pointers[row] =
            is_dense ? from + rows->offsets[row] + depth->offsets[0] : spare + row * stride;
}

TF_INLINE real sum_of_reals(reals lanes) {
    return __builtin_choose_expr(TF_IS_FLOAT, sum_of_lanes((floats)lanes),
                                 REAL_LANES == 2 ? lanes[0] + lanes[1]
                                                 : (lanes[0] + lanes[REAL_LANES / 2]) +
                                                       (lanes[1] + lanes[REAL_LANES - 1]));
}

/* Hands out scratch. From a null start, it only measures. */
typedef struct carver {
    uintptr_t next;
} carver;

TF_INLINE void *carve(carver *from, int64_t count, size_t size) {
    void *part = (void *)from->next;
    from->next += (uintptr_t)(parts(count * (int64_t)size, 64) * 64);
    return part;
}

#endif
