/* The gamma function's kin. At poles and infinities they give what PyTorch gives. */
#ifndef TF_GAMMA_H
#define TF_GAMMA_H

double tf_lgamma(double x);
double tf_digamma(double x);
double tf_polygamma(double order, double x);

/* The sum of (q + k)^-s over k = 0, 1, 2... */
double tf_zeta(double s, double q);

/* log(x^a exp(-x) / Gamma(a)), without the cancellation that a large `a` brings. */
double tf_log_gamma_weight(double a, double x);

/* The shares of Gamma(a)'s integral that lie below and above x. */
double tf_lower_gamma(double a, double x);
double tf_upper_gamma(double a, double x);

#endif
