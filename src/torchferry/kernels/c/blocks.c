#include "blocks.h"

/* A slice of a panel this deep stays in a near cache while every row passes over it. */
#define SLICE_DEPTH 768

void tf_point_at_rows(const tf_matmul *matmul, const float *input, int64_t first, int64_t count,
                      const float **rows) {
    const tf_window *window = matmul->window;
    if (!window) {
        for (int64_t row = 0; row < count; row++)
            rows[row] = input + (first + row) * matmul->row_stride;
        return;
    }
    const int64_t step = window->stride_across, pixel_stride = window->pixel_stride;
    for (int64_t done = 0, run; done < count; done += run) {
        int64_t line = (first + done) / window->out_width, x = (first + done) % window->out_width;
        const float *image = input + line / window->out_height * window->image_stride;
        const float *zeros = matmul->zeros ? matmul->zeros : image - pixel_stride;
        int64_t top = line % window->out_height * window->stride_down - window->pad_top;
        run = least(count - done, window->out_width - x);
        const float **to = rows + done;
        for (int64_t down = 0; down < window->kernel_height; down++) {
            int64_t y = top + down * window->dilation_down;
            uint64_t width = y >= 0 && y < window->height ? (uint64_t)window->width : 0;
            const float *pixels = width ? image + y * window->line_stride : image;
            for (int64_t across = 0; across < window->kernel_width; across++, to += count) {
                int64_t left = x * step + across * window->dilation_across - window->pad_left;
                for (int64_t at = 0; at < run; at++, left += step)
                    to[at] = (uint64_t)left < width ? pixels + left * pixel_stride : zeros;
            }
        }
    }
}

static void copy_tile(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        int64_t at = 0;
        for (; at + 4 <= columns; at += 4) __builtin_memcpy(to + at, from + at, 4 * sizeof(float));
        for (; at < columns; at++) to[at] = from[at];
    }
}

static void move_down(tf_tile *tile, int64_t rows) {
    tile->rows += rows;
    if (tile->initial) tile->initial += rows * tile->initial_stride;
    tile->out += rows * tile->out_stride;
    if (tile->residual) tile->residual += rows * tile->out_stride;
}

/* One float tile of one panel, summed in a microkernel's order. `out` has rows of a panel. */
static void multiply_scalars(const tf_tile *tile, int64_t rows, int64_t columns, float *out) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++) {
            const float *weight = tile->weights + column;
            float sum = 0;
            for (int64_t tap = 0; tap < tile->taps; tap++) {
                const float *input = tile->rows[tap * tile->tap_stride + row] + tile->row_offset;
                for (int64_t at = 0; at < tile->depth; at++, weight += TF_PANEL)
                    sum += input[at] * *weight;
            }
            if (tile->initial) sum += tile->initial[row * tile->initial_stride + column];
            if (tile->residual) sum += tile->residual[row * tile->out_stride + column];
            out[row * TF_PANEL + column] = tf_clamped_scalar(sum, tile->low, tile->high);
        }
}

/* Microkernels write whole or half panels, so other widths go through a tile on the stack. */
static void run_narrow(tf_tile_kernel kernel, tf_tile tile, int64_t rows, int64_t columns,
                       int is_watched) {
    float out[TF_MOST_TILE_ROWS * TF_PANEL] = {0}, residual[TF_MOST_TILE_ROWS * TF_PANEL] = {0};
    tf_tile wide = tile;
    wide.count = 1;
    wide.out = out;
    if (tile.initial) wide.initial = out;
    wide.initial_stride = wide.out_stride = TF_PANEL;
    if (tile.residual) wide.residual = residual;
    for (int64_t index = 0; index < tile.count; index++) {
        if (index) move_down(&tile, rows);
        if (tile.initial)
            copy_tile(out, TF_PANEL, tile.initial, tile.initial_stride, rows, columns);
        if (tile.residual)
            copy_tile(residual, TF_PANEL, tile.residual, tile.out_stride, rows, columns);
        wide.rows = tile.rows;
        tf_forget_flushes();
        kernel(&wide);
        if (is_watched && tf_has_flushed()) multiply_scalars(&tile, rows, columns, out);
        copy_tile(tile.out, tile.out_stride, out, TF_PANEL, rows, columns);
    }
}

static void run_alike(const tf_tiles *tiles, tf_tile *tile, int64_t count, int64_t rows,
                      int64_t columns) {
    int is_half = columns <= TF_PANEL / 2 && tiles->kernels[0][0];
    tf_tile_kernel kernel = tiles->kernels[is_half ? 0 : parts(columns, TF_PANEL)][rows - 1];
    tile->count = count;
    /* A tile that may have to run again cannot write over its own operands. */
    const int is_watched = TF_FLUSHES && !tiles->header_words;
    const int needs_copy =
        is_watched && (tile->initial == tile->out || tile->residual == tile->out);
    if (!needs_copy && (tiles->has_masks || columns == (is_half ? TF_PANEL / 2 : TF_PANEL))) {
        tf_forget_flushes();
        kernel(tile);
        if (!is_watched || !tf_has_flushed()) return;
    }
    run_narrow(kernel, *tile, rows, columns, is_watched);
}

