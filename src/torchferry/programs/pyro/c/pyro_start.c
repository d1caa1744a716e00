#include "pyro_start.h"

#include "pyro_model.h"

#define TRIES 100

int tf_all_finite(const double *values, size_t count) {
    for (size_t at = 0; at < count; at++)
        if (!__builtin_isfinite(values[at])) return 0;
    return 1;
}

int tf_results_are_finite(const tf_bound *bound) {
    const tf_output *results = bound->results;
    return tf_all_finite(results[0].data, 1) &&
           tf_all_finite(results[1].data, (size_t)results[1].shape[0]);
}

int32_t tf_find_start(tf_bound *density, const tf_bound *origin, double radius, tf_rng rng,
                      tf_error *error) {
    /* A model that overflows far out wants the small ones, and one with a hole the large. */
    static const double radii[] = {2, 0.5, 2, 0.05, 8};
    const double *centre = origin->results[0].data;
    double *position = density->arguments[0];
    for (int attempt = 0; attempt < TRIES; attempt++) {
        for (int64_t at = 0; at < origin->results[0].shape[0]; at++)
            position[at] = centre[at] + radius * (2 * tf_rng_uniform(&rng) - 1);
        TF_TRY(tf_run_bound(density, attempt > 0, error));
        if (tf_results_are_finite(density)) return TF_OK;
        radius = radii[attempt % (sizeof radii / sizeof *radii)];
    }
    tf_say_with(error,
                "found no finite starting point: at each of \1 random points, the log density or "
                "its gradient was NaN or infinite. Check that the data are possible under the "
                "model, or give a start",
                TRIES, 0);
    return TF_BAD_VALUE;
}

int32_t tf_refuse_start(tf_error *error, const char *what, int64_t expected, int64_t got) {
    tf_say_with(error, "start: it has \1 ", got, 0);
    tf_say(error, what);
    tf_say_with(error, ", but with these data there are \1; leave it out to start afresh", expected,
                0);
    return TF_BAD_ARGUMENT;
}

int32_t tf_refuse_unfitted(tf_error *error, const char *fitter) {
    if (!*TF_PYRO_MODEL_PARAMS) return TF_OK;
    tf_say(error, fitter);
    tf_say(error, " would not fit the model's pyro.param, and the other estimates would be wrong. "
                  "Use svi with the traced guide, or give a prior with pyro.sample to ");
    return tf_fail(error, TF_BAD_ARGUMENT, TF_PYRO_MODEL_PARAMS);
}
