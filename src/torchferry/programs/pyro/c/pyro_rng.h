/* The random numbers that the algorithms themselves use. */
#ifndef TF_PYRO_RNG_H
#define TF_PYRO_RNG_H

#include <stddef.h>

#include "libm.h"
#include "random.h"

/* One seed gives unrelated numbers for each purpose. */
enum { TF_FOR_START, TF_FOR_NUTS, TF_FOR_SVI, TF_FOR_GUIDE, TF_FOR_MODEL, TF_FOR_PREDICTION };

typedef struct tf_rng {
    uint64_t key, place;
} tf_rng;

static inline tf_rng tf_rng_for(int64_t seed, int purpose, int64_t index) {
    return (tf_rng){tf_random_bits(tf_random_bits(tf_random_bits(seed, 0), purpose), index), 0};
}

/* For a session, whose compiled methods may draw. */
static inline tf_random tf_generator_for(int64_t seed, int purpose, int64_t index) {
    return (tf_random){tf_rng_for(seed, purpose, index).key, 0};
}

/* Between 0 and 1. */
static inline double tf_rng_uniform(tf_rng *rng) {
    return tf_random_unit(rng->key, rng->place++);
}

/* By Marsaglia's polar method. */
static inline void tf_rng_normals(tf_rng *rng, double *normals, size_t count) {
    for (size_t at = 0; at < count;) {
        double x = 2 * tf_rng_uniform(rng) - 1, y = 2 * tf_rng_uniform(rng) - 1,
               square = x * x + y * y;
        if (square >= 1) continue;
        double stretch = __builtin_sqrt(-2 * log(square) / square);
        normals[at++] = x * stretch;
        if (at < count) normals[at++] = y * stretch;
    }
}

#endif
