/* Gaussian elimination and its kin, on row-major matrices. `info` is 0, or the number (from 1) of
 * the first pivot that failed. Pivots are numbered from 1 too, as in LAPACK.
 *
 * A pivot counts as zero if it is at most `noise` times the terms that cancelled to leave it. */
#ifndef TF_ELIMINATION_H
#define TF_ELIMINATION_H

#include <stdint.h>

/* Reads the lower triangle only. */
void tf_cholesky(const double *matrix, double *factor, int32_t *info, int64_t size, double noise);

/* Solves triangle * solution = target, both [size, columns]. */
void tf_substitute(const double *triangle, const double *target, double *solution, int64_t size,
                   int64_t columns, int is_upper, int has_unit_diagonal);

void tf_lu_factor(const double *matrix, double *factors, int32_t *pivots, int32_t *info,
                  int64_t rows, int64_t columns, double noise);

/* After the swaps, row i is the original's sources[i], and the original's row i is places[i]. */
void tf_row_order(const int32_t *pivots, int64_t *sources, int64_t *places, int64_t swaps,
                  int64_t rows);

/* Bunch and Kaufman's factorisation of the lower triangle. Both pivots of a 2 by 2 block are
 * negative. */
void tf_ldl_factor(const double *matrix, double *factors, int32_t *pivots, int32_t *info,
                   int64_t size);

/* `info` reports a pivot that no factorisation could have given. */
void tf_ldl_solve(const double *factors, const int64_t *pivots, const double *target,
                  double *solution, int32_t *info, int64_t size, int64_t columns);

#endif
