/* Quantizes a matmul's input. Each row has a range of its own, unless a convolution's taps mix
 * several rows in one sum: then each image has one. */
#include "int8.h"
#include "matmul.h"

#define ROWS_AT_ONCE 64

typedef struct job {
    const tf_int8_kernels *kernels;
    tf_matmul source; /* it has one tap, and a row for each record */
    float *records;
    int64_t record_words, image_rows, tasks;
    int has_padding; /* each image's records follow one of zeros, which holds their range */
    int is_measuring;
} job;

/* `row` counts through all groups. */
static tf_record *record_at(const job *job, int64_t row) {
    if (job->has_padding) row += row / job->image_rows + 1;
    return (tf_record *)(job->records + row * job->record_words);
}

static tf_record *padding_of(const job *job, int64_t image) {
    return (tf_record *)(job->records + image * (job->image_rows + 1) * job->record_words);
}

static void visit_row(const job *job, int64_t row, const float *elements) {
    const tf_int8_kernels *kernels = job->kernels;
    const int64_t depth = job->source.depth;
    tf_record *record = record_at(job, row);
    if (job->is_measuring)
        record->range = kernels->widen_range(TF_ONLY_ZERO, elements, depth);
    else if (job->has_padding)
        kernels->quantize(record, padding_of(job, row / job->image_rows)->range, elements, depth);
    else
        kernels->quantize(record, kernels->widen_range(TF_ONLY_ZERO, elements, depth), elements,
                          depth);
}

static void visit_rows(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_matmul *source = &job->source;
    const int64_t total = source->groups * source->rows, end = cut(total, job->tasks, task + 1);
    const float *rows[ROWS_AT_ONCE];
    (void)thread;
    for (int64_t first = cut(total, job->tasks, task), count; first < end; first += count) {
        int64_t group = first / source->rows, row = first % source->rows;
        count = least(least(ROWS_AT_ONCE, end - first), source->rows - row);
        tf_point_at_rows(source, source->input + group * source->input_group_stride, row, count,
                         rows);
        for (int64_t at = 0; at < count; at++) visit_row(job, first + at, rows[at]);
    }
}

static void quantize_images(const tf_launch *launch, job *job, int64_t images) {
    job->is_measuring = 1;
    tf_parallel(launch->pool, visit_rows, job, job->tasks);
    for (int64_t image = 0; image < images; image++) {
        tf_range all = TF_ONLY_ZERO;
        const float *record = (const float *)padding_of(job, image);
        for (int64_t row = 0; row < job->image_rows; row++) {
            tf_range own = ((const tf_record *)(record += job->record_words))->range;
            if (own.highest > all.highest) all.highest = own.highest;
            if (own.lowest > all.lowest) all.lowest = own.lowest;
        }
        padding_of(job, image)->range = all;
    }
    job->is_measuring = 0;
    tf_parallel(launch->pool, visit_rows, job, job->tasks);
    for (int64_t image = 0; image < images; image++) {
        tf_record *padding = padding_of(job, image);
        job->kernels->quantize(padding, padding->range, NULL, job->source.depth);
    }
}

/* The window that reads each pixel of an image once. */
static tf_window every_pixel(const tf_window *like, int64_t height, int64_t width) {
    tf_window window = *like;
    window.height = window.out_height = height;
    window.width = window.out_width = width;
    window.kernel_height = window.kernel_width = window.stride_down = window.stride_across = 1;
    window.pad_top = window.pad_left = 0;
    return window;
}

void tf_run_int8_matmul(const tf_launch *launch, const tf_matmul *matmul, float *records) {
    if (!matmul->groups || !matmul->rows || !matmul->columns) return;
    job job = {launch->quantized, *matmul, records, .has_padding = tap_count(matmul) > 1};
    tf_matmul words = *matmul;
    words.depth = parts(matmul->depth, 8) * 2;
    words.row_stride = job.record_words = TF_HEADER_WORDS + words.depth;
    words.input = records + job.has_padding * job.record_words;
    words.input_group_stride = matmul->rows * job.record_words;
    words.zeros = NULL;

    const tf_window *given = matmul->window;
    tf_window pixels, window;
    int64_t images = 0;
    if (given) {
        images = matmul->rows / (given->out_height * given->out_width);
        window = job.has_padding ? *given : every_pixel(given, given->out_height, given->out_width);
        pixels = job.has_padding ? every_pixel(given, given->height, given->width) : *given;
        job.image_rows = window.height * window.width;
        job.source.rows = images * job.image_rows;
        job.source.window = &pixels;
        window.pixel_stride = job.record_words;
        window.line_stride = window.width * job.record_words;
        window.image_stride = (job.image_rows + job.has_padding) * job.record_words;
        words.input_group_stride = images * window.image_stride;
        words.window = &window;
    }
    int64_t rows = matmul->groups * job.source.rows;
    job.tasks = least(rows, useful_tasks(launch, (double)rows * (double)matmul->depth));
    if (job.has_padding)
        quantize_images(launch, &job, matmul->groups * images);
    else
        tf_parallel(launch->pool, visit_rows, &job, job.tasks);
    tf_multiply(launch, &job.kernels->tiles, &words);
}
