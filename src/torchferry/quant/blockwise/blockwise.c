/* Shares out blockwise matmuls. Rows are cut into bands of nearly equal height. A sum always runs
 * through its blocks in order, so a result depends on neither the threads nor the other rows. */
#include "blockwise.h"
#include "blocks.h"

/* A task's weights stay in cache from one band to the next, and its output until it is finished. */
#define TASK_PANELS 12
/* Of a lone row, at least: a stream is slow to start. */
#define LONE_TASK_PANELS (4 * TF_STREAMS)

typedef struct job {
    const tf_launch *launch;
    const tf_rows *rows;
    const tf_matmul *matmul;
    const float *scales;
    int bits;
    int64_t bands, pieces; /* each band is so many tasks */
    int64_t tiles, tile_panels;
} job;

static void quantize_rows(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_blockwise_kernels *kernels = job->launch->quantized;
    const tf_rows *rows = job->rows;
    const int64_t band = task / job->pieces, piece = task % job->pieces;
    const int64_t top = cut(rows->rows, job->bands, band);
    const int64_t height = cut(rows->rows, job->bands, band + 1) - top;
    const int64_t end = cut(height, job->pieces, piece + 1);
    tf_levels *out = (tf_levels *)rows->out + top * parts(rows->columns, TF_BLOCK_DEPTH);
    (void)thread;
    for (int64_t row = cut(height, job->pieces, piece); row < end; row++)
        kernels->quantize(out + row, height, rows->input + (top + row) * rows->row_stride,
                          rows->columns, job->bits);
}

void tf_run_quantize_blocks(const tf_launch *launch, const tf_rows *rows, int bits) {
    if (!rows->rows) return;
    job job = {
        .launch = launch, .rows = rows, .bits = bits, .bands = parts(rows->rows, TF_BAND_ROWS)};
    int64_t wanted = useful_tasks(launch, (double)rows->rows * (double)rows->columns);
    job.pieces = parts(least(wanted, rows->rows), job.bands);
    tf_parallel(launch->pool, quantize_rows, &job, job.bands * job.pieces);
}

/* Of rows `top` to `bottom`, and the columns of so many panels from `panel` on. */
static tf_band band_at(const job *job, int64_t top, int64_t bottom, int64_t panel, int64_t panels) {
    const tf_matmul *matmul = job->matmul;
    const int64_t blocks = parts(matmul->depth, TF_BLOCK_DEPTH), column = panel * TF_PANEL;
    const int64_t corner = top * matmul->columns + column;
    return (tf_band){
        .input = (const tf_levels *)matmul->input + top * blocks,
        .weights = (const uint8_t *)matmul->weights + panel * blocks * TF_BLOCK_BYTES(job->bits),
        .scales = job->scales + column,
        .bias = matmul->bias ? matmul->bias + column : NULL,
        .residual = matmul->residual ? matmul->residual + corner : NULL,
        .out = matmul->out + corner,
        .blocks = blocks,
        .rows = bottom - top,
        .columns = least(panels * TF_PANEL, matmul->columns - column),
        .out_stride = matmul->columns,
        .low = matmul->low,
        .high = matmul->high,
        .bits = job->bits,
    };
}

/* Each stream takes a run of neighbouring panels, so that it reads straight on. */
static void multiply_row(const job *job, int64_t first, int64_t count) {
    const tf_blockwise_kernels *kernels = job->launch->quantized;
    const int64_t streams = parts(count, parts(count, TF_STREAMS));
    const int64_t run = count / streams, longer = count % streams;
    for (int64_t step = 0; step * streams < count; step++) {
        tf_band bands[TF_STREAMS];
        const int64_t active = step < run ? streams : longer;
        for (int64_t at = 0; at < active; at++)
            bands[at] = band_at(job, 0, 1, first + at * run + least(at, longer) + step, 1);
        kernels->multiply_row(bands, active);
    }
}

static void multiply_piece(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_blockwise_kernels *kernels = job->launch->quantized;
    const tf_matmul *matmul = job->matmul;
    const int64_t piece = task / job->bands, stride = matmul->columns;
    const int64_t top = cut(matmul->rows, job->bands, task % job->bands);
    const int64_t bottom = cut(matmul->rows, job->bands, task % job->bands + 1);
    const int64_t first = cut(job->tiles, job->pieces, piece) * job->tile_panels;
    const int64_t end = cut(job->tiles, job->pieces, piece + 1) * job->tile_panels;
    (void)thread;
    if (matmul->rows == 1) {
        multiply_row(job, first, end - first);
    } else {
        for (int64_t panel = first; panel < end; panel += job->tile_panels) {
            const tf_band band = band_at(job, top, bottom, panel, job->tile_panels);
            kernels->multiply(&band);
        }
    }
    const int64_t left = first * TF_PANEL, right = least(end * TF_PANEL, stride);
    if (matmul->finish)
        matmul->finish(job->launch, matmul->out + top * stride + left, stride, top, bottom, left,
                       right);
}

void tf_run_blockwise_matmul(const tf_launch *launch, const tf_matmul *matmul, const float *scales,
                             int bits) {
    if (!matmul->rows) return;
    const tf_blockwise_kernels *kernels = launch->quantized;
    const int64_t panels = parts(matmul->columns, TF_PANEL);
    job job = {.launch = launch,
               .matmul = matmul,
               .scales = scales,
               .bits = bits,
               .bands = parts(matmul->rows, TF_BAND_ROWS)};
    job.tile_panels = matmul->rows > 1 ? kernels->panels : 1;
    job.tiles = parts(panels, job.tile_panels);
    /* One row costs as much as several, since it waits for memory. */
    double cost = (double)(matmul->depth * panels) * (double)(matmul->rows + 8);
    job.pieces = parts(useful_tasks(launch, cost), job.bands);
    if (matmul->rows > 1)
        job.pieces = most(job.pieces, parts(panels, TASK_PANELS));
    else
        job.pieces = least(job.pieces, most(panels / LONE_TASK_PANELS, launch->threads));
    if (job.pieces > 1) job.pieces = parts(job.pieces, launch->threads) * launch->threads;
    job.pieces = least(job.pieces, job.tiles);
    tf_parallel(launch->pool, multiply_piece, &job, job.bands * job.pieces);
}
