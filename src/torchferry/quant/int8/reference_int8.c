/* Matmuls with int8 weights. int8/packing.py has their layout. The input is rounded as it is
 * read, to a range for each row, or for each image if a sum has several taps. */
#include "int8.h"
#include "reference.h"

typedef struct range {
    float lowest, highest; /* the second is NaN after a NaN */
} range;

static void widen(range *range, const float *row, int64_t count) {
    for (int64_t at = 0; row && at < count; at++) {
        if (row[at] < range->lowest) range->lowest = row[at];
        if (row[at] > range->highest || row[at] != row[at]) range->highest = row[at];
    }
}

static int64_t rows_of_a_range(const tf_matmul *p) {
    return tf_taps(p) > 1 ? p->window->out_height * p->window->out_width : 1;
}

static range range_of(const tf_matmul *p, int64_t group, int64_t unit) {
    range found = {0, 0};
    const tf_window *w = p->window;
    if (tf_taps(p) == 1) {
        widen(&found, tf_tap_input(p, group, unit, 0), p->depth);
        return found;
    }
    const float *image = p->input + group * p->input_group_stride + unit * w->image_stride;
    for (int64_t y = 0; y < w->height; y++)
        for (int64_t x = 0; x < w->width; x++)
            widen(&found, image + y * w->line_stride + x * w->pixel_stride, p->depth);
    return found;
}

/* A level less the zero point. As in the tuned kernels, a tie goes to the even level. */
static int centred_level(float number, float inverse, float zero) {
    const float level = number * inverse + (zero + 0x1.8p23f) - 0x1.8p23f;
    return (int)((level < 0 ? 0 : level > 255 ? 255 : level) - zero);
}

static void int8_sums(const tf_plain_matmul *job, int64_t group, int64_t row, int64_t column,
                      double *sums) {
    const tf_matmul *p = job->matmul;
    const range own = ((const range *)job->quantized)[(group * p->rows + row) / rows_of_a_range(p)];
    const float scale = own.highest / 255 - own.lowest / 255;
    const int64_t words = tf_rounded_up(p->depth, 8) / 4;
    const float *panel = p->weights + group * p->weights_group_stride +
                         tf_packed_at(TF_HEADER_WORDS + tf_taps(p) * words, 0, column);
    if (scale >= 0x1p-126f && scale < TF_INFINITY) {
        const float inverse = 1 / scale, zero = tf_nearest(-own.lowest * inverse);
        for (int64_t tap = 0; tap < tf_taps(p); tap++) {
            const float *input = tf_tap_input(p, group, row, tap);
            const int8_t *levels =
                (const int8_t *)(panel + (TF_HEADER_WORDS + tap * words) * TF_PANEL);
            for (int64_t at = 0; input && at < p->depth; at++) {
                const int level = centred_level(input[at], inverse, zero);
                for (int lane = 0; lane < TF_PANEL; lane++)
                    sums[lane] += level * levels[(at / 4 * TF_PANEL + lane) * 4 + at % 4];
            }
        }
    }
    for (int lane = 0; lane < TF_PANEL; lane++)
        sums[lane] *= (double)panel[lane] * (scale < TF_INFINITY ? scale : TF_NAN);
}

void tf_run_int8_matmul(const tf_launch *launch, const tf_matmul *matmul, float *records) {
    if (!matmul->rows) return;
    range *ranges = (range *)records;
    const int64_t units = matmul->rows / rows_of_a_range(matmul);
    for (int64_t at = 0; at < matmul->groups * units; at++)
        ranges[at] = range_of(matmul, at / units, at % units);
    tf_run_plain_matmul(&(tf_plain_matmul){launch, matmul, int8_sums, ranges});
}
