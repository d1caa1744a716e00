/* The error function's kin. */
#ifndef TF_GAUSSIAN_H
#define TF_GAUSSIAN_H

/* exp(x^2) erfc(x) */
double tf_erfcx(double x);
double tf_erfinv(double y);
/* The standard normal distribution's quantile. */
double tf_ndtri(double p);

#endif
