/* Matmul and convolution. A convolution is a matmul whose rows are pointers into the image. */
#include "matmul.h"

/* Weights up to this size stay in the second-level cache from one block of rows to the next. */
#define RESIDENT_WEIGHT_BYTES (160 * 1024)
#define ROWS_WITH_RESIDENT_WEIGHTS 48
#define BLOCK_COLUMNS 192

typedef struct job {
    const tf_launch *launch;
    const tf_tiles *tiles;
    const tf_matmul *product;
    int64_t row_blocks, column_blocks;
    int64_t strip; /* the columns of the widest tile */
} job;

static void run_block(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *product = job->product;
    int64_t column_block = task % job->column_blocks;
    int64_t row_block = task / job->column_blocks % job->row_blocks;
    int64_t group = task / job->column_blocks / job->row_blocks;

    int64_t strips = parts(product->columns, job->strip);
    int64_t column = cut(strips, job->column_blocks, column_block) * job->strip;
    int64_t end_column = cut(strips, job->column_blocks, column_block + 1) * job->strip;
    int64_t row = cut(product->rows, job->row_blocks, row_block);
    int64_t row_count = cut(product->rows, job->row_blocks, row_block + 1) - row;
    const float **rows = thread_scratch(job->launch, thread);
    tf_point_at_rows(product, product->input + group * product->input_group_stride, row, row_count,
                     rows);

    int64_t out_row = product->window ? row : group * product->rows + row;
    int64_t out_column = product->window ? group * product->columns + column : column;
    int64_t out_stride = product->window ? product->groups * product->columns : product->columns;
    int64_t corner = out_row * out_stride + out_column, taps = tap_count(product);
    tf_block block = {
        .rows = rows,
        .row_count = row_count,
        .taps = taps,
        .depth = product->depth,
        .columns = least(end_column, product->columns) - column,
        .weights = product->weights + group * product->weights_group_stride +
                   column * (taps * product->depth + job->tiles->header_words),
        .bias = product->bias ? product->bias + out_column : NULL,
        .residual = product->residual ? product->residual + corner : NULL,
        .out = product->out + corner,
        .out_stride = out_stride,
        .low = product->low,
        .high = product->high,
    };
    tf_multiply_block(job->tiles, &block);
    if (product->finish)
        product->finish(job->launch, block.out, out_stride, out_row, out_row + row_count,
                        out_column, out_column + block.columns);
}

void tf_multiply(const tf_launch *launch, const tf_tiles *tiles, const tf_matmul *product) {
    if (!product->groups || !product->rows || !product->columns) return;
    int64_t weight_count = tap_count(product) * product->depth * product->columns;
    int64_t strip = tiles->panels * TF_PANEL, strips = parts(product->columns, strip);
    int is_resident = weight_count * (int64_t)sizeof(float) <= RESIDENT_WEIGHT_BYTES;
    job job = {
        .launch = launch,
        .tiles = tiles,
        .product = product,
        .row_blocks =
            parts(product->rows, is_resident ? ROWS_WITH_RESIDENT_WEIGHTS : TF_BLOCK_ROWS),
        .column_blocks = is_resident ? 1 : parts(product->columns, BLOCK_COLUMNS),
        .strip = strip,
    };
    double cost = (double)weight_count * (double)(product->groups * (product->rows + 8)) / 16;
    int64_t wanted = parts(useful_tasks(launch, cost), product->groups);
    if (job.row_blocks * job.column_blocks < wanted)
        job.column_blocks = least(strips, parts(wanted, job.row_blocks));
    /* Few tasks end together only if the threads get equally many. */
    int64_t tasks = product->groups * job.row_blocks * job.column_blocks;
    if (tasks > 1 && tasks < 8 * launch->threads && tasks % launch->threads)
        job.column_blocks =
            least(strips, parts(job.column_blocks, launch->threads) * launch->threads);
    tf_parallel(launch->pool, run_block, &job,
                product->groups * job.row_blocks * job.column_blocks);
}

void tf_run_matmul(const tf_launch *launch, const tf_matmul *product) {
    tf_multiply(launch, &launch->microkernels->product, product);
}
