/* The random numbers that the algorithms themselves use. */
#ifndef TF_PYRO_DICE_H
#define TF_PYRO_DICE_H

#include <stddef.h>

#include "libm.h"
#include "random.h"

/* One seed gives unrelated numbers for each purpose. */
enum { TF_FOR_START, TF_FOR_NUTS, TF_FOR_SVI, TF_FOR_GUIDE, TF_FOR_MODEL, TF_FOR_PREDICTION };

typedef struct tf_dice {
    uint64_t key, place;
} tf_dice;

static inline tf_dice tf_dice_for(int64_t seed, int purpose, int64_t index) {
    return (tf_dice){tf_random_bits(tf_random_bits(tf_random_bits(seed, 0), purpose), index), 0};
}

/* For a session, whose compiled methods may draw. */
static inline tf_random tf_generator_for(int64_t seed, int purpose, int64_t index) {
    return (tf_random){tf_dice_for(seed, purpose, index).key, 0};
}

/* Between 0 and 1. */
static inline double tf_roll(tf_dice *dice) {
    return tf_random_unit(dice->key, dice->place++);
}

/* By Marsaglia's polar method. */
static inline void tf_roll_normals(tf_dice *dice, double *normals, size_t count) {
    for (size_t at = 0; at < count;) {
        double x = 2 * tf_roll(dice) - 1, y = 2 * tf_roll(dice) - 1, square = x * x + y * y;
        if (square >= 1) continue;
        double stretch = __builtin_sqrt(-2 * log(square) / square);
        normals[at++] = x * stretch;
        if (at < count) normals[at++] = y * stretch;
    }
}

#endif
