/* Forward Fourier transforms of any length. A complex number is a real and an imaginary double.
 *
 * Sizes below count complex numbers. A length with no prime factor above 5 needs `length` of them
 * as its plan and as `work`; any other may need 13 * length and 8 * length. */
#ifndef TF_FOURIER_H
#define TF_FOURIER_H

#include <stdint.h>

/* The first `count` powers of exp(-2 pi i / length). */
void tf_roots_of_unity(double *roots, int64_t count, int64_t length);

void tf_fourier_plan(double *plan, int64_t length);

void tf_fourier(const double *signal, const double *plan, double *spectrum, double *work,
                int64_t length);

/* Bins 0 to `half` of 2 * half real samples. The plan and `work` are those for `half`, and `roots`
 * has half / 2 + 1 of the roots for 2 * half. */
void tf_real_fourier(const double *signal, const double *plan, const double *roots,
                     double *spectrum, double *work, int64_t half);

#endif
