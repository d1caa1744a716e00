/* Runs a matmul as a few large calls to sgemm. The weights stay in the CPU kernels' panels, and
 * are unpacked a block at a time, as a convolution's rows are unfolded. */
#include "accelerate_limits.h"
#include "offloaded_matmul.h"

#ifndef __APPLE__
const tf_backend tf_the_backend = {
    .name = "accelerate",
    .absence = "Accelerate is only on iOS and macOS",
};
#else

/* The classic interface, which has 32-bit sizes and is public since iOS 4. */
enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111 };
void cblas_sgemm(int order, int a_transposed, int b_transposed, int rows, int columns, int depth,
                 float alpha, const float *a, int a_stride, const float *b, int b_stride,
                 float beta, float *c, int c_stride);

enum { BLOCK_ROWS = 512, BLOCK_COLUMNS = 512, BLOCK_DEPTH = 1024, TASK_ROWS = 32 };

typedef struct blocks {
    float weights[BLOCK_DEPTH * BLOCK_COLUMNS], rows[BLOCK_ROWS * BLOCK_DEPTH];
} blocks;

typedef struct span {
    int64_t first, count;
} span;

typedef struct job {
    const tf_launch *launch;
    const tf_matmul *matmul;
    blocks *blocks;
    int64_t group;
    span rows, columns, depth;
} job;

/* Moves on to the next of the nearly equal parts of `total`. Returns 0 after the last. */
static int advance(span *span, int64_t total, int64_t limit, int64_t unit) {
    span->first += span->count;
    const int64_t left = total - span->first;
    span->count = left ? least(left, parts(parts(left, parts(left, limit)), unit) * unit) : 0;
    return left != 0;
}

static int64_t whole_depth(const tf_matmul *matmul) {
    return tap_count(matmul) * matmul->depth;
}

static int64_t weights_stride(const job *job) {
    return parts(job->columns.count, TF_PANEL) * TF_PANEL;
}

static void unpack_weights(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *matmul = job->matmul;
    const int64_t stride = weights_stride(job), first = task * TASK_ROWS;
    const int64_t end = least(first + TASK_ROWS, job->depth.count);
    (void)thread;
    for (int64_t column = 0; column < stride; column += TF_PANEL) {
        const float *panel = matmul->weights + job->group * matmul->weights_group_stride +
                             (job->columns.first + column) * whole_depth(matmul) +
                             job->depth.first * TF_PANEL;
        for (int64_t at = first; at < end; at++)
            __builtin_memcpy(job->blocks->weights + at * stride + column, panel + at * TF_PANEL,
                             TF_PANEL * sizeof(float));
    }
}

static const float *group_input(const job *job) {
    return job->matmul->input + job->group * job->matmul->input_group_stride;
}

static void unfold_rows(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const int64_t first = task * TASK_ROWS, count = least(TASK_ROWS, job->rows.count - first);
    const int64_t depth = job->matmul->depth;
    const float **taps = thread_scratch(job->launch, thread);
    tf_point_at_rows(job->matmul, group_input(job), job->rows.first + first, count, taps);
    for (int64_t done = 0, run; done < job->depth.count; done += run) {
        const int64_t tap = (job->depth.first + done) / depth;
        const int64_t start = (job->depth.first + done) % depth;
        run = least(depth - start, job->depth.count - done);
        for (int64_t row = 0; row < count; row++)
            memcpy(job->blocks->rows + (first + row) * job->depth.count + done,
                   taps[tap * count + row] + start, (size_t)run * sizeof(float));
    }
}

/* The stride at which sgemm can read the input where it lies, or 0. */
static int64_t input_stride(const tf_matmul *matmul) {
    const tf_window *window = matmul->window;
    const int64_t stride = window ? window->pixel_stride : matmul->row_stride;
    if (stride < matmul->depth || stride > INT32_MAX) return 0;
    if (!window) return stride;
    const int is_pointwise = tap_count(matmul) == 1 && !window->pad_top && !window->pad_left &&
                             window->stride_down == 1 && window->stride_across == 1 &&
                             window->out_height == window->height &&
                             window->out_width == window->width;
    const int is_even = window->line_stride == window->width * stride &&
                        window->image_stride == window->height * window->line_stride;
    return is_pointwise && is_even ? stride : 0;
}

