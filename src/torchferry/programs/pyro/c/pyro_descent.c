#include "pyro_descent.h"

#define fabs __builtin_fabs
#define sqrt __builtin_sqrt

enum { PROBES = 4, MOST_ROUNDS = 30, MEASURE_EVERY = 25, MOST_TRIES = 30 };
enum { MOST_STRIDES = 600, SETTLED_RUN = 12 };
enum { LEAST_MEMORY = 8, MOST_MEMORY = 256, MEMORY_NUMBERS = 1 << 18 };
/* In units. So long a probe sees past a kink, and past the rounding of float32. */
#define PROBE_LENGTH 0.1
/* A unit that has changed by this factor makes the memory worthless. */
#define MOST_DRIFT 10
/* Gradients, in units: one that is surely an optimum's, and one that may be left at a kink. */
#define LEVEL 0.05
#define NEARLY_LEVEL 0.5
#define NO_SLOPE 1e-20
#define LOWEST_LOGARITHM -100
#define STEADY 0.2
#define LEAST_CLIMB 0.1
#define NO_GAIN 1e-10

static double larger(double one, double other) {
    return one > other ? one : other;
}

static double clamped(double value, double least, double most) {
    return value > least ? (value < most ? value : most) : least;
}

static double dot(const double *one, const double *other, size_t count) {
    double sum = 0;
    for (size_t at = 0; at < count; at++) sum += one[at] * other[at];
    return sum;
}

int32_t tf_descent_open(tf_request *request, tf_descent *own) {
    double **vectors[] = {
        &own->here.params, &own->here.gradient, &own->trial.params, &own->trial.gradient,
        &own->units,       &own->base.gradient, &own->past_units,   &own->reach,
        &own->direction,   &own->responses,     &own->strides,      &own->runs,
        &own->depth,       &own->ramps,
    };
    size_t count = own->count, many = sizeof vectors / sizeof *vectors;
    own->capacity = (size_t)clamped(MEMORY_NUMBERS / (count + 1.0), LEAST_MEMORY, MOST_MEMORY);
    double *room = tf_borrow(request, many + 2 * own->capacity, (uint64_t)count * sizeof(double));
    own->products = tf_borrow(request, 2 * own->capacity + TF_MOST_ITERATIONS, sizeof(double));
    if (!room || !own->products) return TF_NO_RESOURCES;
    for (size_t at = 0; at < many; at++, room += count) *vectors[at] = room;
    own->moves = room, own->turns = room + own->capacity * count;
    own->weights = own->products + own->capacity, own->losses = own->weights + own->capacity;
    return TF_OK;
}

void tf_descent_forget(tf_descent *own) {
    own->remembered = 0;
    memcpy(own->past_units, own->units, own->count * sizeof(double));
}

/* Leaves in `responses` how much each gradient answers to random moves of all the parameters. */
static int32_t probe(tf_descent *own, int64_t particles) {
    memset(own->responses, 0, own->count * sizeof(double));
    for (int probes = 0; probes < PROBES; probes++) {
        tf_roll_normals(&own->dice, own->direction, own->count);
        for (size_t at = 0; at < own->count; at++)
            own->trial.params[at] =
                own->here.params[at] + PROBE_LENGTH * own->units[at] * own->direction[at];
        TF_TRY(own->evaluate(own->context, &own->trial, particles));
        if (__builtin_isnan(own->trial.loss)) break;
        for (size_t at = 0; at < own->count; at++) {
            double change = own->trial.gradient[at] - own->base.gradient[at];
            change *= own->units[at] / PROBE_LENGTH;
            own->responses[at] += change * change / PROBES;
        }
    }
    return TF_OK;
}

