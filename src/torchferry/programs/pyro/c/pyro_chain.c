/* Hoffman and Gelman's sampler, with Betancourt's multinomial sampling and U-turn criterion. */
#include "pyro_chain.h"

#define DIVERGENT_ENERGY 1000
#define LARGEST_LOG_WEIGHT 500
#define GOOD_ENERGY_ERROR 0.223 /* an acceptance probability of 0.8 */
#define MOST_STEP_CHANGES 100

#define SWAP(left, right)                                                                          \
    do {                                                                                           \
        __typeof__(left) held = left;                                                              \
        left = right, right = held;                                                                \
    } while (0)

/* A run of the trajectory: its outer momenta, in the order of building, and the sum of all. */
typedef struct span {
    const tf_pair *first, *last, *sum;
} span;

/* A point's weight is exp(start_energy - energy - shift). The shift only prevents overflow. */
typedef struct weights {
    double start_energy, shift, tree, subtree;
} weights;

int32_t tf_chain_open(tf_request *request, tf_chain *chain) {
    size_t pairs = chain->pairs = (chain->size + 1) / 2, levels = chain->most_depth;
    struct {
        tf_pair **start;
        size_t vectors;
    } parts[] = {
        {&chain->draw.position, 1},
        {&chain->draw.gradient, 1},
        {&chain->candidate.position, 1},
        {&chain->candidate.gradient, 1},
        {&chain->position, 1},
        {&chain->far_position, 1},
        {&chain->force, 1},
        {&chain->far_force, 1},
        {&chain->momentum, 1},
        {&chain->far_momentum, 1},
        {&chain->total, 1},
        {&chain->firsts, levels},
        {&chain->lasts, levels},
        {&chain->sums, levels},
        {&chain->factor, chain->is_dense ? chain->size : 1},
    };
    size_t count = sizeof parts / sizeof *parts, vectors = 0;
    for (size_t at = 0; at < count; at++) vectors += parts[at].vectors;
    tf_pair *memory = tf_borrow(request, vectors, (uint64_t)pairs * sizeof(tf_pair));
    if (!memory) return TF_NO_RESOURCES;
    for (size_t at = 0; at < count; memory += parts[at++].vectors * pairs)
        *parts[at].start = memory;
    return TF_OK;
}

static inline double sum_of_pair(tf_pair pair) {
    return pair[0] + pair[1];
}

static inline void copy(const tf_chain *chain, tf_pair *to, const tf_pair *from) {
    for (size_t at = 0, pairs = chain->pairs; at < pairs; at++) to[at] = from[at];
}

static inline double log_density(const tf_chain *chain) {
    return *(const double *)chain->density.results[0].data;
}

static void keep(const tf_chain *chain, tf_point *point, double energy) {
    copy(chain, point->position, chain->position);
    copy(chain, point->gradient, chain->density.results[1].data);
    point->log_density = log_density(chain);
    point->energy = energy;
}

int32_t tf_chain_set_position(tf_chain *chain, const double *position) {
    chain->density.arguments[0] = memcpy(chain->position, position, chain->size * sizeof *position);
    TF_TRY(tf_run_bound(&chain->density, 0, chain->error));
    keep(chain, &chain->draw, 0);
    return TF_OK;
}

static inline void set_force(const tf_chain *chain, const tf_pair *gradient) {
    size_t pairs = chain->pairs;
    const tf_pair *factor = chain->factor;
    tf_pair *force = chain->force;
    if (!chain->is_dense) {
        for (size_t at = 0; at < pairs; at++) force[at] = factor[at] * gradient[at];
        return;
    }
    memset(force, 0, pairs * sizeof *force);
    for (size_t row = 0; row < chain->size; row++, factor += pairs) {
        double slope = ((const double *)gradient)[row];
        for (size_t at = 0; at <= row / 2; at++) force[at] += factor[at] * slope;
    }
}

