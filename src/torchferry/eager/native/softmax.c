/* Softmax and its logarithm, along the middle axis of [outer][length][inner]. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

/* Where the axis is not the last, this many neighbouring lines go together. */
#define LINES 64
enum { PLAIN, LOGARITHM, SAFE /* a line that is all -infinity gives zeros */ };

typedef struct job {
    real *out;
    const real *in;   /* going backward, the result */
    const real *grad; /* null going forward */
    int64_t length, inner, kind;
} job;

/* A NaN may be missed, but then spreads through the sum. */
TF_INLINE real largest(const real *row, int64_t count) {
    real lanes[2 * REAL_LANES], found = -TF_INFINITY;
    int64_t at = 0;
    for (int lane = 0; lane < 2 * REAL_LANES; lane++) lanes[lane] = found;
    for (; at + 2 * REAL_LANES <= count; at += 2 * REAL_LANES)
        for (int lane = 0; lane < 2 * REAL_LANES; lane++)
            lanes[lane] = real_max(lanes[lane], row[at + lane]);
    for (int lane = 0; at && lane < 2 * REAL_LANES; lane++) found = real_max(found, lanes[lane]);
    for (; at < count; at++) found = real_max(found, row[at]);
    return found;
}

TF_INLINE real shift_for(real maximum, int64_t kind) {
    return kind == SAFE && maximum == -TF_INFINITY ? 0 : maximum;
}

/* What to subtract from a logarithm, or to multiply a power by. */
TF_INLINE real normalizer(double total, int64_t kind) {
    return kind == LOGARITHM ? real_log((real)total) : total == 0 ? 0 : (real)(1 / total);
}

static void forward_rows(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t row = first; row < end; row++) {
        const real *restrict in = all.in + row * all.length;
        real *restrict out = all.out + row * all.length;
        const real shift = shift_for(largest(in, all.length), all.kind);
        double total = 0;
        ADD_UP(all.length, total, (out[at] = real_exp(in[at] - shift)));
        const real by = normalizer(total, all.kind);
        if (all.kind == LOGARITHM)
            for (int64_t at = 0; at < all.length; at++) out[at] = in[at] - shift - by;
        else
            for (int64_t at = 0; at < all.length; at++) out[at] *= by;
    }
}

static void backward_rows(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t row = first; row < end; row++) {
        const real *in = all.in + row * all.length, *grad = all.grad + row * all.length;
        real *restrict out = all.out + row * all.length;
        double total = 0;
        if (all.kind == LOGARITHM) {
            ADD_UP(all.length, total, grad[at]);
            for (int64_t at = 0; at < all.length; at++)
                out[at] = grad[at] - real_exp(in[at]) * (real)total;
        } else {
            ADD_UP(all.length, total, grad[at] * in[at]);
            for (int64_t at = 0; at < all.length; at++) out[at] = in[at] * (grad[at] - (real)total);
        }
    }
}

/* `at` runs over the elements of `count` neighbouring lines. */
#define FOR_ELEMENTS                                                                               \
    for (int64_t step = 0; step < all.length; step++)                                              \
    INDEPENDENT for (int64_t line = 0, at = start + step * all.inner; line < count; line++, at++)

TF_INLINE void forward_lines(job all, int64_t start, int64_t count) {
    real shifts[LINES], by[LINES];
    double totals[LINES] = {0};
    for (int64_t line = 0; line < count; line++) shifts[line] = -TF_INFINITY;
    FOR_ELEMENTS shifts[line] = real_max(shifts[line], all.in[at]);
    for (int64_t line = 0; line < count; line++) shifts[line] = shift_for(shifts[line], all.kind);
    FOR_ELEMENTS totals[line] += all.out[at] = real_exp(all.in[at] - shifts[line]);
    for (int64_t line = 0; line < count; line++) by[line] = normalizer(totals[line], all.kind);
    if (all.kind == LOGARITHM) {
        FOR_ELEMENTS all.out[at] = all.in[at] - shifts[line] - by[line];
    } else {
        FOR_ELEMENTS all.out[at] *= by[line];
    }
}

TF_INLINE void backward_lines(job all, int64_t start, int64_t count) {
    double totals[LINES] = {0};
    if (all.kind == LOGARITHM) {
        FOR_ELEMENTS totals[line] += all.grad[at];
        FOR_ELEMENTS all.out[at] = all.grad[at] - real_exp(all.in[at]) * (real)totals[line];
    } else {
        FOR_ELEMENTS totals[line] += all.grad[at] * all.in[at];
        FOR_ELEMENTS all.out[at] = all.in[at] * (all.grad[at] - (real)totals[line]);
    }
}

static void run_lines(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t groups = parts(all.inner, LINES);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t line = unit % groups * LINES, count = least(LINES, all.inner - line);
        const int64_t start = unit / groups * all.length * all.inner + line;
        if (all.grad)
            backward_lines(all, start, count);
        else
            forward_lines(all, start, count);
    }
}

/* With a gradient, `in` is the result, and `out` gets the input's gradient. */
TF_ENTRY void softmax(tf_launch *launch, real *out, const real *in, const real *grad, int64_t outer,
                      int64_t length, int64_t inner, int64_t kind) {
    const job all = {out, in, grad, length, inner, kind};
    if (inner == 1)
        tf_share(launch, grad ? backward_rows : forward_rows, &all, outer, 4 * length);
    else
        tf_share(launch, run_lines, &all, outer * parts(inner, LINES),
                 4 * length * least(inner, LINES));
}
