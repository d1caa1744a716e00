/* Bessel functions of order 0 or 1, and Airy's. */
#ifndef TF_BESSEL_H
#define TF_BESSEL_H

double tf_bessel_j(int order, double x);
double tf_bessel_y(int order, double x);
double tf_bessel_i(int order, double x);
double tf_bessel_k(int order, double x);

/* Times exp(-|x|) and exp(x). */
double tf_scaled_bessel_i(int order, double x);
double tf_scaled_bessel_k(int order, double x);

double tf_airy_ai(double x);

#endif
