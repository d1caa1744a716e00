/* A contraction's operands, as torch/_kernels/contraction.py describes them. */
#ifndef TF_STRIDED_AXES_H
#define TF_STRIDED_AXES_H

#include "strided_blocks.h"

#define MOST_RANK 64

enum { LEFT, RIGHT, OUT, BIAS, OPERANDS };

typedef struct dimension {
    int64_t extent, strides[OPERANDS];
} dimension;

/* At least one dimension, of which the last varies fastest. None is empty. */
typedef struct axis {
    const dimension *dimensions;
    int64_t rank, length;
    int64_t unit; /* threads divide it only at multiples of this */
} axis;

/* The bias varies along the rows or along the columns, but not both. */
typedef struct contraction {
    const real *operands[OPERANDS];
    axis batch, rows, columns, depth;
    int left, right; /* which operands play these parts */
    int overlaps;    /* places in the output coincide, and results are added to it */
} contraction;

static axis read_axis(const int64_t **words) {
    axis axis = {(const dimension *)(*words + 2), (*words)[0], 1, (*words)[1]};
    for (int64_t at = 0; at < axis.rank; at++) axis.length *= axis.dimensions[at].extent;
    *words = (const int64_t *)(axis.dimensions + axis.rank);
    return axis;
}

static contraction read_contraction(const real *left, const real *right, real *out,
                                    const real *bias, const int64_t *words) {
    contraction problem = {.operands = {left, right, out, bias}, .left = LEFT, .right = RIGHT};
    problem.overlaps = *words++ != 0;
    problem.batch = read_axis(&words);
    problem.rows = read_axis(&words);
    problem.columns = read_axis(&words);
    problem.depth = read_axis(&words);
    return problem;
}

static int64_t step_of(const axis *axis, int operand) {
    return axis->dimensions[axis->rank - 1].strides[operand];
}

/* How many places in a row are evenly spaced. */
static int64_t run_of(const axis *axis, int operand) {
    int64_t run = 1;
    for (int64_t at = axis->rank; at--;) {
        if (axis->dimensions[at].strides[operand] != run * step_of(axis, operand)) break;
        run *= axis->dimensions[at].extent;
    }
    return run;
}

static int varies_along(const axis *axis, int operand) {
    return step_of(axis, operand) || run_of(axis, operand) < axis->length;
}

static places locate(const axis *axis, int operand, int64_t first, int64_t count,
                     ptrdiff_t *offsets) {
    const int64_t last = axis->rank - 1, step = step_of(axis, operand), run = run_of(axis, operand);
    const dimension *dimensions = axis->dimensions;
    int64_t index[MOST_RANK], offset = 0;
    for (int64_t at = last, rest = first; at >= 0; rest /= dimensions[at--].extent) {
        index[at] = rest % dimensions[at].extent;
        offset += index[at] * dimensions[at].strides[operand];
    }
    for (int64_t done = 0, length; done < count; done += length) {
        length = least(count - done, dimensions[last].extent - index[last]);
        for (int64_t at = 0; at < length; at++)
            offsets[done + at] = (ptrdiff_t)(offset + at * step);
        offset -= index[last] * step;
        index[last] = 0;
        for (int64_t at = last; at--;) {
            offset += dimensions[at].strides[operand];
            if (++index[at] < dimensions[at].extent) break;
            offset -= index[at] * dimensions[at].strides[operand];
            index[at] = 0;
        }
    }
    return (places){offsets, count, step, run - first % run, run};
}

static real *operand_in_batch(const contraction *problem, int operand, int64_t batch) {
    ptrdiff_t offset;
    if (!problem->operands[operand]) return NULL;
    locate(&problem->batch, operand, batch, 1, &offset);
    return (real *)problem->operands[operand] + offset;
}

#endif
