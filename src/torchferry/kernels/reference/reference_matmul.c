/* Matmul and convolution, one row of the result at a time. */
#include "reference.h"

int64_t tf_taps(const tf_matmul *matmul) {
    return matmul->window ? matmul->window->kernel_height * matmul->window->kernel_width : 1;
}

const float *tf_tap_input(const tf_matmul *matmul, int64_t group, int64_t row, int64_t tap) {
    const float *input = matmul->input + group * matmul->input_group_stride;
    const tf_window *w = matmul->window;
    if (!w) return input + row * matmul->row_stride;
    int64_t line = row / w->out_width, image = line / w->out_height;
    int64_t y = line % w->out_height * w->stride_down + tap / w->kernel_width * w->dilation_down;
    int64_t x = row % w->out_width * w->stride_across + tap % w->kernel_width * w->dilation_across;
    y -= w->pad_top;
    x -= w->pad_left;
    if (y < 0 || y >= w->height || x < 0 || x >= w->width) return NULL;
    return input + image * w->image_stride + y * w->line_stride + x * w->pixel_stride;
}

static void compute_row(const void *argument, int64_t task, int thread) {
    const tf_plain_matmul *job = argument;
    const tf_matmul *p = job->matmul;
    const int64_t group = task / p->rows, row = task % p->rows;
    const int64_t out_row = p->window ? row : task, left = p->window ? group * p->columns : 0;
    const int64_t stride = p->window ? p->groups * p->columns : p->columns;
    const int64_t first = out_row * stride + left;
    (void)thread;
    for (int64_t column = 0; column < p->columns; column += TF_PANEL) {
        double sums[TF_PANEL] = {0};
        job->add_sums(job, group, row, column, sums);
        for (int64_t at = column; at < tf_min(column + TF_PANEL, p->columns); at++) {
            double sum = sums[at - column];
            if (p->bias) sum += p->bias[left + at];
            if (p->residual) sum += p->residual[first + at];
            p->out[first + at] = sum < p->low ? p->low : sum > p->high ? p->high : (float)sum;
        }
    }
    if (p->finish)
        p->finish(job->launch, p->out + first, stride, out_row, out_row + 1, left,
                  left + p->columns);
}

void tf_run_plain_matmul(const tf_plain_matmul *job) {
    tf_parallel(job->launch->pool, compute_row, job, job->matmul->groups * job->matmul->rows);
}

static void dense_sums(const tf_plain_matmul *job, int64_t group, int64_t row, int64_t column,
                       double *sums) {
    const tf_matmul *p = job->matmul;
    const float *weights = p->weights + group * p->weights_group_stride +
                           tf_packed_at(tf_taps(p) * p->depth, 0, column);
    for (int64_t tap = 0; tap < tf_taps(p); tap++) {
        const float *input = tf_tap_input(p, group, row, tap);
        for (int64_t at = 0; at < p->depth; at++, weights += TF_PANEL) {
            const double element = input ? input[at] : 0;
            for (int lane = 0; lane < TF_PANEL; lane++) sums[lane] += element * weights[lane];
        }
    }
}

static void depthwise_sums(const tf_plain_matmul *job, int64_t group, int64_t row, int64_t column,
                           double *sums) {
    const tf_matmul *p = job->matmul;
    for (int64_t tap = 0; tap < tf_taps(p); tap++) {
        const float *input = tf_tap_input(p, group, row, tap);
        for (int64_t at = column; at < tf_min(column + TF_PANEL, p->columns); at++)
            sums[at - column] +=
                (double)(input ? input[at] : 0) * p->weights[tap * p->columns + at];
    }
}

void tf_run_matmul(const tf_launch *launch, const tf_matmul *matmul) {
    tf_run_plain_matmul(&(tf_plain_matmul){launch, matmul, dense_sums, NULL});
}

void tf_run_depthwise(const tf_launch *launch, const tf_matmul *matmul) {
    tf_run_plain_matmul(&(tf_plain_matmul){launch, matmul, depthwise_sums, NULL});
}
