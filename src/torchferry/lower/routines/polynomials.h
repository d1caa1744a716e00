/* Orthogonal polynomials. As in PyTorch, the degree is cut to a whole number, a negative one gives
 * 0, and with `is_single` the terms overflow where floats would. */
#ifndef TF_POLYNOMIALS_H
#define TF_POLYNOMIALS_H

double tf_chebyshev_t(double x, double degree, int is_single);
double tf_chebyshev_u(double x, double degree, int is_single);
double tf_chebyshev_v(double x, double degree, int is_single);
double tf_chebyshev_w(double x, double degree, int is_single);
double tf_hermite_h(double x, double degree, int is_single);
double tf_hermite_he(double x, double degree, int is_single);
double tf_laguerre_l(double x, double degree, int is_single);
double tf_legendre_p(double x, double degree, int is_single);

#endif
