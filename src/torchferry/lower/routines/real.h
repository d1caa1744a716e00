/* What the special functions share. */
#ifndef TF_REAL_H
#define TF_REAL_H

#include "libm.h"

#define PI 3.141592653589793
#define ROOT_PI 1.772453850905516
#define EULER 0.5772156649015329
#define INFINITE __builtin_inf()
#define UNDEFINED __builtin_nan("")
#define NEGLIGIBLE 0x1p-55 /* of a sum, for a term that no longer changes it */

#define fabs __builtin_fabs
#define sqrt __builtin_sqrt
#define rint __builtin_rint
#define copysign __builtin_copysign

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define POLYNOMIAL(coefficients, x) polynomial(coefficients, COUNT(coefficients), x)

/* The constant term comes first. */
static inline double polynomial(const double *coefficients, int count, double x) {
    double sum = 0;
    while (count--) sum = sum * x + coefficients[count];
    return sum;
}

#endif
