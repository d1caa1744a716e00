/* Elimination on batches of dense row-major matrices, in place. elimination.h describes each. */
#include "elimination.h"
#include "entry.h"

typedef struct factoring {
    double *matrices;
    int32_t *pivots, *infos;
    int64_t rows, columns;
    double noise;
} factoring;

static void cholesky_range(const void *argument, int64_t first, int64_t end, int thread) {
    const factoring *job = argument;
    (void)thread;
    for (int64_t at = first; at < end; at++) {
        double *matrix = job->matrices + at * job->rows * job->rows;
        tf_cholesky(matrix, matrix, job->infos + at, job->rows, job->noise);
    }
}

TF_ENTRY void cholesky(tf_launch *launch, double *matrices, int32_t *infos, int64_t count,
                       int64_t size, double noise) {
    const factoring job = {matrices, NULL, infos, size, size, noise};
    tf_share(launch, cholesky_range, &job, count, 1 + size * size * size);
}

static void lu_range(const void *argument, int64_t first, int64_t end, int thread) {
    const factoring *job = argument;
    (void)thread;
    for (int64_t at = first; at < end; at++) {
        double *matrix = job->matrices + at * job->rows * job->columns;
        tf_lu_factor(matrix, matrix, job->pivots + at * least(job->rows, job->columns),
                     job->infos + at, job->rows, job->columns, job->noise);
    }
}

TF_ENTRY void lu_factor(tf_launch *launch, double *matrices, int32_t *pivots, int32_t *infos,
                        int64_t count, int64_t rows, int64_t columns, double noise) {
    const factoring job = {matrices, pivots, infos, rows, columns, noise};
    tf_share(launch, lu_range, &job, count, 1 + rows * columns * least(rows, columns));
}

typedef struct substitution {
    const double *triangles;
    const int64_t *choices;
    double *targets;
    int64_t size, columns;
    int is_upper, has_unit_diagonal;
} substitution;

static void substitute_range(const void *argument, int64_t first, int64_t end, int thread) {
    const substitution *job = argument;
    (void)thread;
    for (int64_t at = first; at < end; at++) {
        const int64_t chosen = job->choices ? job->choices[at] : at;
        double *target = job->targets + at * job->size * job->columns;
        tf_substitute(job->triangles + chosen * job->size * job->size, target, target, job->size,
                      job->columns, job->is_upper, job->has_unit_diagonal);
    }
}

/* `choices` says which triangle each target has. Without it, each has its own. */
TF_ENTRY void substitute(tf_launch *launch, const double *triangles, const int64_t *choices,
                         double *targets, int64_t count, int64_t size, int64_t columns,
                         int64_t is_upper, int64_t has_unit_diagonal) {
    const substitution job = {
        triangles, choices, targets, size, columns, is_upper != 0, has_unit_diagonal != 0,
    };
    tf_share(launch, substitute_range, &job, count, 1 + size * size * columns);
}

TF_ENTRY void row_order(const int32_t *pivots, int64_t *sources, int64_t *places, int64_t count,
                        int64_t swaps, int64_t rows) {
    for (int64_t at = 0; at < count; at++)
        tf_row_order(pivots + at * swaps, sources + at * rows, places + at * rows, swaps, rows);
}

TF_ENTRY void ldl_factor(double *matrices, int32_t *pivots, int32_t *infos, int64_t count,
                         int64_t size) {
    for (int64_t at = 0; at < count; at++) {
        double *matrix = matrices + at * size * size;
        tf_ldl_factor(matrix, matrix, pivots + at * size, infos + at, size);
    }
}

/* Returns whether all the pivots could have come from a factorization. */
TF_ENTRY int64_t ldl_solve(const double *factors, const int64_t *pivots, double *targets,
                           int64_t count, int64_t size, int64_t columns) {
    int32_t info = 0;
    for (int64_t at = 0; at < count && !info; at++) {
        double *target = targets + at * size * columns;
        tf_ldl_solve(factors + at * size * size, pivots + at * size, target, target, &info, size,
                     columns);
    }
    return !info;
}