/* Moves the growing end, whose momentum is at `from`, and leaves the new one at `to`. */
static inline int32_t leapfrog(tf_chain *chain, double step, const tf_pair *from, tf_pair *to,
                               double *energy) {
    size_t pairs = chain->pairs;
    const tf_pair *factor = chain->factor, *force = chain->force;
    tf_pair *position = chain->position;
    double half = step / 2;
    if (chain->is_dense) {
        for (size_t at = 0; at < pairs; at++) to[at] = from[at] + half * force[at];
        for (size_t row = 0; row < chain->size; row++, factor += pairs) {
            tf_pair velocity = {0, 0};
            for (size_t at = 0; at <= row / 2; at++) velocity += factor[at] * to[at];
            ((double *)position)[row] += step * sum_of_pair(velocity);
        }
    } else {
        for (size_t at = 0; at < pairs; at++) {
            tf_pair momentum = to[at] = from[at] + half * force[at];
            position[at] += step * factor[at] * momentum;
        }
    }
    TF_TRY(tf_run_bound(&chain->density, 1, chain->error));
    set_force(chain, chain->density.results[1].data);
    tf_pair squares = {0, 0};
    for (size_t at = 0; at < pairs; at++) {
        tf_pair momentum = to[at] += half * force[at];
        squares += momentum * momentum;
    }
    *energy = sum_of_pair(squares) / 2 - log_density(chain);
    return TF_OK;
}

/* Puts the growing end at the draw, with a new momentum, and returns the energy there. */
static double resample_momentum(tf_chain *chain) {
    tf_rng_normals(&chain->rng, (double *)chain->momentum, chain->size);
    copy(chain, chain->position, chain->draw.position);
    set_force(chain, chain->draw.gradient);
    tf_pair squares = {0, 0};
    for (size_t at = 0; at < chain->pairs; at++)
        squares += chain->momentum[at] * chain->momentum[at];
    return sum_of_pair(squares) / 2 - chain->draw.log_density;
}

/* Writes the joined sum, which may replace either span's. Besides the whole, it checks each span
 * with the other's nearest point, which catches a turn that falls between them. */
static inline int joins_in_u_turn(size_t pairs, span older, span newer, tf_pair *sum) {
    tf_pair dots[6] = {{0, 0}};
    if (older.first == older.last) { /* two points, for which the three checks are one */
        for (size_t at = 0; at < pairs; at++) {
            tf_pair whole = sum[at] = older.sum[at] + newer.sum[at];
            dots[0] += whole * older.first[at], dots[1] += whole * newer.last[at];
        }
        return !(sum_of_pair(dots[0]) > 0 && sum_of_pair(dots[1]) > 0);
    }
    for (size_t at = 0; at < pairs; at++) {
        tf_pair front = older.sum[at] + newer.first[at], back = older.last[at] + newer.sum[at];
        tf_pair whole = sum[at] = older.sum[at] + newer.sum[at];
        dots[0] += whole * older.first[at], dots[1] += whole * newer.last[at];
        dots[2] += front * older.first[at], dots[3] += front * newer.first[at];
        dots[4] += back * older.last[at], dots[5] += back * newer.last[at];
    }
    int goes_on = 1;
    for (int at = 0; at < 6; at++) goes_on &= sum_of_pair(dots[at]) > 0;
    return !goes_on;
}

/* Makes the growing end the subtree's candidate, with a probability of its share of the weight. */
static inline void sample_candidate(tf_chain *chain, weights *sums, double energy) {
    double gain = sums->start_energy - energy;
    if (gain - sums->shift > LARGEST_LOG_WEIGHT) {
        double shrink = exp(sums->shift - gain);
        sums->tree *= shrink, sums->subtree *= shrink, sums->shift = gain;
    }
    double weight = exp(gain - sums->shift);
    chain->transition.acceptance += gain > 0 ? 1 : sums->shift == 0 ? weight : exp(gain);
    sums->subtree += weight;
    if (tf_rng_uniform(&chain->rng) * sums->subtree < weight)
        keep(chain, &chain->candidate, energy);
}

