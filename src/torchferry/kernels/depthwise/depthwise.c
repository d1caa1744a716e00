/* Depthwise convolution: `rows` output pixels of `columns` channels, TF_PANEL at the least. */
#include "blocks.h"

#define BLOCK_PIXELS 56

typedef struct job {
    const tf_launch *launch;
    const tf_matmul *product;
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
    const tf_matmul *product = job->product;
    const tf_microkernels *microkernels = job->launch->microkernels;
    int64_t first = cut(product->rows, job->blocks, task);
    int64_t count = cut(product->rows, job->blocks, task + 1) - first;
    const float **rows = thread_scratch(job->launch, thread);
    tf_point_at_rows(product, product->input, first, count, rows);

    tf_tile tile = {
        .taps = tap_count(product),
        .tap_stride = count,
        .depth = product->columns,
        .weights = product->weights,
        .last_lanes = UINT16_MAX,
        .initial = product->bias ? product->bias : product->zeros,
        .out_stride = product->columns,
        .low = product->low,
        .high = product->high,
    };
    for (int64_t done = 0, height; done < count; done += height) {
        int64_t corner = (first + done) * product->columns;
        height = least(microkernels->depthwise_rows, count - done);
        tile.rows = rows + done;
        tile.residual = product->residual ? product->residual + corner : NULL;
        tile.out = product->out + corner;
        tf_forget_flushes();
        microkernels->depthwise[height - 1](&tile);
        if (tf_has_flushed()) convolve_scalars(&tile, height);
    }
    if (product->finish)
        product->finish(job->launch, product->out + first * product->columns, product->columns,
                        first, first + count, 0, product->columns);
}

void tf_run_depthwise(const tf_launch *launch, const tf_matmul *product) {
    double cost = (double)product->rows * (double)(product->columns * tap_count(product)) / 8;
    int64_t wanted = least(useful_tasks(launch, cost), parts(product->rows, 8));
    job job = {launch, product, parts(product->rows, BLOCK_PIXELS)};
    if (job.blocks < wanted) job.blocks = wanted;
    tf_parallel(wanted > 1 ? launch->pool : NULL, run_block, &job, job.blocks);
}
