#include "boxes.h"

static double rounded(double x, int is_double) {
    return is_double ? x : (float)x;
}

static double area(double width, double height, int is_double) {
    return rounded(rounded(width, is_double) * rounded(height, is_double), is_double);
}

static double shared_length(const double *a, const double *b) {
    const double length = (b[2] < a[2] ? b[2] : a[2]) - (b[0] > a[0] ? b[0] : a[0]);
    return length > 0 ? length : 0;
}

static double overlap(const double *a, const double *b, int is_double) {
    const double shared = area(shared_length(a, b), shared_length(a + 1, b + 1), is_double);
    const double both =
        area(a[2] - a[0], a[3] - a[1], is_double) + area(b[2] - b[0], b[3] - b[1], is_double);
    return rounded(shared / rounded(rounded(both, is_double) - shared, is_double), is_double);
}

/* As in a stable descending sort: NaN first, and equals by position. */
static int ranks_before(const double *scores, int64_t a, int64_t b) {
    const int a_is_nan = scores[a] != scores[a], b_is_nan = scores[b] != scores[b];
    if (a_is_nan != b_is_nan) return a_is_nan;
    return scores[a] > scores[b] || (!(scores[a] < scores[b]) && a < b);
}

/* Each survivor is compared with every waiting box anyway, so finding the best needs no sort. */
void tf_suppress_boxes(const double *boxes, const double *scores, const int64_t *classes,
                       int64_t *order, int64_t *found, int64_t count, int64_t limit,
                       double threshold, int is_double) {
    for (int64_t i = 0; i < count; i++) order[i] = i;
    int64_t kept = 0;
    while (kept < count && kept < limit) {
        int64_t place = kept;
        for (int64_t i = kept + 1; i < count; i++)
            if (ranks_before(scores, order[i], order[place])) place = i;
        const int64_t best = order[place];
        order[place] = order[kept];
        order[kept++] = best;

        int64_t end = kept;
        for (int64_t i = kept; i < count; i++) {
            const int64_t other = order[i];
            const int is_covered =
                classes[other] == classes[best] &&
                overlap(boxes + 4 * best, boxes + 4 * other, is_double) > threshold;
            if (!is_covered) order[end++] = other;
        }
        count = end;
    }
    *found = kept;
}

/* A region's bins along one axis of the image. */
typedef struct {
    double start, step;
    int64_t samples, extent;
    int is_double;
} bins;

typedef struct {
    int64_t pixels[2];
    double shares[2];
} neighbours;

static bins bins_of(double start, double length, int64_t count, int64_t samples, int64_t extent,
                    int is_double) {
    const double step = rounded(length / (double)count, is_double);
    if (samples < 1) samples = (int64_t)step + ((double)(int64_t)step < step);
    return (bins){start, step, samples, extent, is_double};
}

/* Returns 0 for a sample that lies too far outside the image to count. */
static int locate(const bins *axis, int64_t bin, int64_t sample, neighbours *found) {
    const int wide = axis->is_double;
    const double edge = rounded(axis->start + rounded((double)bin * axis->step, wide), wide);
    const double within = rounded(((double)sample + 0.5) * axis->step, wide);
    double place = rounded(edge + rounded(within / (double)axis->samples, wide), wide);
    if (!(place >= -1 && place <= (double)axis->extent)) return 0;
    const int64_t last = axis->extent - 1;
    place = place<0 ? 0 : place>(double) last ? (double)last : place;
    const int64_t before = (int64_t)place;
    const double share = place - (double)before;
    *found = (neighbours){{before, before + (before < last)}, {1 - share, share}};
    return 1;
}

static void add_pixel(double *totals, const void *images, int64_t offset, int64_t channels,
                      double weight, int is_double) {
    if (is_double) {
        for (int64_t c = 0; c < channels; c++)
            totals[c] += ((const double *)images)[offset + c] * weight;
    } else {
        for (int64_t c = 0; c < channels; c++)
            totals[c] += ((const float *)images)[offset + c] * weight;
    }
}

void tf_align_region(const void *images, const double *region, double *out, int64_t height,
                     int64_t width, int64_t channels, int64_t rows, int64_t columns,
                     int64_t samples, int is_double) {
    const bins across = bins_of(region[1], region[3], columns, samples, width, is_double);
    const bins down = bins_of(region[2], region[4], rows, samples, height, is_double);
    const double count = (double)across.samples * (double)down.samples;
    const int64_t top = (int64_t)region[0] * height;
    for (int64_t bin = 0; bin < rows * columns; bin++, out += channels) {
        for (int64_t c = 0; c < channels; c++) out[c] = 0;
        neighbours y, x;
        for (int64_t i = 0; i < down.samples; i++) {
            if (!locate(&down, bin / columns, i, &y)) continue;
            for (int64_t j = 0; j < across.samples; j++) {
                if (!locate(&across, bin % columns, j, &x)) continue;
                for (int corner = 0; corner < 4; corner++) {
                    const int64_t pixel =
                        (top + y.pixels[corner / 2]) * width + x.pixels[corner % 2];
                    const double weight = y.shares[corner / 2] * x.shares[corner % 2] / count;
                    add_pixel(out, images, pixel * channels, channels, weight, is_double);
                }
            }
        }
    }
}
