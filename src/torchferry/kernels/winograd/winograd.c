/* A task is a block of tiles by a strip of columns. Each thread spreads a block's input for itself,
 * and keeps it for its next task. */
#include "winograd.h"
#include "blocks.h"

#define DEPTH TF_WINOGRAD_DEPTH
#define COLUMNS TF_WINOGRAD_COLUMNS
/* Points lie a line further apart than they must, so that they fall in different cache sets. */
#define WEIGHTS_STRIDE (DEPTH * COLUMNS + TF_PANEL)
/* Spreading one weight takes as long as this many multiplications. */
#define SPREADING_COST 320

typedef struct job {
    const tf_launch *launch;
    const tf_matmul *matmul;
    const tf_transforms *transforms;
    int64_t tiles_down, tiles_across, tiles, blocks, strips;
    int *has_flushed;
} job;

typedef struct block {
    int64_t first, count, input_stride, sums_stride;
    float *weights, *sums, *input;
} block;

typedef struct corner {
    int64_t image, y, x;
} corner;

static void note_flushes(const job *job) {
    if (tf_has_flushed()) __atomic_store_n(job->has_flushed, 1, __ATOMIC_RELAXED);
}

static corner corner_of(const job *job, int64_t tile) {
    int64_t line = tile / job->tiles_across;
    return (corner){line / job->tiles_down, line % job->tiles_down * 4,
                    tile % job->tiles_across * 4};
}

static void spread_input(const job *job, const block *block) {
    const tf_matmul *matmul = job->matmul;
    const tf_window *window = matmul->window;
    for (int64_t tile = 0; tile < block->count; tile++) {
        const corner corner = corner_of(job, block->first + tile);
        const float *image = matmul->input + corner.image * window->image_stride;
        const float *pixels[TF_POINTS];
        for (int point = 0; point < TF_POINTS; point++) {
            int64_t y = corner.y + point / 6 - window->pad_top;
            int64_t x = corner.x + point % 6 - window->pad_left;
            int is_inside = y >= 0 && y < window->height && x >= 0 && x < window->width;
            pixels[point] = is_inside ? image + y * window->line_stride + x * window->pixel_stride
                                      : matmul->zeros;
        }
        float *points = block->input + tile * DEPTH;
        for (int64_t at = 0; at < matmul->depth; at += DEPTH)
            job->transforms->spread_input(pixels, at, least(DEPTH, matmul->depth - at),
                                          points + at / DEPTH * TF_POINTS * block->input_stride,
                                          block->input_stride);
    }
}

/* Each point fetches its share of a slice's weights, which lie in one run per panel and tap. */
static void fetch_share(const float *slice, int64_t tap_stride, int point) {
    enum { RUNS = COLUMNS / TF_PANEL * 9, SHARE = DEPTH * RUNS / TF_POINTS * TF_PANEL };
    uintptr_t start = (uintptr_t)(point % RUNS * tap_stride + point / RUNS * SHARE);
    for (uintptr_t at = start; at < start + SHARE; at += TF_PANEL)
        __builtin_prefetch((const void *)((uintptr_t)slice + at * sizeof(float)), 0, 2);
}

static void multiply(const job *job, const block *block, int64_t column, int64_t columns) {
    const tf_matmul *matmul = job->matmul;
    const tf_tiles *tiles = &job->launch->microkernels->matmul;
    const tf_heights heights = tf_heights_of(tiles, block->count);
    const int64_t tap_stride = matmul->depth * TF_PANEL, width = tiles->panels * TF_PANEL;
    const float *strip = matmul->weights + column * 9 * matmul->depth, *rows[TF_BLOCK_ROWS];
    for (int64_t row = 0; row < block->count; row++) rows[row] = block->input + row * DEPTH;
    tf_tile tile = {
        .taps = 1,
        .panel_stride = DEPTH * TF_PANEL,
        .last_lanes = UINT16_MAX,
        .is_out_cached = 1,
        .out_stride = COLUMNS,
        .low = -__builtin_inff(),
        .high = __builtin_inff(),
    };
    for (int64_t at = 0; at < matmul->depth; at += DEPTH) {
        tile.depth = least(DEPTH, matmul->depth - at);
        tile.initial_stride = at ? COLUMNS : 0;
        for (int64_t panel = 0; panel < columns / TF_PANEL; panel++)
            job->transforms->spread_weights(
                strip + panel * 9 * tap_stride + at * TF_PANEL, tap_stride, tile.depth * TF_PANEL,
                block->weights + panel * tile.panel_stride, WEIGHTS_STRIDE);
        note_flushes(job);
        const float *upcoming = at + DEPTH < matmul->depth ? strip + (at + DEPTH) * TF_PANEL
                                                           : strip + columns * 9 * matmul->depth;
        for (int point = 0; point < TF_POINTS; point++, tile.row_offset += block->input_stride) {
            fetch_share(upcoming, tap_stride, point);
            for (int64_t done = 0; done < columns; done += width) {
                tile.rows = rows;
                tile.weights = block->weights + point * WEIGHTS_STRIDE + done * DEPTH;
                tile.upcoming = (uintptr_t)tile.weights;
                tile.out = block->sums + point * block->sums_stride + done;
                tile.initial = at ? tile.out : NULL;
                tf_run_tiles(tiles, &tile, &heights, least(width, columns - done));
            }
        }
    }
}

