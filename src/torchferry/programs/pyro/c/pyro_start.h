/* Where a fit begins. */
#ifndef TF_PYRO_START_H
#define TF_PYRO_START_H

#include "pyro_calls.h"
#include "pyro_rng.h"

int tf_all_finite(const double *values, size_t count);
/* Whether the latest run gave a finite value and gradient. */
int tf_results_are_finite(const tf_bound *bound);

/* Leaves a point of finite density in `density`'s first input. The first try is within `radius`
 * of `origin`, which has run, and later ones go further. */
int32_t tf_find_start(tf_bound *density, const tf_bound *origin, double radius, tf_rng rng,
                      tf_error *error);
/* For an earlier fit that had `got` of `what`. */
int32_t tf_refuse_start(tf_error *error, const char *what, int64_t expected, int64_t got);
/* Fails if the model has parameters of its own, which `fitter` would leave as they are. */
int32_t tf_refuse_unfitted(tf_error *error, const char *fitter);

#endif
