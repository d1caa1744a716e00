/* Minimises a loss whose parameters have unknown scales: L-BFGS, in units that it measures. */
#ifndef TF_PYRO_DESCENT_H
#define TF_PYRO_DESCENT_H

#include "pyro_calls.h"
#include "pyro_rng.h"

#define TF_MOST_ITERATIONS 6000

typedef struct tf_iterate {
    double *params, *gradient, loss;
} tf_iterate;

typedef struct tf_descent {
    size_t count;
    void *context;
    /* Fills in the mean loss and gradient of the first `particles` of one fixed sequence of draws,
     * or of as many fresh ones if it is negative. The loss is NaN unless all is finite. */
    int32_t (*evaluate)(void *context, tf_iterate *place, int64_t particles);
    /* Told the loss before each iteration. */
    void (*record)(void *context, double loss);
    tf_rng rng;
    tf_iterate current;
    /* The rest is its own. */
    tf_iterate trial, base;
    double *units;      /* a move of one unit changes the loss by about 1 */
    double *past_units; /* as they were when the history began */
    double *reach;      /* the longest move that each parameter may make */
    double *depth;      /* likewise, downwards from zero */
    double *ramps;      /* the gradient, if it has stayed the same while the parameter climbed */
    double *direction, *responses, *losses, *rprop_sizes, *runs;
    double *param_changes, *gradient_changes, *products, *weights; /* the L-BFGS history */
    size_t capacity, remembered;
    int needs_settling;
    int has_units; /* the loss was finite wherever the latest measurement probed */
} tf_descent;

/* One run of the minimiser, with a fixed number of particles. */
typedef struct tf_stage {
    int64_t particles, probe_particles;
    int64_t most_iterations, patience; /* the fewest iterations that have to show no gain */
    double tolerance;                  /* a gain that counts as none */
    double roughness;                  /* a rise that may be no more than the loss's own noise */
    int is_first;
    int has_converged, is_stuck; /* neither, if it ran out of iterations */
} tf_stage;

/* Given `count`, it finds memory for the rest. */
int32_t tf_descent_open(tf_request *request, tf_descent *descent);
/* Goes on from `current`, which has been evaluated with the stage's particles, and is finite. */
int32_t tf_descend(tf_descent *descent, tf_stage *stage);
/* Drops what it has learnt of the curvature. */
void tf_descent_forget(tf_descent *descent);

#endif