/* Scales the Hessian until each of its rows has a norm near 1, from products with it alone. */
static int32_t measure_units(tf_descent *own, const tf_leg *leg) {
    own->base.params = own->here.params;
    TF_TRY(own->evaluate(own->context, &own->base, leg->probe_particles));
    for (int round = 0, is_settled = 0; round < MOST_ROUNDS && !is_settled; round++) {
        TF_TRY(probe(own, leg->probe_particles));
        is_settled = 1;
        for (size_t at = 0; at < own->count; at++) {
            if (own->responses[at] == 0 && own->base.gradient[at] == 0) continue; /* unused */
            double factor = clamped(1 / sqrt(sqrt(own->responses[at])), 1.0 / 16, 4);
            if (__builtin_isnan(own->trial.loss)) factor = 1.0 / 4;
            own->units[at] = clamped(own->units[at] * factor, 1e-100, 1e100);
            is_settled &= factor > 1.0 / 3 && factor < 3;
        }
    }
    own->has_units = !__builtin_isnan(own->trial.loss);
    for (size_t at = 0; at < own->count; at++) {
        double drift = own->units[at] / own->past_units[at];
        if (drift > MOST_DRIFT || drift * MOST_DRIFT < 1) tf_descent_forget(own);
    }
    return TF_OK;
}

static double steepest_slope(const tf_descent *own) {
    double steepest = own->has_units ? 0 : __builtin_inf();
    for (size_t at = 0; at < own->count; at++)
        steepest = larger(steepest, fabs(own->here.gradient[at]) * own->units[at]);
    return steepest;
}

/* Nocedal's two loops. Returns the loss's slope along the direction. */
static double choose_direction(tf_descent *own) {
    size_t count = own->count, end = own->remembered;
    size_t first = own->needs_settling ? end : end > own->capacity ? end - own->capacity : 0;
    double *direction = own->direction, stretch = 1;
    for (size_t at = 0; at < count; at++) direction[at] = -own->here.gradient[at];
    for (size_t pair = end; pair-- > first;) {
        size_t slot = pair % own->capacity;
        const double *turn = own->turns + slot * count;
        double weight = dot(own->moves + slot * count, direction, count) / own->products[slot];
        own->weights[slot] = weight;
        for (size_t at = 0; at < count; at++) direction[at] -= weight * turn[at];
        if (pair + 1 < end) continue;
        double square = 0;
        for (size_t at = 0; at < count; at++)
            square += (turn[at] * own->units[at]) * (turn[at] * own->units[at]);
        stretch = own->products[slot] / square;
    }
    for (size_t at = 0; at < count; at++)
        direction[at] *= stretch * own->units[at] * own->units[at];
    for (size_t pair = first; pair < end; pair++) {
        size_t slot = pair % own->capacity;
        double weight = dot(own->turns + slot * count, direction, count) / own->products[slot];
        for (size_t at = 0; at < count; at++)
            direction[at] += (own->weights[slot] - weight) * own->moves[slot * count + at];
    }
    for (size_t at = 0; at < count; at++)
        if (direction[at] * own->ramps[at] > 0) direction[at] = 0;
    return dot(direction, own->here.gradient, count);
}

/* Long moves are earned by degrees, and those below zero apart. There a parameter may be the
 * logarithm of a scale, whose collapse costs too little to show beside the others' gains. */
static double longest_step(const tf_descent *own) {
    double haste = 0;
    for (size_t at = 0; at < own->count; at++) {
        double wish = own->direction[at], height = larger(own->here.params[at], 0);
        haste = larger(haste, fabs(wish) / larger(own->reach[at], own->units[at]));
        if (own->here.params[at] > LOWEST_LOGARITHM)
            haste = larger(haste, -wish / (height + own->depth[at]));
    }
    return 1 / haste;
}

static void earn_reach(tf_descent *own, size_t at, double move) {
    double place = own->here.params[at];
    own->reach[at] = larger(1, larger(0.9 * own->reach[at], 2 * fabs(move)));
    if (move < 0 && place < 0 && own->here.gradient[at] > 0)
        own->depth[at] = larger(own->depth[at], -2 * larger(move, place));
    else if (own->here.gradient[at] < 0)
        own->depth[at] = larger(1, 0.8 * own->depth[at]);
}

/* Where the gradient is constant, as that of a collapsed scale is, the memory learns nothing, and
 * would let the parameter climb for ever. */
