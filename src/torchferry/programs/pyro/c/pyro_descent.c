#include "pyro_descent.h"

#define fabs __builtin_fabs
#define sqrt __builtin_sqrt

enum { PROBES = 4, MOST_ROUNDS = 30, MEASURE_EVERY = 25, MOST_TRIES = 30 };
enum { MOST_RPROP_STEPS = 600, SETTLED_RUN = 12 };
enum { LEAST_MEMORY = 8, MOST_MEMORY = 256, MEMORY_NUMBERS = 1 << 18 };
/* In units. So long a probe sees past a kink, and past the rounding of float32. */
#define PROBE_LENGTH 0.1
/* A unit that has changed by this factor makes the history worthless. */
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

int32_t tf_descent_open(tf_request *request, tf_descent *self) {
    double **vectors[] = {
        &self->current.params, &self->current.gradient,
        &self->trial.params,   &self->trial.gradient,
        &self->units,          &self->base.gradient,
        &self->past_units,     &self->reach,
        &self->direction,      &self->responses,
        &self->rprop_sizes,    &self->runs,
        &self->depth,          &self->ramps,
    };
    size_t count = self->count, many = sizeof vectors / sizeof *vectors;
    self->capacity = (size_t)clamped(MEMORY_NUMBERS / (count + 1.0), LEAST_MEMORY, MOST_MEMORY);
    double *room = tf_borrow(request, many + 2 * self->capacity, (uint64_t)count * sizeof(double));
    self->products = tf_borrow(request, 2 * self->capacity + TF_MOST_ITERATIONS, sizeof(double));
    if (!room || !self->products) return TF_NO_RESOURCES;
    for (size_t at = 0; at < many; at++, room += count) *vectors[at] = room;
    self->param_changes = room, self->gradient_changes = room + self->capacity * count;
    self->weights = self->products + self->capacity, self->losses = self->weights + self->capacity;
    return TF_OK;
}

void tf_descent_forget(tf_descent *self) {
    self->remembered = 0;
    memcpy(self->past_units, self->units, self->count * sizeof(double));
}

/* Leaves in `responses` how much each gradient answers to random moves of all the parameters. */
static int32_t probe(tf_descent *self, int64_t particles) {
    memset(self->responses, 0, self->count * sizeof(double));
    for (int probes = 0; probes < PROBES; probes++) {
        tf_rng_normals(&self->rng, self->direction, self->count);
        for (size_t at = 0; at < self->count; at++)
            self->trial.params[at] =
                self->current.params[at] + PROBE_LENGTH * self->units[at] * self->direction[at];
        TF_TRY(self->evaluate(self->context, &self->trial, particles));
        if (__builtin_isnan(self->trial.loss)) break;
        for (size_t at = 0; at < self->count; at++) {
            double change = self->trial.gradient[at] - self->base.gradient[at];
            change *= self->units[at] / PROBE_LENGTH;
            self->responses[at] += change * change / PROBES;
        }
    }
    return TF_OK;
}

/* Scales the Hessian until each of its rows has a norm near 1, from products with it alone. */
static int32_t measure_units(tf_descent *self, const tf_stage *stage) {
    self->base.params = self->current.params;
    TF_TRY(self->evaluate(self->context, &self->base, stage->probe_particles));
    for (int round = 0, is_settled = 0; round < MOST_ROUNDS && !is_settled; round++) {
        TF_TRY(probe(self, stage->probe_particles));
        is_settled = 1;
        for (size_t at = 0; at < self->count; at++) {
            if (self->responses[at] == 0 && self->base.gradient[at] == 0) continue; /* unused */
            double factor = clamped(1 / sqrt(sqrt(self->responses[at])), 1.0 / 16, 4);
            if (__builtin_isnan(self->trial.loss)) factor = 1.0 / 4;
            self->units[at] = clamped(self->units[at] * factor, 1e-100, 1e100);
            is_settled &= factor > 1.0 / 3 && factor < 3;
        }
    }
    self->has_units = !__builtin_isnan(self->trial.loss);
    for (size_t at = 0; at < self->count; at++) {
        double drift = self->units[at] / self->past_units[at];
        if (drift > MOST_DRIFT || drift * MOST_DRIFT < 1) tf_descent_forget(self);
    }
    return TF_OK;
}

static double steepest_slope(const tf_descent *self) {
    double steepest = self->has_units ? 0 : __builtin_inf();
    for (size_t at = 0; at < self->count; at++)
        steepest = larger(steepest, fabs(self->current.gradient[at]) * self->units[at]);
    return steepest;
}

