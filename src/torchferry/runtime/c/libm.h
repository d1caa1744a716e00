/* The system's maths functions that generated code may call. Phones' headers are not at hand. */
#ifndef TF_LIBM_H
#define TF_LIBM_H

double acos(double), acosh(double), asin(double), asinh(double), atan(double), atanh(double);
double cos(double), cosh(double), sin(double), sinh(double), tan(double), tanh(double);
double exp(double), expm1(double), log(double), log1p(double), log2(double), log10(double);
double erf(double), erfc(double);
double atan2(double, double), fmod(double, double), pow(double, double);

#endif
