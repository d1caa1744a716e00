#include "sliding.h"
#include "blocks.h"

#define ROWS_AT_ONCE 114

/* Line y of an image lies at first + y % count * line_stride. */
typedef struct lines {
    const float *first;
    int64_t count, line_stride, pixel_stride;
} lines;

typedef struct job {
    const tf_launch *launch;
    tf_chain chain;
    int64_t pieces, tasks; /* a piece is part of a line, or in a chain a stripe of lines */
} job;

static int64_t reach_of(const tf_window *window, int64_t count) {
    return (count + TF_MOST_SLIDE_WIDTH) * window->stride_across + window->kernel_width;
}

static lines input_lines(const tf_matmul *matmul, int64_t image) {
    const tf_window *window = matmul->window;
    return (lines){matmul->input + image * window->image_stride, window->height,
                   window->line_stride, window->pixel_stride};
}

static void slide_scalars(const tf_slide *line, int64_t kernel_width, int64_t stride) {
    for (int64_t x = 0; x < line->count; x++)
        for (int64_t at = 0; at < line->channels; at++) {
            const float *weight = line->weights + at;
            float sum = line->bias[at];
            for (int64_t down = 0; down < line->kernel_height; down++)
                for (int64_t tap = 0; tap < kernel_width; tap++, weight += line->channels)
                    sum += line->pixels[down * line->reach + x * stride + tap][at] * *weight;
            if (line->residual) sum += line->residual[x * line->out_stride + at];
            line->out[x * line->out_stride + at] = tf_clamped_scalar(sum, line->low, line->high);
        }
}

/* Computes `count` outputs of one line, from output `row` on. */
static void slide(const job *job, const lines *input, const float **table, int64_t row,
                  int64_t count, float *out, int64_t out_stride) {
    const tf_matmul *matmul = job->chain.depthwise;
    const tf_window *window = matmul->window;
    const int64_t top = row / window->out_width % window->out_height * window->stride_down;
    const int64_t left = row % window->out_width * window->stride_across - window->pad_left;
    const int64_t reach = reach_of(window, count), pixel_stride = input->pixel_stride;
    const float *const zeros = matmul->zeros;
    for (int64_t down = 0; down < window->kernel_height; down++) {
        const int64_t y = top + down * window->dilation_down - window->pad_top;
        const int64_t end = y >= 0 && y < window->height ? least(reach, window->width - left) : 0;
        const float **to = table + down * reach;
        int64_t at = 0;
        for (; at < least(-left, end); at++) to[at] = zeros;
        if (at < end) {
            const float *line = input->first + y % input->count * input->line_stride;
            for (; at < end; at++) to[at] = line + (left + at) * pixel_stride;
        }
        for (; at < reach; at++) to[at] = zeros;
    }
    const tf_slide outputs = {
        .pixels = table,
        .kernel_height = window->kernel_height,
        .reach = reach,
        .count = count,
        .channels = matmul->columns,
        .weights = matmul->weights,
        .bias = matmul->bias ? matmul->bias : zeros,
        .residual = matmul->residual ? matmul->residual + row * matmul->columns : NULL,
        .out = out,
        .out_stride = out_stride,
        .low = matmul->low,
        .high = matmul->high,
    };
    tf_forget_flushes();
    job->chain.slide(&outputs);
    if (tf_has_flushed()) slide_scalars(&outputs, window->kernel_width, window->stride_across);
    if (matmul->finish)
        matmul->finish(job->launch, out, out_stride, row, row + count, 0, matmul->columns);
}

static void run_pieces(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *matmul = job->chain.depthwise;
    const int64_t width = matmul->window->out_width, total = matmul->rows / width * job->pieces;
    for (int64_t piece = cut(total, job->tasks, task), end = cut(total, job->tasks, task + 1);
         piece < end; piece++) {
        int64_t line = piece / job->pieces, x = piece % job->pieces * TF_SLIDING_PIXELS;
        const lines input = input_lines(matmul, line / matmul->window->out_height);
        int64_t row = line * width + x;
        slide(job, &input, thread_scratch(job->launch, thread), row,
              least(TF_SLIDING_PIXELS, width - x), matmul->out + row * matmul->columns,
              matmul->columns);
    }
}

void tf_run_sliding(const tf_launch *launch, const tf_matmul *matmul, tf_slide_kernel slide) {
    if (!matmul->rows) return;
    const int64_t width = matmul->window->out_width;
    double cost = (double)matmul->rows * (double)(matmul->columns * tap_count(matmul)) / 8;
    job job = {launch, {.depthwise = matmul, .slide = slide}, parts(width, TF_SLIDING_PIXELS), 0};
    job.tasks = least(useful_tasks(launch, cost), matmul->rows / width * job.pieces);
    tf_parallel(launch->pool, run_pieces, &job, job.tasks);
}