static void watch_ramp(tf_descent *own, size_t at, double move, double turn) {
    double slope = own->here.gradient[at];
    if (fabs(slope - own->ramps[at]) > STEADY * fabs(slope)) own->ramps[at] = 0;
    if (move * slope > LEAST_CLIMB && fabs(turn) < STEADY * fabs(slope)) own->ramps[at] = slope;
}

static int32_t try_step(tf_descent *own, const tf_leg *leg, double step) {
    for (size_t at = 0; at < own->count; at++)
        own->trial.params[at] = own->here.params[at] + step * own->direction[at];
    return own->evaluate(own->context, &own->trial, leg->particles);
}

/* By Wolfe's conditions, or by Hager and Zhang's where the loss is too rough to tell. The step is
 * in `trial`, if one is found. */
static int32_t search_line(tf_descent *own, const tf_leg *leg, double slope, int *is_found) {
    double longest = longest_step(own), step = longest < 1 ? longest : 1, low = 0, high = 0;
    double slack = leg->roughness + 1e-13 * fabs(own->here.loss);
    /* Steps that are cut short never mend what they get wrong, so a plain one follows each. */
    own->needs_settling = longest < 0.5;
    *is_found = 1;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        TF_TRY(try_step(own, leg, step));
        double rise = own->trial.loss - own->here.loss;
        double end_slope = dot(own->direction, own->trial.gradient, own->count);
        int is_lower = rise <= 1e-4 * step * slope || (rise <= slack && end_slope <= -0.8 * slope);
        /* A fall that the slope does not explain may be a cancellation gone wrong. */
        if (!is_lower || rise < 20 * step * slope - slack)
            high = step;
        else if (end_slope < 0.9 * slope && step < longest)
            low = step;
        else
            return TF_OK;
        if (high == 0)
            step = 8 * step < longest ? 8 * step : longest;
        else if (low == 0)
            step *= clamped(slope / (slope - end_slope), 0.1, 0.5);
        else
            step = (low + high) / 2;
    }
    *is_found = low > 0;
    return *is_found ? try_step(own, leg, low) : TF_OK;
}

static void take_step(tf_descent *own) {
    size_t count = own->count, slot = own->remembered % own->capacity;
    tf_place old = own->here;
    own->here = own->trial, own->trial = old;
    for (size_t at = 0; at < count; at++) {
        old.params[at] = own->here.params[at] - old.params[at];
        earn_reach(own, at, old.params[at]);
        old.gradient[at] = own->here.gradient[at] - old.gradient[at];
        watch_ramp(own, at, old.params[at], old.gradient[at]);
    }
    double product = dot(old.params, old.gradient, count);
    if (!(product > 0 && __builtin_isfinite(product))) return;
    memcpy(own->moves + slot * count, old.params, count * sizeof(double));
    memcpy(own->turns + slot * count, old.gradient, count * sizeof(double));
    own->products[slot] = product, own->remembered++;
}

static void copy_place(tf_place *to, const tf_place *from, size_t count) {
    memcpy(to->params, from->params, count * sizeof(double));
    memcpy(to->gradient, from->gradient, count * sizeof(double));
    to->loss = from->loss;
}

/* Moves `trial` by one step of Rprop. `base` has the gradient before. Returns whether some
 * parameter has not turned back for a while. */
static int stride(tf_descent *own) {
    int is_travelling = 0;
    for (size_t at = 0; at < own->count; at++) {
        double slope = own->trial.gradient[at], before = own->base.gradient[at];
        int has_turned = before != 0 && (slope > 0) != (before > 0);
        int is_fading = fabs(slope) < fabs(before) / 2 && fabs(slope) * own->strides[at] < NO_GAIN;
        if (slope == 0 || (is_fading && !has_turned)) continue;
        own->strides[at] *= has_turned ? 0.6 : before != 0 ? 1.25 : 1;
        own->runs[at] = has_turned ? 0 : own->runs[at] + 1;
        own->base.gradient[at] = has_turned ? 0 : slope;
        if (!has_turned) own->trial.params[at] -= __builtin_copysign(own->strides[at], slope);
        is_travelling |= own->runs[at] >= SETTLED_RUN;
    }
    return is_travelling;
}

