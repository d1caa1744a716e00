/* One Markov chain of the No-U-Turn sampler.
 *
 * The inverse mass matrix is L L'. Momenta and forces are kept multiplied by L', so that kinetic
 * energy and the U-turn criterion are plain dot products. Vectors are padded with a zero to an
 * even length, and worked on in pairs. */
#ifndef TF_PYRO_CHAIN_H
#define TF_PYRO_CHAIN_H

#include "pyro_calls.h"
#include "pyro_rng.h"

typedef double tf_pair __attribute__((vector_size(16)));

typedef struct tf_point {
    tf_pair *position, *gradient;
    double log_density, energy;
} tf_point;

/* What the latest transition did. */
typedef struct tf_transition {
    double acceptance;
    int32_t depth, steps;
    int has_diverged;
} tf_transition;

typedef struct tf_chain {
    tf_bound density; /* its first input is `position` */
    tf_error *error;
    tf_rng rng;
    size_t size, pairs;
    int is_dense, most_depth;
    double step_size;
    tf_pair *factor; /* L's diagonal, or its rows */
    tf_point draw;
    tf_transition transition;
    /* The rest is for one transition. */
    tf_point candidate;
    tf_pair *position, *force, *momentum;             /* the end that grows */
    tf_pair *far_position, *far_force, *far_momentum; /* the other */
    tf_pair *total;                                   /* the sum of the tree's momenta */
    tf_pair *firsts, *lasts, *sums;                   /* of subtrees that wait for a sibling */
} tf_chain;

/* Given `density`, `size`, `is_dense` and `most_depth`, it finds memory for the rest. */
int32_t tf_chain_open(tf_request *request, tf_chain *chain);
/* Moves `draw` there. */
int32_t tf_chain_set_position(tf_chain *chain, const double *position);
/* Replaces `draw` with the next. */
int32_t tf_chain_transition(tf_chain *chain);
/* Doubles or halves the step size, to the largest at which one step keeps its energy well. */
int32_t tf_chain_find_step_size(tf_chain *chain);

#endif
