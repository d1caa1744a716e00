/* The two ways to fit a guide's parameters. */
#ifndef TF_PYRO_OPTIMIZERS_H
#define TF_PYRO_OPTIMIZERS_H

#include "pyro_calls.h"
#include "pyro_rng.h"

#define TF_NEXT_DRAWS -1

typedef struct tf_elbo {
    tf_request *request;
    int64_t param_count, latent_count, seed, particles;
    int64_t sequences, fixed_sequence; /* the last that has been used, and the one to minimise */
    double *params;
    /* Adds the loss and gradient of `particles` draws, at `params`. They are the first of the
     * `sequence` of that number, or TF_NEXT_DRAWS. */
    int32_t (*estimate)(struct tf_elbo *elbo, int64_t particles, int64_t sequence, double *loss,
                        double *gradient);
    double *losses;
    int64_t steps, steps_done; /* the room for losses, and how much of it is used */
} tf_elbo;

/* The rate goes geometrically from one to the other. */
int32_t tf_run_adam(tf_elbo *elbo, double rate, double final_rate);
/* Goes to the optimum, or fails. If `is_rough`, it only goes near, and does not judge. */
int32_t tf_find_optimum(tf_elbo *elbo, int is_rough);

#endif
