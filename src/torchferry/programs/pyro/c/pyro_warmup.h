/* Tuning a chain's step size and mass matrix. */
#ifndef TF_PYRO_WARMUP_H
#define TF_PYRO_WARMUP_H

#include "pyro_chain.h"

typedef struct tf_warmup {
    int64_t length;
    double target;        /* the mean acceptance probability to aim for */
    double *inverse_mass; /* its diagonal, or its rows */
    int has_earlier_mass; /* it comes from an earlier fit, and counts in the next estimate */
    /* Dual averaging, of the step size's logarithm. */
    double rounds, anchor, shortfall, average;
    /* The window of draws that gives the next mass matrix, and its running moments. */
    int64_t window_start, window_end, last_end;
    double *means, *squares; /* of the positions, then of the gradients */
    double *products;        /* of the positions, if the matrix is dense */
} tf_warmup;

int32_t tf_warmup_open(tf_request *request, tf_warmup *warmup, const tf_chain *chain);
/* Sets the chain's factor. Returns 0 if the matrix is not positive definite. */
int tf_set_inverse_mass(tf_chain *chain, const double *inverse_mass);
/* For a chain that has its place and its factor. A step size of zero is not known yet. */
int32_t tf_warmup_begin(tf_warmup *warmup, tf_chain *chain);
/* After the chain's transition number `index`, from 0. */
int32_t tf_warmup_learn(tf_warmup *warmup, tf_chain *chain, int64_t index);

#endif