/* The two-loop recursion. Returns the loss's slope along the direction. */
static double lbfgs_direction(tf_descent *self) {
    size_t count = self->count, end = self->remembered;
    size_t first = self->needs_settling ? end : end > self->capacity ? end - self->capacity : 0;
    double *direction = self->direction, stretch = 1;
    for (size_t at = 0; at < count; at++) direction[at] = -self->current.gradient[at];
    for (size_t pair = end; pair-- > first;) {
        size_t slot = pair % self->capacity;
        const double *change = self->gradient_changes + slot * count;
        double weight =
            dot(self->param_changes + slot * count, direction, count) / self->products[slot];
        self->weights[slot] = weight;
        for (size_t at = 0; at < count; at++) direction[at] -= weight * change[at];
        if (pair + 1 < end) continue;
        double square = 0;
        for (size_t at = 0; at < count; at++)
            square += (change[at] * self->units[at]) * (change[at] * self->units[at]);
        stretch = self->products[slot] / square;
    }
    for (size_t at = 0; at < count; at++)
        direction[at] *= stretch * self->units[at] * self->units[at];
    for (size_t pair = first; pair < end; pair++) {
        size_t slot = pair % self->capacity;
        double weight =
            dot(self->gradient_changes + slot * count, direction, count) / self->products[slot];
        for (size_t at = 0; at < count; at++)
            direction[at] +=
                (self->weights[slot] - weight) * self->param_changes[slot * count + at];
    }
    for (size_t at = 0; at < count; at++)
        if (direction[at] * self->ramps[at] > 0) direction[at] = 0;
    return dot(direction, self->current.gradient, count);
}

/* Each parameter has a trust region, and a separate one below zero. There it may be the
 * logarithm of a scale, whose collapse costs too little to show beside the others' gains. */
static double longest_step(const tf_descent *self) {
    double excess = 0;
    for (size_t at = 0; at < self->count; at++) {
        double move = self->direction[at], height = larger(self->current.params[at], 0);
        excess = larger(excess, fabs(move) / larger(self->reach[at], self->units[at]));
        if (self->current.params[at] > LOWEST_LOGARITHM)
            excess = larger(excess, -move / (height + self->depth[at]));
    }
    return 1 / excess;
}

static void update_trust_region(tf_descent *self, size_t at, double move) {
    double place = self->current.params[at];
    self->reach[at] = larger(1, larger(0.9 * self->reach[at], 2 * fabs(move)));
    if (move < 0 && place < 0 && self->current.gradient[at] > 0)
        self->depth[at] = larger(self->depth[at], -2 * larger(move, place));
    else if (self->current.gradient[at] < 0)
        self->depth[at] = larger(1, 0.8 * self->depth[at]);
}

/* Where the gradient is constant, as that of a collapsed scale is, the history learns nothing, and
 * would let the parameter climb for ever. */
static void watch_ramp(tf_descent *self, size_t at, double move, double change) {
    double slope = self->current.gradient[at];
    if (fabs(slope - self->ramps[at]) > STEADY * fabs(slope)) self->ramps[at] = 0;
    if (move * slope > LEAST_CLIMB && fabs(change) < STEADY * fabs(slope)) self->ramps[at] = slope;
}

static int32_t try_step(tf_descent *self, const tf_stage *stage, double step) {
    for (size_t at = 0; at < self->count; at++)
        self->trial.params[at] = self->current.params[at] + step * self->direction[at];
    return self->evaluate(self->context, &self->trial, stage->particles);
}

/* By Wolfe's conditions, or by Hager and Zhang's where the loss is too rough to tell. The step is
 * in `trial`, if one is found. */
static int32_t line_search(tf_descent *self, const tf_stage *stage, double slope, int *is_found) {
    double longest = longest_step(self), step = longest < 1 ? longest : 1, low = 0, high = 0;
    double slack = stage->roughness + 1e-13 * fabs(self->current.loss);
    /* Steps that are cut short never mend what they get wrong, so a plain one follows each. */
    self->needs_settling = longest < 0.5;
    *is_found = 1;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        TF_TRY(try_step(self, stage, step));
        double rise = self->trial.loss - self->current.loss;
        double end_slope = dot(self->direction, self->trial.gradient, self->count);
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
    return *is_found ? try_step(self, stage, low) : TF_OK;
}

static void take_step(tf_descent *self) {
    size_t count = self->count, slot = self->remembered % self->capacity;
    tf_iterate old = self->current;
    self->current = self->trial, self->trial = old;
    for (size_t at = 0; at < count; at++) {
        old.params[at] = self->current.params[at] - old.params[at];
        update_trust_region(self, at, old.params[at]);
        old.gradient[at] = self->current.gradient[at] - old.gradient[at];
        watch_ramp(self, at, old.params[at], old.gradient[at]);
    }
    double product = dot(old.params, old.gradient, count);
    if (!(product > 0 && __builtin_isfinite(product))) return;
    memcpy(self->param_changes + slot * count, old.params, count * sizeof(double));
    memcpy(self->gradient_changes + slot * count, old.gradient, count * sizeof(double));
    self->products[slot] = product, self->remembered++;
}

static void copy_iterate(tf_iterate *to, const tf_iterate *from, size_t count) {
    memcpy(to->params, from->params, count * sizeof(double));
    memcpy(to->gradient, from->gradient, count * sizeof(double));
    to->loss = from->loss;
}

/* Moves `trial` by one step of Rprop. `base` has the gradient before. Returns whether some
 * parameter has not turned back for a while. */
