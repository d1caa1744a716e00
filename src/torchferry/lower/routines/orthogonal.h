/* What reflections and rotations compute: QR, eigenvalues and singular values. Matrices come as
 * `count` vectors of `length` elements, one after another. */
#ifndef TF_ORTHOGONAL_H
#define TF_ORTHOGONAL_H

#include <stdint.h>

/* QR of the matrix that has these columns. Each column of `packed` holds R down to the diagonal,
 * then the rest of a vector v that begins with 1. Its reflection is I - weight * v * v'. */
void tf_householder(const double *columns, double *packed, double *weights, int64_t count,
                    int64_t length);

/* Multiplies each column by Q, the product of the reflections, or by its transpose. */
void tf_apply_reflections(const double *packed, const double *weights, const double *columns,
                          double *result, int64_t reflections, int64_t count, int64_t length,
                          int transposes);

/* In rising order. `work` holds size * (size + 3) numbers. */
void tf_symmetric_eigenvalues(const double *matrix, double *values, double *work, int64_t size);

/* For count <= length: matrix = transpose(left) * diagonal(values) * right, with values in falling
 * order. `left` has `count` rows of `left_length`, which is `count`, or 0 to do without it. */
void tf_singular_values(const double *matrix, double *values, double *left, double *right,
                        int64_t count, int64_t length, int64_t left_length);

#endif
