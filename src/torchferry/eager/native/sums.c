/* Sums along the middle axis of [outer][length][inner]. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

#define COLUMNS 256
/* Columns add this many terms in `real`, and those sums in double. */
#define COLUMN_RUN 16

typedef struct job {
    real *out;
    const real *in;
    int64_t length, inner;
} job;

static void sum_rows(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t row = first; row < end; row++) {
        const real *in = all.in + row * all.length;
        double total = 0;
        ADD_UP(all.length, total, in[at]);
        all.out[row] = (real)total;
    }
}

static void sum_columns(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t unit = first, groups = parts(all.inner, COLUMNS); unit < end; unit++) {
        const int64_t outer = unit / groups, column = unit % groups * COLUMNS;
        const int64_t count = least(COLUMNS, all.inner - column);
        const real *in = all.in + outer * all.length * all.inner + column;
        double totals[COLUMNS];
        real run[COLUMNS];
        for (int64_t at = 0; at < count; at++) totals[at] = run[at] = 0;
        for (int64_t left = all.length; left--; in += all.inner) {
            for (int64_t at = 0; at < count; at++) run[at] += in[at];
            if (left % COLUMN_RUN) continue;
            for (int64_t at = 0; at < count; at++) totals[at] += run[at], run[at] = 0;
        }
        real *out = all.out + outer * all.inner + column;
        for (int64_t at = 0; at < count; at++) out[at] = (real)totals[at];
    }
}

TF_ENTRY void sum(tf_launch *launch, real *out, const real *in, int64_t outer, int64_t length,
                  int64_t inner) {
    const job all = {out, in, length, inner};
    if (inner == 1)
        tf_share(launch, sum_rows, &all, outer, length);
    else
        tf_share(launch, sum_columns, &all, outer * parts(inner, COLUMNS),
                 length * least(inner, COLUMNS));
}
