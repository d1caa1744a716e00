/* Depthwise convolution: `rows` output pixels of `columns` channels, TF_PANEL at the least. */
#include "blocks.h"

#define BLOCK_PIXELS 56

typedef struct job {
    const tf_launch *launch;
    const tf_matmul *matmul;
    int64_t blocks;
} job;

static void convolve_scalars(const tf_tile *tile, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < tile->depth; at++) {
            float sum = tile->initial[at];
            for (int64_t tap = 0; tap < tile->taps; tap++)
                sum += tile->rows[tap * tile->tap_stride + row][at] *
                       tile->weights[tap * tile->depth + at];
            if (tile->residual) sum += tile->residual[row * tile->out_stride + at];
            tile->out[row * tile->out_stride + at] = tf_clamped_scalar(sum, tile->low, tile->high);
        }
}

static void run_block(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *matmul = job->matmul;
    const tf_microkernels *microkernels = job->launch->microkernels;
    int64_t first = cut(matmul->rows, job->blocks, task);
    int64_t count = cut(matmul->rows, job->blocks, task + 1) - first;
    const float **rows = thread_scratch(job->launch, thread);
    tf_point_at_rows(matmul, matmul->input, first, count, rows);

    tf_tile tile = {
        .taps = tap_count(matmul),
        .tap_stride = count,
        .depth = matmul->columns,
        .weights = matmul->weights,
        .last_lanes = UINT16_MAX,
        .initial = matmul->bias ? matmul->bias : matmul->zeros,
        .out_stride = matmul->columns,
        .low = matmul->low,
        .high = matmul->high,
    };
    for (int64_t done = 0, height; done < count; done += height) {
        int64_t corner = (first + done) * matmul->columns;
        height = least(microkernels->depthwise_rows, count - done);
        tile.rows = rows + done;
        tile.residual = matmul->residual ? matmul->residual + corner : NULL;
        tile.out = matmul->out + corner;
        tf_forget_flushes();
        microkernels->depthwise[height - 1](&tile);
        if (tf_has_flushed()) convolve_scalars(&tile, height);
    }
    if (matmul->finish)
        matmul->finish(job->launch, matmul->out + first * matmul->columns, matmul->columns, first,
                       first + count, 0, matmul->columns);
}

void tf_run_depthwise(const tf_launch *launch, const tf_matmul *matmul) {
    double cost = (double)matmul->rows * (double)(matmul->columns * tap_count(matmul)) / 8;
    int64_t wanted = least(useful_tasks(launch, cost), parts(matmul->rows, 8));
    job job = {launch, matmul, parts(matmul->rows, BLOCK_PIXELS)};
    if (job.blocks < wanted) job.blocks = wanted;
    tf_parallel(wanted > 1 ? launch->pool : NULL, run_block, &job, job.blocks);
}
