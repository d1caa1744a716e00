/* On Apple's systems, large plain matrices go to Accelerate, which has the matrix coprocessor. */
#ifndef TF_ACCELERATE_PRODUCTS_H
#define TF_ACCELERATE_PRODUCTS_H

#include "strided_axes.h"

#ifdef __APPLE__
#define LEAST_SIDE 16
#define LEAST_MULTIPLICATIONS (1 << 18)

/* The classic interface, which has 32-bit sizes and is public since iOS 4. */
enum { ROW_MAJOR = 101, NOT_TRANSPOSED = 111, TRANSPOSED = 112 };
typedef void gemm(int order, int a_form, int b_form, int rows, int columns, int depth, real alpha,
                  const real *a, int a_stride, const real *b, int b_stride, real beta, real *c,
                  int c_stride);
#define GEMM_OF_float cblas_sgemm
#define GEMM_OF_double cblas_dgemm
#define GEMM_NAMED(type) GEMM_OF_##type
#define GEMM_OF(type) GEMM_NAMED(type)
gemm GEMM_OF(TF_REAL);

typedef struct matrix {
    int form, stride; /* the form is 0 if BLAS cannot read it */
} matrix;

static matrix matrix_of(const axis *rows, const axis *columns, int operand) {
    const int64_t down = step_of(rows, operand), across = step_of(columns, operand);
    if (across == 1 && down >= columns->length && down <= INT32_MAX)
        return (matrix){NOT_TRANSPOSED, (int)down};
    if (down == 1 && across >= rows->length && across <= INT32_MAX)
        return (matrix){TRANSPOSED, (int)across};
    return (matrix){0, 0};
}

static int is_plain_and_large(const axis *axis) {
    return axis->rank == 1 && axis->length >= LEAST_SIDE && axis->length <= INT32_MAX;
}

static void fill_with_bias(const contraction *problem, real *out, const real *bias) {
    const int64_t down = step_of(&problem->rows, BIAS), across = step_of(&problem->columns, BIAS);
    for (int64_t row = 0; row < problem->rows.length; row++, out += step_of(&problem->rows, OUT))
        for (int64_t column = 0; column < problem->columns.length; column++)
            out[column] = bias[row * down + column * across];
}

/* Returns whether it took the problem. */
static int multiply_in_accelerate(const contraction *problem) {
    const axis *rows = &problem->rows, *columns = &problem->columns, *depth = &problem->depth;
    if (problem->overlaps || !is_plain_and_large(rows) || !is_plain_and_large(columns) ||
        !is_plain_and_large(depth) ||
        rows->length * columns->length < parts(LEAST_MULTIPLICATIONS, depth->length))
        return 0;
    const matrix left = matrix_of(rows, depth, LEFT), right = matrix_of(depth, columns, RIGHT);
    const matrix result = matrix_of(rows, columns, OUT);
    if (!left.form || !right.form || result.form != NOT_TRANSPOSED) return 0;
    for (int64_t batch = 0; batch < problem->batch.length; batch++) {
        real *out = operand_in_batch(problem, OUT, batch);
        const real *bias = operand_in_batch(problem, BIAS, batch);
        if (bias) fill_with_bias(problem, out, bias);
        GEMM_OF(TF_REAL)(ROW_MAJOR, left.form, right.form, (int)rows->length, (int)columns->length,
                         (int)depth->length, 1, operand_in_batch(problem, LEFT, batch), left.stride,
                         operand_in_batch(problem, RIGHT, batch), right.stride, bias ? 1 : 0, out,
                         result.stride);
    }
    return 1;
}
#else
static int multiply_in_accelerate(TF_UNUSED const contraction *problem) {
    return 0;
}
#endif

#endif
