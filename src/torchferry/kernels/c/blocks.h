/* What the drivers share: dividing work, and multiplying one cache block. */
#ifndef TF_BLOCKS_H
#define TF_BLOCKS_H

#include "flushing.h"
#include "kernels.h"

/* Enough tasks per thread that a slow core does not hold up the rest. */
#define TF_TASKS_PER_THREAD 4
/* Below about this many simple operations, waking a second thread costs more than it saves. */
#define TF_LEAST_TASK_COST 16384

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}
static inline int64_t parts(int64_t total, int64_t part) {
    return (total + part - 1) / part;
}
/* Where part `index` starts when `total` is cut into `count` nearly equal parts. */
static inline int64_t cut(int64_t total, int64_t count, int64_t index) {
    return total / count * index + least(total % count, index);
}

/* How many tasks are worth making of work that costs this much. */
static inline int64_t useful_tasks(const tf_launch *launch, double cost) {
    int64_t limit = launch->threads > 1 ? (int64_t)launch->threads * TF_TASKS_PER_THREAD : 1;
    double affordable = cost / TF_LEAST_TASK_COST + 1;
    return affordable < (double)limit ? (int64_t)affordable : limit;
}

static inline void *thread_scratch(const tf_launch *launch, int thread) {
    return launch->scratch + (size_t)thread * launch->scratch_bytes;
}

static inline int64_t tap_count(const tf_matmul *matmul) {
    return matmul->window ? matmul->window->kernel_height * matmul->window->kernel_width : 1;
}

typedef struct tf_block {
    const float *const *rows; /* [taps][row_count] */
    int64_t row_count, taps, depth, columns;
    const float *weights;         /* the block's first panel */
    const float *bias, *residual; /* may be null */
    float *out;
    int64_t out_stride;
    float low, high;
    int is_out_cached;
    int has_varying_rows; /* their count depends on the threads, so the result must not on it */
} tf_block;

/* Rows as tiles of nearly equal height, since one of a row or two would stall on its sums. */
typedef struct tf_heights {
    int64_t count, short_height, tall_count;
} tf_heights;

static inline tf_heights tf_heights_of(const tf_tiles *tiles, int64_t rows) {
    int64_t count = parts(rows, tiles->rows);
    return (tf_heights){count, rows / count, rows % count};
}

/* Runs one column of tiles, and leaves `tile` somewhere within it. */
void tf_run_tiles(const tf_tiles *tiles, tf_tile *tile, const tf_heights *heights, int64_t columns);
void tf_multiply_block(const tf_tiles *tiles, const tf_block *block);
/* Fills rows[taps][count] with where each output row, from `first` on, reads its input. */
void tf_point_at_rows(const tf_matmul *matmul, const float *input, int64_t first, int64_t count,
                      const float **rows);

#endif