/* Rows `first` to `end` of a convolution. Given `input`, those are its rows, `stride` apart. */
static void multiply(const job *job, const tf_matmul *matmul, const float **rows, int64_t first,
                     int64_t end, const float *input, int64_t stride, float *out,
                     int64_t out_stride) {
    for (int64_t row = first, count; row < end; row += count, out += count * out_stride) {
        count = parts(end - row, parts(end - row, ROWS_AT_ONCE));
        if (input)
            for (int64_t at = 0; at < count; at++) rows[at] = input + (row - first + at) * stride;
        else
            tf_point_at_rows(matmul, matmul->input, row, count, rows);
        tf_block block = {
            .rows = rows,
            .row_count = count,
            .taps = tap_count(matmul),
            .depth = matmul->depth,
            .columns = matmul->columns,
            .weights = matmul->weights,
            .bias = matmul->bias,
            .residual = matmul->residual ? matmul->residual + row * out_stride : NULL,
            .out = out,
            .out_stride = out_stride,
            .low = matmul->low,
            .high = matmul->high,
            .is_out_cached = !input,
            .has_varying_rows = 1,
        };
        tf_multiply_block(&job->launch->microkernels->matmul, &block);
        if (matmul->finish)
            matmul->finish(job->launch, out, out_stride, row, row + count, 0, matmul->columns);
    }
}

/* What a thread's ring of expanded lines holds. The next stripe down needs some of them again. */
typedef struct progress {
    int64_t next_task, end_line;
} progress;

static void run_stripe(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *expand = job->chain.expand, *project = job->chain.project;
    const tf_matmul *depthwise = job->chain.depthwise;
    const tf_window *window = depthwise->window;
    const int64_t image = task / job->pieces, width = window->out_width;
    const int64_t span = (window->kernel_height - 1) * window->dilation_down + 1;
    /* An odd number of cache lines, so that one channel's pixels fall in different sets. */
    const int64_t stride = (parts(depthwise->columns, TF_PANEL) | 1) * TF_PANEL;

    progress *held = thread_scratch(job->launch, thread);
    const float **table = (const float **)((float *)held + TF_PANEL);
    int64_t pointers = most(window->kernel_height * reach_of(window, TF_SLIDING_PIXELS),
                            ROWS_AT_ONCE * (expand ? tap_count(expand) : 1));
    float *ring =
        (float *)table +
        parts(pointers * (int64_t)sizeof *table / (int64_t)sizeof(float), TF_PANEL) * TF_PANEL;
    lines input = {ring, (job->chain.stripe_lines - 1) * window->stride_down + span,
                   window->width * stride, stride};
    float *stripe = expand ? ring + input.count * input.line_stride : ring;
    if (!expand) input = input_lines(depthwise, image);

    const int64_t piece = task % job->pieces, y = cut(window->out_height, job->pieces, piece);
    const int64_t count = cut(window->out_height, job->pieces, piece + 1) - y;
    const int64_t top = y * window->stride_down - window->pad_top;
    const int64_t bottom = least(top + (count - 1) * window->stride_down + span, window->height);
    int64_t line = most(top, piece && held->next_task == task ? held->end_line : 0);
    for (int64_t run; expand && line < bottom; line += run) {
        int64_t slot = line % input.count, row = (image * window->height + line) * window->width;
        run = least(bottom - line, input.count - slot);
        multiply(job, expand, table, row, row + run * window->width, NULL, 0,
                 ring + slot * input.line_stride, stride);
    }
    *held = (progress){task + 1, line};

    const int64_t row = (image * window->out_height + y) * width;
    const int64_t out_stride = project ? stride : depthwise->columns;
    float *out = project ? stripe : depthwise->out + row * out_stride;
    for (int64_t done = 0, run; done < count * width; done += run) {
        run = least(TF_SLIDING_PIXELS, width - done % width);
        slide(job, &input, table, row + done, run, out + done * out_stride, out_stride);
    }
    if (project)
        multiply(job, project, table, row, row + count * width, stripe, stride,
                 project->out + row * project->columns, project->columns);
}

void tf_run_chain(const tf_launch *launch, const tf_chain *chain) {
    const tf_window *window = chain->depthwise->window;
    if (!chain->depthwise->rows) return;
    const int64_t images = chain->depthwise->rows / (window->out_height * window->out_width);
    const int64_t stripes = parts(window->out_height, chain->stripe_lines);
    const int64_t even = parts(stripes, launch->threads) * launch->threads;
    job job = {launch, *chain, least(even, window->out_height), 0};
    for (int thread = 0; thread < launch->threads; thread++)
        ((progress *)thread_scratch(launch, thread))->next_task = -1;
    tf_parallel(launch->pool, run_stripe, &job, images * job.pieces);
}