/* Adds 2^depth points. `grown->sum` is null if they diverge, or turn among themselves.
 *
 * Finished subtrees wait on a stack, one for each bit that is set in the next leaf's number. An
 * even leaf starts a subtree, and an odd one ends as many as its number has trailing ones. That
 * gives each momentum a place to stay for as long as it is needed, so none is copied. */
static int32_t build_subtree(tf_chain *chain, double step, weights *sums, span *grown) {
    span waiting[PYRO_NUTS_MOST_MAX_DEPTH];
    size_t pairs = chain->pairs, height = 0;
    const tf_pair *latest = chain->momentum;
    *grown = (span){NULL, NULL, NULL};
    sums->subtree = 0;
    for (uint32_t leaf = 0; !(leaf >> chain->transition.depth); leaf++) {
        int joins = __builtin_ctz(~leaf);
        tf_pair *momentum = joins ? chain->lasts + joins * pairs : chain->firsts + height * pairs;
        double energy;
        TF_TRY(leapfrog(chain, step, latest, momentum, &energy));
        latest = momentum;
        chain->transition.steps++;
        if (!__builtin_isfinite(energy) || energy - sums->start_energy > DIVERGENT_ENERGY) {
            chain->transition.has_diverged = 1;
            return TF_OK;
        }
        sample_candidate(chain, sums, energy);
        span newer = {momentum, momentum, momentum};
        for (tf_pair *sum = chain->sums + joins * pairs; joins--;) {
            span older = waiting[--height];
            if (joins_in_u_turn(pairs, older, newer, sum)) return TF_OK;
            newer.first = older.first, newer.sum = sum;
        }
        waiting[height++] = newer;
    }
    *grown = waiting[0];
    return TF_OK;
}

int32_t tf_chain_transition(tf_chain *chain) {
    weights sums = {.start_energy = resample_momentum(chain), .tree = 1};
    chain->draw.energy = sums.start_energy;
    chain->transition = (tf_transition){0, 0, 0, 0};
    copy(chain, chain->far_position, chain->position);
    copy(chain, chain->far_force, chain->force);
    copy(chain, chain->far_momentum, chain->momentum);
    copy(chain, chain->total, chain->momentum);
    /* The momentum is symmetric, so the first direction need not be drawn. */
    for (double step = chain->step_size;;) {
        span grown, tree = {chain->far_momentum, chain->momentum, chain->total};
        TF_TRY(build_subtree(chain, step, &sums, &grown));
        if (!grown.sum) break;
        /* Favouring the new half takes the draw further from the last. */
        if (tf_rng_uniform(&chain->rng) * sums.tree < sums.subtree)
            SWAP(chain->draw, chain->candidate);
        sums.tree += sums.subtree;
        if (++chain->transition.depth == chain->most_depth) break;
        if (joins_in_u_turn(chain->pairs, tree, grown, chain->total)) break;
        copy(chain, chain->momentum, grown.last);
        if (tf_rng_uniform(&chain->rng) < 0.5) continue;
        step = -step;
        for (size_t at = 0; at < chain->pairs; at++)
            SWAP(chain->position[at], chain->far_position[at]);
        SWAP(chain->force, chain->far_force);
        SWAP(chain->momentum, chain->far_momentum);
    }
    chain->transition.acceptance /= chain->transition.steps;
    return TF_OK;
}

int32_t tf_chain_find_step_size(tf_chain *chain) {
    for (int change = 0, grows = 0; change < MOST_STEP_CHANGES; change++) {
        double before = resample_momentum(chain), after;
        TF_TRY(leapfrog(chain, chain->step_size, chain->momentum, chain->firsts, &after));
        int is_good = __builtin_isfinite(after) && after - before < GOOD_ENERGY_ERROR;
        if (!change) grows = is_good;
        if (is_good && !grows) break;
        chain->step_size *= is_good ? 2 : 0.5;
        if (!is_good && grows) break;
    }
    return TF_OK;
}
