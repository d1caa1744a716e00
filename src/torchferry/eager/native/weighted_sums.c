/* A sparse matrix applied along the middle axis of an array of [outer, width, inner]. Row r has the
 * entries from offsets[r] to offsets[r + 1], each with a column and a weight. */
#include "entry.h"
#include "precision.h"

typedef struct {
    const real *input, *weights;
    const int64_t *offsets, *columns;
    real *output;
    int64_t width, rows, inner;
} sums;

static void sum_rows(const void *data, int64_t first, int64_t end, int thread) {
    const sums job = *(const sums *)data;
    (void)thread;
    const real *input = job.input + first / job.rows * job.width * job.inner;
    for (int64_t at = first, row = first % job.rows; at < end; at++) {
        const int64_t start = job.offsets[row], stop = job.offsets[row + 1];
        if (job.inner == 1) {
            real sum = 0;
            for (int64_t k = start; k < stop; k++) sum += job.weights[k] * input[job.columns[k]];
            job.output[at] = sum;
        } else {
            real *restrict output = job.output + at * job.inner;
            for (int64_t i = 0; i < job.inner; i++) output[i] = 0;
            for (int64_t k = start; k < stop; k++) {
                const real weight = job.weights[k], *line = input + job.columns[k] * job.inner;
                for (int64_t i = 0; i < job.inner; i++) output[i] += weight * line[i];
            }
        }
        if (++row == job.rows) {
            row = 0;
            input += job.width * job.inner;
        }
    }
}

TF_ENTRY void weighted_sums(tf_launch *launch, const real *input, const int64_t *offsets,
                            const int64_t *columns, const real *weights, real *output,
                            int64_t outer, int64_t width, int64_t rows, int64_t inner) {
    const sums job = {input, weights, offsets, columns, output, width, rows, inner};
    tf_share(launch, sum_rows, &job, outer * rows, (offsets[rows] / rows + 1) * inner);
}