/* The patch by the direct method. `row` is the number of its first pixel. */
static void convolve(const job *job, const tf_patch *patch, int64_t row, int64_t column) {
    const tf_matmul *matmul = job->matmul;
    const float *rows[9 * 4];
    for (int64_t y = 0; y < patch->height; y++, row += matmul->window->out_width) {
        tf_point_at_rows(matmul, matmul->input, row, patch->width, rows);
        const tf_block line = {
            .rows = rows,
            .row_count = patch->width,
            .taps = 9,
            .depth = matmul->depth,
            .columns = patch->columns,
            .weights = matmul->weights + column * 9 * matmul->depth,
            .bias = patch->bias,
            .residual = patch->residual ? patch->residual + y * patch->line_stride : NULL,
            .out = patch->out + y * patch->line_stride,
            .out_stride = patch->pixel_stride,
            .low = patch->low,
            .high = patch->high,
            .is_out_cached = 1,
            .has_varying_rows = 1,
        };
        tf_multiply_block(&job->launch->microkernels->matmul, &line);
    }
}

static void gather(const job *job, const block *block, int64_t column, int64_t columns) {
    const tf_matmul *matmul = job->matmul;
    const tf_window *window = matmul->window;
    tf_patch patch = {
        .bias = matmul->bias ? matmul->bias + column : NULL,
        .columns = columns,
        .line_stride = window->out_width * matmul->columns,
        .pixel_stride = matmul->columns,
        .low = matmul->low,
        .high = matmul->high,
    };
    for (int64_t tile = 0; tile < block->count; tile++) {
        const corner corner = corner_of(job, block->first + tile);
        int64_t row = (corner.image * window->out_height + corner.y) * window->out_width + corner.x;
        int64_t place = row * matmul->columns + column;
        patch.out = matmul->out + place;
        patch.residual = matmul->residual ? matmul->residual + place : NULL;
        patch.height = least(4, window->out_height - corner.y);
        patch.width = least(4, window->out_width - corner.x);
        tf_forget_flushes();
        const int is_sound =
            job->transforms->gather(block->sums + tile * COLUMNS, block->sums_stride, &patch);
        note_flushes(job);
        if (!is_sound) convolve(job, &patch, row, column);
        for (int64_t y = 0; matmul->finish && y < patch.height; y++, row += window->out_width)
            matmul->finish(job->launch, patch.out + y * patch.line_stride, matmul->columns, row,
                           row + patch.width, column, column + columns);
    }
}

static void run_task(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const int64_t number = task / job->strips, column = task % job->strips * COLUMNS;
    const int64_t columns = least(COLUMNS, job->matmul->columns - column);
    int64_t *held = thread_scratch(job->launch, thread);
    block block = {.first = cut(job->tiles, job->blocks, number)};
    block.count = cut(job->tiles, job->blocks, number + 1) - block.first;
    block.input_stride = block.count * DEPTH + TF_PANEL;
    block.sums_stride = block.count * COLUMNS + TF_PANEL;
    block.weights = (float *)held + TF_PANEL;
    block.sums = block.weights + TF_POINTS * WEIGHTS_STRIDE;
    block.input = block.sums + TF_POINTS * block.sums_stride;
    tf_forget_flushes();
    if (*held != number) spread_input(job, &block);
    *held = number;
    multiply(job, &block, column, columns);
    gather(job, &block, column, columns);
}

void tf_run_winograd(const tf_launch *launch, const tf_matmul *matmul,
                     const tf_transforms *transforms, int64_t block_tiles) {
    if (!matmul->rows) return;
    const tf_window *window = matmul->window;
    int has_flushed = 0;
    job job = {
        .launch = launch,
        .matmul = matmul,
        .transforms = transforms,
        .tiles_down = parts(window->out_height, 4),
        .tiles_across = parts(window->out_width, 4),
        .strips = parts(matmul->columns, COLUMNS),
        .has_flushed = &has_flushed,
    };
    int64_t images = matmul->rows / (window->out_height * window->out_width);
    job.tiles = images * job.tiles_down * job.tiles_across;
    job.blocks = parts(job.tiles, block_tiles);
    if (job.tiles * TF_POINTS + job.blocks * SPREADING_COST >= matmul->rows * 9) {
        tf_run_matmul(launch, matmul);
        return;
    }
    for (int thread = 0; thread < launch->threads; thread++)
        *(int64_t *)thread_scratch(launch, thread) = -1;
    tf_parallel(launch->pool, run_task, &job, job.blocks * job.strips);
    if (TF_FLUSHES && has_flushed) tf_run_matmul(launch, matmul);
}
