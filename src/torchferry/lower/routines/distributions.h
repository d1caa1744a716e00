/* Draws that take more than a formula. Each makes a bounded number of attempts, from the stream at
 * one `place` of a key's. A parameter that is NaN gives NaN. */
#ifndef TF_DISTRIBUTIONS_H
#define TF_DISTRIBUTIONS_H

#include <stdint.h>

/* From 0 up to `span`, which is read as unsigned. */
int64_t tf_draw_below(int64_t key, int64_t place, int64_t span);

/* The logarithm of the draw, which for a small shape would itself underflow. */
double tf_draw_log_gamma(int64_t key, int64_t place, double shape);

double tf_draw_poisson(int64_t key, int64_t place, double rate);
double tf_draw_binomial(int64_t key, int64_t place, double trials, double chance);

/* Categories, with replacement. `totals` is room for the running sums of the weights. */
void tf_draw_categories(const int64_t *key, const double *weights, int64_t *chosen, double *totals,
                        int64_t categories, int64_t count);

#endif
