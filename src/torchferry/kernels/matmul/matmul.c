/* Matmul and convolution. A convolution is a matmul whose rows are pointers into the image. */
#include "matmul.h"

/* Weights up to this size stay in the second-level cache from one block of rows to the next. */
#define RESIDENT_WEIGHT_BYTES (160 * 1024)
#define ROWS_WITH_RESIDENT_WEIGHTS 48
#define BLOCK_COLUMNS 192

typedef struct job {
    const tf_launch *launch;
    const tf_tiles *tiles;
    const tf_matmul *matmul;
    int64_t row_blocks, column_blocks;
    int64_t strip; /* the columns of the widest tile */
} job;

static void run_block(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *matmul = job->matmul;
    int64_t column_block = task % job->column_blocks;
    int64_t row_block = task / job->column_blocks % job->row_blocks;
    int64_t group = task / job->column_blocks / job->row_blocks;

    int64_t strips = parts(matmul->columns, job->strip);
    int64_t column = cut(strips, job->column_blocks, column_block) * job->strip;
    int64_t end_column = cut(strips, job->column_blocks, column_block + 1) * job->strip;
    int64_t row = cut(matmul->rows, job->row_blocks, row_block);
    int64_t row_count = cut(matmul->rows, job->row_blocks, row_block + 1) - row;
    const float **rows = thread_scratch(job->launch, thread);
    tf_point_at_rows(matmul, matmul->input + group * matmul->input_group_stride, row, row_count,
                     rows);

    int64_t out_row = matmul->window ? row : group * matmul->rows + row;
    int64_t out_column = matmul->window ? group * matmul->columns + column : column;
    int64_t out_stride = matmul->window ? matmul->groups * matmul->columns : matmul->columns;
    int64_t corner = out_row * out_stride + out_column, taps = tap_count(matmul);
    tf_block block = {
        .rows = rows,
        .row_count = row_count,
        .taps = taps,
        .depth = matmul->depth,
        .columns = least(end_column, matmul->columns) - column,
        .weights = matmul->weights + group * matmul->weights_group_stride +
                   column * (taps * matmul->depth + job->tiles->header_words),
        .bias = matmul->bias ? matmul->bias + out_column : NULL,
        .residual = matmul->residual ? matmul->residual + corner : NULL,
        .out = matmul->out + corner,
        .out_stride = out_stride,
        .low = matmul->low,
        .high = matmul->high,
    };
    tf_multiply_block(job->tiles, &block);
    if (matmul->finish)
        matmul->finish(job->launch, block.out, out_stride, out_row, out_row + row_count, out_column,
                       out_column + block.columns);
}

void tf_multiply(const tf_launch *launch, const tf_tiles *tiles, const tf_matmul *matmul) {
    if (!matmul->groups || !matmul->rows || !matmul->columns) return;
    int64_t weight_count = tap_count(matmul) * matmul->depth * matmul->columns;
    int64_t strip = tiles->panels * TF_PANEL, strips = parts(matmul->columns, strip);
    int is_resident = weight_count * (int64_t)sizeof(float) <= RESIDENT_WEIGHT_BYTES;
    job job = {
        .launch = launch,
        .tiles = tiles,
        .matmul = matmul,
        .row_blocks = parts(matmul->rows, is_resident ? ROWS_WITH_RESIDENT_WEIGHTS : TF_BLOCK_ROWS),
        .column_blocks = is_resident ? 1 : parts(matmul->columns, BLOCK_COLUMNS),
        .strip = strip,
    };
    double cost = (double)weight_count * (double)(matmul->groups * (matmul->rows + 8)) / 16;
    int64_t wanted = parts(useful_tasks(launch, cost), matmul->groups);
    if (job.row_blocks * job.column_blocks < wanted)
        job.column_blocks = least(strips, parts(wanted, job.row_blocks));
    /* Few tasks end together only if the threads get equally many. */
    int64_t tasks = matmul->groups * job.row_blocks * job.column_blocks;
    if (tasks > 1 && tasks < 8 * launch->threads && tasks % launch->threads)
        job.column_blocks =
            least(strips, parts(job.column_blocks, launch->threads) * launch->threads);
    tf_parallel(launch->pool, run_block, &job, matmul->groups * job.row_blocks * job.column_blocks);
}

void tf_run_matmul(const tf_launch *launch, const tf_matmul *matmul) {
    tf_multiply(launch, &launch->microkernels->matmul, matmul);
}
