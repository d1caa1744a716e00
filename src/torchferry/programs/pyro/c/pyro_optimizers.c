#include "pyro_optimizers.h"

#include "pyro_descent.h"
#include "pyro_start.h"

/* Adam's, as in PyTorch. */
#define BETA1 0.9
#define BETA2 0.999
#define EPSILON 1e-8

/* With n particles, a mean is off by about 1 / sqrt(n) of its deviation. */
enum { FEWEST_PARTICLES = 16, MOST_FIRST_PARTICLES = 1024, LAST_PARTICLES = 2048, GROWTH = 12 };
enum {
    LEAST_ITERATIONS = 60,
    PARTICLES_PER_STAGE = 100000,
    LONG_PATIENCE = 20,
    SHORT_PATIENCE = 2
};
enum { MOST_RETRIES = 4 };
/* For each parameter: the loss of being off by 2% of a deviation. A point is cheap to pin down. */
#define TOLERANCE 2e-4
#define POINT_TOLERANCE 1e-7

static void record(void *context, double loss) {
    tf_elbo *elbo = context;
    if (elbo->steps_done < elbo->steps) elbo->steps_done++;
    elbo->losses[elbo->steps_done - 1] = loss;
    tf_session_report(elbo->request->session, elbo->steps_done - 1, elbo->steps + elbo->steps / 4);
}

static int32_t not_finite(const tf_elbo *elbo, double loss, const char *advice) {
    tf_error *error = elbo->request->error;
    tf_say(error, __builtin_isfinite(loss) ? "the gradient of the loss" : "the loss");
    tf_say_with(error, " is not finite at step \1 of \2. ", elbo->steps_done, elbo->steps);
    tf_say(error, advice);
    return tf_fail(error, TF_BAD_VALUE,
                   ", and check that the model has a density wherever the guide may draw");
}

int32_t tf_run_adam(tf_elbo *elbo, double rate, double final_rate) {
    size_t count = (size_t)elbo->param_count;
    double *gradient = tf_borrow(elbo->request, 3, (uint64_t)count * sizeof(double));
    if (!gradient) return TF_NO_RESOURCES;
    double *means = gradient + count, *squares = means + count, *params = elbo->params;
    double share = 1 / (double)elbo->particles, decay1 = 1, decay2 = 1;
    double rate_decay = elbo->steps > 1 ? pow(final_rate / rate, 1.0 / (elbo->steps - 1)) : 1;
    for (int64_t step = 0; step < elbo->steps; step++, rate *= rate_decay) {
        double loss = 0;
        memset(gradient, 0, count * sizeof *gradient);
        TF_TRY(elbo->estimate(elbo, elbo->particles, TF_NEXT_DRAWS, &loss, gradient));
        record(elbo, loss * share);

        decay1 *= BETA1, decay2 *= BETA2;
        double step_size = rate / (1 - decay1), bias_correction = 1 / __builtin_sqrt(1 - decay2);
        for (size_t at = 0; at < count; at++) {
            double slope = gradient[at] * share;
            means[at] += (1 - BETA1) * (slope - means[at]);
            squares[at] += (1 - BETA2) * (slope * slope - squares[at]);
            params[at] -=
                step_size * means[at] / (__builtin_sqrt(squares[at]) * bias_correction + EPSILON);
        }
        /* The squares also show a gradient so large that its parameter would never move again. */
        if (!__builtin_isfinite(loss) || !tf_all_finite(squares, count))
            return not_finite(elbo, loss, "Try a smaller lr");
    }
    return TF_OK;
}

static int32_t evaluate(void *context, tf_iterate *place, int64_t particles) {
    tf_elbo *elbo = context;
    size_t count = (size_t)elbo->param_count;
    memcpy(elbo->params, place->params, count * sizeof(double));
    memset(place->gradient, 0, count * sizeof(double));
    place->loss = 0;
    int64_t sequence = particles < 0 ? ++elbo->sequences : elbo->fixed_sequence;
    if (particles < 0) particles = -particles;
    TF_TRY(elbo->estimate(elbo, particles, sequence, &place->loss, place->gradient));
    place->loss /= (double)particles;
    for (size_t at = 0; at < count; at++) place->gradient[at] /= (double)particles;
    if (!__builtin_isfinite(place->loss) || !tf_all_finite(place->gradient, count))
        place->loss = __builtin_nan("");
    return TF_OK;
}

static int64_t at_least(int64_t value, int64_t least) {
    return value < least ? least : value;
}