static int rprop_step(tf_descent *self) {
    int is_travelling = 0;
    for (size_t at = 0; at < self->count; at++) {
        double slope = self->trial.gradient[at], before = self->base.gradient[at];
        int has_turned = before != 0 && (slope > 0) != (before > 0);
        int is_fading =
            fabs(slope) < fabs(before) / 2 && fabs(slope) * self->rprop_sizes[at] < NO_GAIN;
        if (slope == 0 || (is_fading && !has_turned)) continue;
        self->rprop_sizes[at] *= has_turned ? 0.6 : before != 0 ? 1.25 : 1;
        self->runs[at] = has_turned ? 0 : self->runs[at] + 1;
        self->base.gradient[at] = has_turned ? 0 : slope;
        if (!has_turned) self->trial.params[at] -= __builtin_copysign(self->rprop_sizes[at], slope);
        is_travelling |= self->runs[at] >= SETTLED_RUN;
    }
    return is_travelling;
}

/* Each parameter follows the sign of its own gradient, by Riedmiller and Braun's Rprop. That
 * crosses plateaus, and serves where one term of the loss drowns the others. Fresh draws keep a
 * scale from following the error of fixed ones. It ends at the best iterate that it saw. */
static int32_t run_rprop(tf_descent *self, const tf_stage *stage) {
    copy_iterate(&self->trial, &self->current, self->count);
    for (size_t at = 0; at < self->count; at++) {
        self->rprop_sizes[at] = PROBE_LENGTH * clamped(self->units[at], 0, 1);
        self->base.gradient[at] = self->runs[at] = self->ramps[at] = 0;
    }
    double mark = self->current.loss;
    for (int done = 0, calm = 0; done < MOST_RPROP_STEPS && calm < 2 * SETTLED_RUN; done++) {
        calm = rprop_step(self) || self->current.loss < mark - 1 ? 0 : calm + 1;
        if (!calm) mark = self->current.loss;
        TF_TRY(self->evaluate(self->context, &self->trial, stage->particles));
        if (self->trial.loss < self->current.loss) {
            self->record(self->context, self->current.loss);
            copy_iterate(&self->current, &self->trial, self->count);
        }
        if (stage->particles > 1 && !__builtin_isnan(self->trial.loss))
            TF_TRY(self->evaluate(self->context, &self->trial, -stage->probe_particles));
        if (!__builtin_isnan(self->trial.loss)) continue;
        copy_iterate(&self->trial, &self->current, self->count);
        for (size_t at = 0; at < self->count; at++)
            self->rprop_sizes[at] /= 4, self->base.gradient[at] = self->runs[at] = 0;
    }
    return TF_OK;
}

int32_t tf_descend(tf_descent *self, tf_stage *stage) {
    double loss_at_restart = __builtin_inf();
    int64_t restart = 0;
    stage->has_converged = stage->is_stuck = 0;
    if (stage->is_first) {
        for (size_t at = 0; at < self->count; at++)
            self->units[at] = self->reach[at] = self->depth[at] = 1;
        tf_descent_forget(self);
        TF_TRY(run_rprop(self, stage));
    }
    for (int64_t done = 0; done < stage->most_iterations; done++) {
        if (done % MEASURE_EVERY == 0) TF_TRY(measure_units(self, stage));
        self->record(self->context, self->losses[done] = self->current.loss);
        double slope = lbfgs_direction(self);
        int is_settling = self->needs_settling;
        int has_moved = 0;
        if (slope < -NO_SLOPE) TF_TRY(line_search(self, stage, slope, &has_moved));
        if (has_moved) take_step(self);
        if (is_settling) {
            self->needs_settling = 0;
            continue;
        }

        /* In a narrow valley the gains pause, and for longer the longer the way has been. */
        int64_t span = done / 3 > stage->patience ? done / 3 : stage->patience,
                since = done + 1 - span;
        if (has_moved &&
            (since < restart || self->losses[since] - self->current.loss > stage->tolerance))
            continue;
        TF_TRY(measure_units(self, stage));
        double steepest = steepest_slope(self), loss = self->current.loss;
        int is_stuck = loss_at_restart - loss <= stage->tolerance;
        /* A step that was cut short gains little, however much the slope promised. */
        int is_near = steepest < NEARLY_LEVEL && -slope < NEARLY_LEVEL + 10 * stage->tolerance;
        int is_level = is_near && steepest < LEVEL && (has_moved || -slope < stage->tolerance);
        if (stage->is_first || (is_stuck && !is_near)) {
            TF_TRY(run_rprop(self, stage));
            if (loss - self->current.loss > stage->roughness) is_stuck = is_level = 0;
            done += 2 * SETTLED_RUN * !(is_stuck || is_level);
        }
        if (is_stuck || is_level) {
            stage->has_converged = is_near, stage->is_stuck = !is_near;
            break;
        }
        loss_at_restart = self->current.loss, restart = done + 1;
        TF_TRY(measure_units(self, stage));
        tf_descent_forget(self);
    }
    return TF_OK;
}