/* Each parameter follows the sign of its own gradient, by Riedmiller and Braun's Rprop. That
 * crosses plateaus, and serves where one term of the loss drowns the others. Fresh draws keep a
 * scale from following the error of fixed ones. It ends at the best place that it saw. */
static int32_t follow_signs(tf_descent *own, const tf_leg *leg) {
    copy_place(&own->trial, &own->here, own->count);
    for (size_t at = 0; at < own->count; at++) {
        own->strides[at] = PROBE_LENGTH * clamped(own->units[at], 0, 1);
        own->base.gradient[at] = own->runs[at] = own->ramps[at] = 0;
    }
    double mark = own->here.loss;
    for (int done = 0, calm = 0; done < MOST_STRIDES && calm < 2 * SETTLED_RUN; done++) {
        calm = stride(own) || own->here.loss < mark - 1 ? 0 : calm + 1;
        if (!calm) mark = own->here.loss;
        TF_TRY(own->evaluate(own->context, &own->trial, leg->particles));
        if (own->trial.loss < own->here.loss) {
            own->record(own->context, own->here.loss);
            copy_place(&own->here, &own->trial, own->count);
        }
        if (leg->particles > 1 && !__builtin_isnan(own->trial.loss))
            TF_TRY(own->evaluate(own->context, &own->trial, -leg->probe_particles));
        if (!__builtin_isnan(own->trial.loss)) continue;
        copy_place(&own->trial, &own->here, own->count);
        for (size_t at = 0; at < own->count; at++)
            own->strides[at] /= 4, own->base.gradient[at] = own->runs[at] = 0;
    }
    return TF_OK;
}

int32_t tf_descend(tf_descent *own, tf_leg *leg) {
    double loss_at_restart = __builtin_inf();
    int64_t restart = 0;
    leg->has_arrived = leg->is_stuck = 0;
    if (leg->is_first) {
        for (size_t at = 0; at < own->count; at++)
            own->units[at] = own->reach[at] = own->depth[at] = 1;
        tf_descent_forget(own);
        TF_TRY(follow_signs(own, leg));
    }
    for (int64_t done = 0; done < leg->most_iterations; done++) {
        if (done % MEASURE_EVERY == 0) TF_TRY(measure_units(own, leg));
        own->record(own->context, own->losses[done] = own->here.loss);
        double slope = choose_direction(own);
        int is_settling = own->needs_settling;
        int has_moved = 0;
        if (slope < -NO_SLOPE) TF_TRY(search_line(own, leg, slope, &has_moved));
        if (has_moved) take_step(own);
        if (is_settling) {
            own->needs_settling = 0;
            continue;
        }

        /* In a narrow valley the gains pause, and for longer the longer the way has been. */
        int64_t span = done / 3 > leg->patience ? done / 3 : leg->patience, since = done + 1 - span;
        if (has_moved && (since < restart || own->losses[since] - own->here.loss > leg->tolerance))
            continue;
        TF_TRY(measure_units(own, leg));
        double steepest = steepest_slope(own), loss = own->here.loss;
        int is_stuck = loss_at_restart - loss <= leg->tolerance;
        /* A step that was cut short gains little, however much the slope promised. */
        int is_near = steepest < NEARLY_LEVEL && -slope < NEARLY_LEVEL + 10 * leg->tolerance;
        int is_level = is_near && steepest < LEVEL && (has_moved || -slope < leg->tolerance);
        if (leg->is_first || (is_stuck && !is_near)) {
            TF_TRY(follow_signs(own, leg));
            if (loss - own->here.loss > leg->roughness) is_stuck = is_level = 0;
            done += 2 * SETTLED_RUN * !(is_stuck || is_level);
        }
        if (is_stuck || is_level) {
            leg->has_arrived = is_near, leg->is_stuck = !is_near;
            break;
        }
        loss_at_restart = own->here.loss, restart = done + 1;
        TF_TRY(measure_units(own, leg));
        tf_descent_forget(own);
    }
    return TF_OK;
}