static void multiply_block(job *job) {
    const tf_matmul *matmul = job->matmul;
    const int64_t stride = input_stride(matmul), out_stride = tf_out_columns(matmul);
    const int adds = job->depth.first || matmul->residual == matmul->out;
    float *out = matmul->out + job->columns.first +
                 job->group * (matmul->window ? matmul->columns : matmul->rows * out_stride);
    tf_pool *pool = job->launch->pool;
    tf_parallel(pool, unpack_weights, job, parts(job->depth.count, TASK_ROWS));
    for (job->rows = (span){0, 0};
         advance(&job->rows, matmul->rows, stride ? INT32_MAX : BLOCK_ROWS, 1);) {
        const float *rows = job->blocks->rows;
        if (stride)
            rows = group_input(job) + job->rows.first * stride + job->depth.first;
        else
            tf_parallel(pool, unfold_rows, job, parts(job->rows.count, TASK_ROWS));
        cblas_sgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, (int)job->rows.count,
                    (int)job->columns.count, (int)job->depth.count, 1, rows,
                    (int)(stride ? stride : job->depth.count), job->blocks->weights,
                    (int)weights_stride(job), adds ? 1 : 0, out + job->rows.first * out_stride,
                    (int)out_stride);
    }
}

static int32_t take(const tf_offered_matmul *offered, tf_error *error) {
    const tf_matmul *matmul = offered->matmul;
    const int64_t depth = whole_depth(matmul);
    (void)error;
    if (matmul->rows < TF_SGEMM_LEAST_ROWS || least(matmul->columns, depth) < TF_SGEMM_LEAST_SIDE ||
        matmul->rows * matmul->columns < parts(TF_SGEMM_LEAST_MULTIPLICATIONS, depth) ||
        tf_out_columns(matmul) > INT32_MAX)
        return 0;
    job job = {
        .launch = offered->launch, .matmul = matmul, .blocks = offered->session->backend_state};
    for (; job.group < matmul->groups; job.group++)
        for (job.columns = (span){0, 0};
             advance(&job.columns, matmul->columns, BLOCK_COLUMNS, TF_PANEL);)
            for (job.depth = (span){0, 0}; advance(&job.depth, depth, BLOCK_DEPTH, TF_PANEL);)
                multiply_block(&job);
    tf_complete_matmul(offered->launch, matmul,
                       matmul->residual == matmul->out ? NULL : matmul->residual);
    return 1;
}

static int32_t run(const tf_offer *offer, tf_error *error) {
    return tf_offer_matmul(offer, take, error);
}

/* With three different strides, and over a NaN, since an output starts as whatever was there. */
static int passes_self_test(void) {
    const float a[] = {1, 2, 0, 0, 3, 4, 0, 0}, b[] = {5, 6, 7, 0, 0, 8, 9, 10, 0, 0};
    const float expected[] = {42, 48, 54, 94, 108, 122};
    float c[6] = {__builtin_nanf(""), 1};
    for (int beta = 0; beta <= 1; beta++)
        cblas_sgemm(ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, 2, 3, 2, 1, a, 4, b, 5, (float)beta,
                    c, 3);
    for (int at = 0; at < 6; at++)
        if (c[at] != expected[at]) return 0;
    return 1;
}

static int32_t open_accelerate(tf_session *session, const char *library, tf_error *error) {
    if (library && *library)
        return tf_fail(error, TF_BAD_ARGUMENT, "library: Accelerate is always the system's");
    if (!passes_self_test())
        return tf_fail(error, TF_NO_BACKEND, "cblas_sgemm gave a wrong answer in the self-test");
    session->backend_state = tf_os_allocate(sizeof(blocks));
    if (session->backend_state) return TF_OK;
    return tf_fail(error, TF_NO_RESOURCES, "the system refused memory for Accelerate");
}

static void close_accelerate(tf_session *session) {
    tf_os_release(session->backend_state, sizeof(blocks));
}

const tf_backend tf_the_backend = {
    .name = "accelerate",
    .open = open_accelerate,
    .close = close_accelerate,
    .run = run,
};
#endif