/* 1 for a point. A guide with a whole covariance needs more draws than it has dimensions. */
static int32_t count_first_particles(tf_elbo *elbo, tf_descent *descent, int64_t *particles) {
    tf_iterate *current = &descent->current, *other = &descent->trial;
    memcpy(other->params, current->params, descent->count * sizeof(double));
    TF_TRY(evaluate(elbo, current, 1));
    TF_TRY(evaluate(elbo, other, 4));
    int is_point = current->loss == other->loss;
    for (size_t at = 0; at < descent->count; at++)
        is_point &= current->gradient[at] == other->gradient[at];
    int64_t wanted = 8 * (elbo->param_count / at_least(elbo->latent_count, 1));
    if (wanted > MOST_FIRST_PARTICLES) wanted = MOST_FIRST_PARTICLES;
    *particles = is_point ? 1 : at_least(wanted, FEWEST_PARTICLES);
    return TF_OK;
}

/* Few draws can be overfitted. If more of them prefer where the last stage `began`, it goes back.
 */
static int32_t begin_stage(tf_elbo *elbo, tf_descent *descent, tf_stage *stage, tf_iterate *began) {
    size_t bytes = descent->count * sizeof(double);
    tf_iterate *current = &descent->current;
    TF_TRY(evaluate(elbo, current, stage->particles));
    if (!(current->loss <= began->loss + (double)descent->count)) {
        TF_TRY(evaluate(elbo, began, stage->particles));
        if (began->loss < current->loss || __builtin_isnan(current->loss)) {
            memcpy(current->params, began->params, bytes);
            memcpy(current->gradient, began->gradient, bytes);
            current->loss = began->loss, stage->patience = LONG_PATIENCE;
            tf_descent_forget(descent);
        }
    }
    memcpy(began->params, current->params, bytes);
    began->loss = current->loss;
    if (!__builtin_isnan(current->loss)) return TF_OK;
    record(elbo, current->loss);
    return not_finite(elbo, current->loss, "Try another start for the guide");
}

/* The mean loss of fixed draws is an ordinary function, which can be minimised with a line search.
 * Each stage does so with more of them (Burroni, Domke and Sheldon, 2023). */
int32_t tf_find_optimum(tf_elbo *elbo, int is_rough) {
    size_t count = (size_t)elbo->param_count, bytes = count * sizeof(double);
    tf_descent descent = {.count = count, .context = elbo, .evaluate = evaluate, .record = record};
    descent.rng = tf_rng_for(elbo->seed, TF_FOR_START, 1);
    TF_TRY(tf_descent_open(elbo->request, &descent));
    tf_iterate began = {tf_borrow(elbo->request, 2, bytes), NULL, __builtin_inf()};
    if (!began.params) return TF_NO_RESOURCES;
    began.gradient = began.params + count;
    memcpy(began.params, elbo->params, bytes);
    memcpy(descent.current.params, elbo->params, bytes);

    tf_stage stage = {.patience = LONG_PATIENCE, .is_first = 1};
    TF_TRY(count_first_particles(elbo, &descent, &stage.particles));
    int is_point = (stage.probe_particles = stage.particles) == 1;
    int64_t last = at_least(elbo->particles, at_least(LAST_PARTICLES, 8 * stage.particles));
    if (is_point || is_rough) last = stage.particles;
    stage.tolerance = (is_point ? POINT_TOLERANCE : TOLERANCE) * (double)count;
    for (int retries = 0;;) {
        stage.most_iterations = at_least(PARTICLES_PER_STAGE / stage.particles, LEAST_ITERATIONS);
        if (stage.most_iterations > TF_MOST_ITERATIONS) stage.most_iterations = TF_MOST_ITERATIONS;
        /* A rejection sampler's draw jumps now and then, as its parameters change. */
        stage.roughness = stage.tolerance + (is_point ? 0 : 1 / (double)stage.particles);
        TF_TRY(begin_stage(elbo, &descent, &stage, &began));
        TF_TRY(tf_descend(&descent, &stage));
        /* With other draws it takes another way, and the loss jumps at other places. */
        if (stage.is_stuck && stage.is_first && retries++ < MOST_RETRIES) {
            elbo->fixed_sequence = ++elbo->sequences;
            memcpy(descent.current.params, began.params, bytes);
            continue;
        }
        if (stage.particles == last) break;
        stage.is_first = 0;
        stage.patience = stage.has_converged ? SHORT_PATIENCE : LONG_PATIENCE;
        stage.particles = GROWTH * stage.particles < last ? GROWTH * stage.particles : last;
    }
    memcpy(elbo->params, descent.current.params, bytes);
    if (is_rough) return TF_OK;
    while (elbo->steps_done < elbo->steps) record(elbo, descent.current.loss);
    if (stage.has_converged) return TF_OK;
    return tf_fail(elbo->request->error, TF_BAD_VALUE,
                   "svi did not converge: it did not reach an optimum of the ELBO. There may be "
                   "none, as when the posterior is improper, or a point estimate lets a scale fall "
                   "to 0. Try another guide, or nuts; or give steps and lr, to take that many "
                   "steps of Adam and judge the losses yourself");
}
