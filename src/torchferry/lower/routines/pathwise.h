/* How a draw moves with its distribution's shape, when its quantile stays the same. */
#ifndef TF_PATHWISE_H
#define TF_PATHWISE_H

double tf_gamma_velocity(double shape, double x);

/* For Beta(shape, total - shape), and divided by 1 - x. */
double tf_beta_velocity(double x, double shape, double total);

#endif
