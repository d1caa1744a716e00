#ifndef TF_MATRIX_EXP_H
#define TF_MATRIX_EXP_H

#include <stdint.h>

/* `work` holds two matrices. */
void tf_matrix_exp(const double *matrix, double *result, double *work, int64_t size);

#endif