void tf_run_tiles(const tf_tiles *tiles, tf_tile *tile, const tf_heights *heights,
                  int64_t columns) {
    const int64_t tall = heights->tall_count, height = heights->short_height;
    if (tall) {
        run_alike(tiles, tile, tall, height + 1, columns);
        move_down(tile, tall * (height + 1));
        tile->upcoming += (uintptr_t)(tall * tile->taps * tile->depth * tile->upcoming_step);
    }
    run_alike(tiles, tile, heights->count - tall, height, columns);
}

/* Tiles of nearly equal width, since a narrow one would be bound by its loads. */
static int64_t tile_width(const tf_tiles *tiles, int64_t columns_left) {
    const int64_t widest = tiles->panels;
    if (widest == 1 || columns_left > 3 * widest * TF_PANEL)
        return least(columns_left, widest * TF_PANEL);
    const int64_t panels = parts(columns_left, TF_PANEL);
    return least(columns_left, parts(panels, parts(panels, widest)) * TF_PANEL);
}

/* Adds the products that `tile` spans, from `first_tap` on, to every tile of the block. */
static void multiply_slice(const tf_tiles *tiles, const tf_block *block, tf_tile *tile,
                           int64_t first_tap) {
    const int64_t start = first_tap * block->depth + tile->row_offset;
    const int64_t total = block->taps * block->depth, span = tile->taps * tile->depth;
    const int is_first = start == 0, is_last = start + span == total;
    const int64_t stride = total + tiles->header_words;
    const float *const *rows = block->rows + first_tap * block->row_count;
    tile->panel_stride = stride * TF_PANEL;
    tile->initial_stride = is_first ? 0 : block->out_stride;
    tile->is_out_cached = block->is_out_cached || !is_first;
    tile->low = is_last ? block->low : -__builtin_inff();
    tile->high = is_last ? block->high : __builtin_inff();
    const tf_heights heights = tf_heights_of(tiles, block->row_count);
    /* The tiles of one column share the fetching of the next column's weights. */
    tile->upcoming_step = parts(TF_PANEL * sizeof(float), most(heights.count, 4));

    for (int64_t column = 0, width; column < block->columns; column += width) {
        width = tile_width(tiles, block->columns - column);
        int64_t after = parts(column + width, TF_PANEL) * TF_PANEL;
        int64_t next = after < block->columns ? after * stride + start * TF_PANEL
                       : is_last              ? after * stride
                                              : (start + span) * TF_PANEL;
        tile->upcoming = (uintptr_t)block->weights + sizeof(float) * (uintptr_t)next;
        tile->weights = block->weights + column * stride + start * TF_PANEL;
        tile->last_lanes = UINT16_MAX >> (after - column - width);
        tile->rows = rows;
        tile->out = block->out + column;
        tile->initial = !is_first ? tile->out : block->bias ? block->bias + column : NULL;
        /* With the first slice, since the output may lie where the residual does. */
        tile->residual = is_first && block->residual ? block->residual + column : NULL;
        tf_run_tiles(tiles, tile, &heights, width);
    }
}

/* Each slice is summed apart, so a result's last bits depend on whether it is sliced. */
void tf_multiply_block(const tf_tiles *tiles, const tf_block *block) {
    tf_tile tile = {.tap_stride = block->row_count, .out_stride = block->out_stride};
    /* With one tile of rows nothing is read twice, and whole panels stream best. */
    int is_sliced =
        (block->row_count > tiles->rows || block->has_varying_rows) && !tiles->header_words;
    int64_t limit = is_sliced ? SLICE_DEPTH : INT32_MAX;
    int64_t slices_per_tap = block->depth > limit ? parts(block->depth, limit) : 1;
    int64_t slice_depth = parts(parts(block->depth, slices_per_tap), 4) * 4;
    int64_t taps_per_slice = slices_per_tap > 1 || !block->depth ? 1 : limit / block->depth;
    for (int64_t tap = 0; tap < block->taps; tap += taps_per_slice) {
        tile.taps = least(taps_per_slice, block->taps - tap);
        tile.row_offset = 0;
        do { /* once even for a depth of zero, which leaves the bias */
            tile.depth = least(slice_depth, block->depth - tile.row_offset);
            multiply_slice(tiles, block, &tile, tap);
            tile.row_offset += tile.depth;
        } while (tile.row_offset < block->depth);
    }
}
