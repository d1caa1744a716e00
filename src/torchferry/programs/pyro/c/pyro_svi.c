/* The procedures pyro.svi and pyro.svi_traced. docs/reference/procedures.md lists their arguments.
 */
#include "pyro_guides.h"
#include "pyro_optimizers.h"
#include "pyro_start.h"

/* Not zero, where a model's symmetry could hold a point estimate for ever. */
#define START_RADIUS 0.1
#define MOST_SHRINKINGS 12
#define SHRINKING_PARTICLES 16

typedef struct job {
    tf_elbo elbo; /* first, so that `estimate` finds the rest */
    tf_request *request;
    int64_t draws;
    double rate, final_rate;                  /* 0 asks for the optimum, in place of Adam */
    tf_bound origin, objective, sites, extra; /* the last is the Jacobian, or the parameters */
    tf_guide guide;
    tf_rng rng;
    int is_repeat;    /* the objective was the last to run */
    uint8_t *is_used; /* for each latent value: whether the density has depended on it */
} job;

/* pyro.svi_traced begins with the same inputs and outputs as pyro.svi. */
static int32_t read_options(job *work) {
    tf_elbo *elbo = &work->elbo;
    const tf_request *request = elbo->request = work->request;
    TF_TRY(PYRO_SVI_READ_STEPS(request, &elbo->steps));
    TF_TRY(PYRO_SVI_READ_LR(request, &work->rate));
    double most = work->rate ? PYRO_SVI_MOST_FINAL_LR : 0;
    TF_TRY(tf_read_number(request, PYRO_SVI_IN_FINAL_LR, "final_lr", most ? 1 / most : 0, most,
                          most ? "above 0" : "of 0, as lr is", &work->final_rate));
    TF_TRY(PYRO_SVI_READ_PARTICLES(request, &elbo->particles));
    TF_TRY(PYRO_SVI_READ_DRAWS(request, &work->draws));
    return PYRO_SVI_READ_SEED(request, &elbo->seed);
}

static int32_t declare_common(job *work, int32_t first_site) {
    const tf_request *request = work->request;
    const int64_t any = -1, stack[] = {1, work->draws};
    TF_TRY(PYRO_SVI_EXPECT_START(request, &any));
    int64_t given = request->inputs[PYRO_SVI_IN_START].shape[0];
    if (given && given != work->elbo.param_count)
        return tf_refuse_start(request->error, "guide parameters", work->elbo.param_count, given);
    TF_TRY(PYRO_SVI_DECLARE_LOSSES(request, &work->elbo.steps));
    TF_TRY(PYRO_SVI_DECLARE_STATE(request, &work->elbo.param_count));
    return tf_declare_results(request, &work->sites, first_site, 2, stack);
}

static int32_t take_start(job *work, double *params) {
    const double *start = tf_elements(work->request, PYRO_SVI_IN_START);
    if (!start) return TF_NO_RESOURCES;
    memcpy(params, start, (size_t)work->elbo.param_count * sizeof *params);
    if (tf_all_finite(params, (size_t)work->elbo.param_count)) return TF_OK;
    return tf_fail(work->request->error, TF_BAD_VALUE, "start: expected finite numbers");
}

static int seeks_optimum(const job *work) {
    return work->rate == 0 && work->elbo.steps;
}

static int32_t optimize(job *work) {
    if (seeks_optimum(work)) return tf_find_optimum(&work->elbo, 0);
    return tf_run_adam(&work->elbo, work->rate, work->final_rate);
}

static int32_t store_draw(job *work, int64_t draw, int is_repeat, int32_t first_site) {
    tf_request *request = work->request;
    TF_TRY(tf_run_bound(&work->sites, is_repeat, request->error));
    tf_store_results(&work->sites, request->outputs + first_site, draw);
    tf_session_report(request->session, 4 * work->draws + draw, 5 * work->draws);
    return TF_OK;
}

static void add_results(const tf_bound *bound, double *loss, double *gradient) {
    const double *slopes = bound->results[1].data;
    *loss += *(const double *)bound->results[0].data;
    for (int64_t at = 0; at < bound->results[1].shape[0]; at++) gradient[at] += slopes[at];
}

/* The density ignores the observed rows of a site with `obs_mask`. Their scales have no optimum. */
static void freeze_unused_scales(const job *work, double *gradient) {
    for (int64_t at = 0; work->guide.kind != TF_GUIDE_DELTA && at < work->guide.size; at++)
        if (!work->is_used[at]) gradient[work->guide.size + at] = 0;
}

static int32_t estimate_automatic(tf_elbo *elbo, int64_t particles, int64_t sequence, double *loss,
                                  double *gradient) {
    job *work = (job *)elbo;
    tf_bound *density = &work->objective;
    tf_guide *guide = &work->guide;
    const double *z_gradient = density->results[1].data;
    int is_point = guide->kind == TF_GUIDE_DELTA;
    int is_fixed = sequence != TF_NEXT_DRAWS;
    if (is_fixed) work->rng = tf_rng_for(elbo->seed, TF_FOR_SVI, 1 + sequence);
    tf_guide_refresh(guide);
    for (int64_t particle = 0; particle < particles; particle++) {
        /* Antithetic draws cancel the error of a mean. */
        tf_rng *rng = is_fixed && particle % 2 ? NULL : &work->rng;
        *loss += tf_guide_draw(guide, rng, density->arguments[0]);
        TF_TRY(tf_run_bound(density, work->is_repeat, work->request->error));
        work->is_repeat = !is_point;
        *loss -= *(const double *)density->results[0].data;
        tf_guide_add_gradient(guide, z_gradient, gradient);
        for (int64_t at = 0; at < guide->size; at++) work->is_used[at] |= z_gradient[at] != 0;
        if (!is_point) continue;
        /* The mode is that of the constrained values. */
        TF_TRY(tf_run_bound(&work->extra, 0, work->request->error));
        add_results(&work->extra, loss, gradient);
    }
    if (is_fixed) freeze_unused_scales(work, gradient);
    return TF_OK;
}

static void scale_start(tf_guide *guide, double *scale, double factor) {
    for (int64_t at = 0; at < guide->size; at++) guide->params[at] *= factor;
    tf_guide_set_scales(guide, *scale *= factor);
}

/* A small weight on a large covariate can overflow an exponential, or nearly. */
static int32_t shrink_start(job *work, double scale, double *loss) {
    double *gradient = tf_borrow(work->request, 2 * work->guide.size, sizeof(double));
    if (!gradient) return TF_NO_RESOURCES;
    for (int round = 0; round < MOST_SHRINKINGS; round++) {
        double before = *loss;
        *loss = 0;
        TF_TRY(estimate_automatic(&work->elbo, SHRINKING_PARTICLES, 0, loss, gradient));
        if (round && __builtin_isfinite(before) && !(before - *loss > __builtin_fabs(before) / 2))
            break;
        scale_start(&work->guide, &scale, 0.1);
    }
    scale_start(&work->guide, &scale, 10);
    return TF_OK;
}

/* Every guide begins as a rough normal one. That is far cheaper than a multivariate one, and its
 * spread keeps a point out of the funnel of a hierarchical model. */
static int32_t warm_start(job *work, double init_scale) {
    tf_elbo *elbo = &work->elbo;
    tf_guide *guide = &work->guide, wanted = *guide;
    int64_t param_count = elbo->param_count;
    double loss = 0, *params = tf_borrow(work->request, 2 * guide->size, sizeof(double));
    if (!params) return TF_NO_RESOURCES;
    memcpy(params, wanted.params, (size_t)guide->size * sizeof(double));
    guide->kind = TF_GUIDE_NORMAL, elbo->params = guide->params = params;
    elbo->param_count = tf_guide_param_count(guide);
    tf_guide_set_scales(guide, init_scale);
    TF_TRY(shrink_start(work, init_scale, &loss));
    if (__builtin_isfinite(loss)) {
        TF_TRY(tf_find_optimum(elbo, 1));
        int64_t shared = param_count < elbo->param_count ? param_count : elbo->param_count;
        memcpy(wanted.params, params, (size_t)shared * sizeof(double));
    }
    *guide = wanted, elbo->params = wanted.params, elbo->param_count = param_count;
    return TF_OK;
}

static int32_t fit_automatic(job *work, double init_scale) {
    tf_request *request = work->request;
    tf_guide *guide = &work->guide;
    size_t size = (size_t)guide->size, bytes = size * sizeof(double);
    double *z = tf_borrow(request, 5, bytes), *params = request->outputs[PYRO_SVI_OUT_STATE].data;
    if (!z || !(work->is_used = tf_borrow(request, size, 1))) return TF_NO_RESOURCES;
    work->rng = tf_rng_for(work->elbo.seed, TF_FOR_SVI, 0);
    work->elbo.estimate = estimate_automatic, work->elbo.params = params;
    work->elbo.losses = request->outputs[PYRO_SVI_OUT_LOSSES].data,
    work->elbo.latent_count = guide->size;
    work->objective.arguments[0] = work->extra.arguments[0] = work->sites.arguments[0] = z;
    guide->params = params, guide->scales = z + size, guide->slopes = z + 2 * size;
    guide->noise = z + 3 * size, guide->mixed = z + 4 * size;
    if (request->inputs[PYRO_SVI_IN_START].shape[0]) {
        TF_TRY(take_start(work, params));
    } else {
        tf_rng rng = tf_rng_for(work->elbo.seed, TF_FOR_START, 0);
        TF_TRY(tf_run_bound(&work->origin, 0, request->error));
        TF_TRY(tf_find_start(&work->objective, &work->origin, START_RADIUS, rng, request->error));
        memset(params, 0, (size_t)work->elbo.param_count * sizeof *params);
        memcpy(params, z, bytes);
        tf_guide_set_scales(guide, init_scale);
        if (seeks_optimum(work)) TF_TRY(warm_start(work, init_scale));
    }
    TF_TRY(optimize(work));

    tf_guide_refresh(guide);
    memcpy(request->outputs[PYRO_SVI_OUT_LOC].data, params, bytes);
    tf_guide_write_scale(guide, request->outputs[PYRO_SVI_OUT_SCALE].data);
    tf_rng rng = tf_rng_for(work->elbo.seed, TF_FOR_GUIDE, 0);
    for (int64_t draw = 0; draw < work->draws; draw++) {
        tf_guide_draw(guide, &rng, z);
        TF_TRY(store_draw(work, draw, draw > 0, PYRO_SVI_OUT_SITES));
    }
    return TF_OK;
}

int32_t tf_serve_pyro_svi(tf_request *request) {
    job *work = tf_borrow(request, 1, sizeof *work);
    if (!work) return TF_NO_RESOURCES;
    work->request = request;
    tf_guide *guide = &work->guide;
    double init_scale;
    TF_TRY(tf_refuse_unfitted(request->error, "an automatic guide"));
    TF_TRY(tf_expect_counts(request, PYRO_SVI_IN_DATA + tf_pyro_inputs("pyro.origin"),
                            PYRO_SVI_OUT_SITES + tf_pyro_outputs("pyro.sites")));
    TF_TRY(read_options(work));
    TF_TRY(PYRO_SVI_READ_GUIDE(request, &guide->kind));
    TF_TRY(PYRO_SVI_READ_INIT_SCALE(request, &init_scale));
    TF_TRY(tf_bind_origin(request, &work->origin, PYRO_SVI_IN_DATA, &guide->size));
    TF_TRY(tf_bind_vector(request, &work->objective, "log_density", guide->size, PYRO_SVI_IN_DATA));
    TF_TRY(tf_bind_vector(request, &work->extra, "pyro.jacobian", guide->size, PYRO_SVI_IN_DATA));
    TF_TRY(tf_bind_vector(request, &work->sites, "pyro.sites", guide->size, PYRO_SVI_IN_DATA));
    work->elbo.param_count = tf_guide_param_count(guide);
    const int64_t scale[] = {tf_guide_scale_rows(guide), guide->size};
    TF_TRY(declare_common(work, PYRO_SVI_OUT_SITES));
    TF_TRY(PYRO_SVI_DECLARE_LOC(request, &guide->size));
    TF_TRY(PYRO_SVI_DECLARE_SCALE(request, scale));
    if (!request->session) return TF_OK;
    tf_random own = request->session->random;
    request->session->random = tf_generator_for(work->elbo.seed, TF_FOR_MODEL, 0);
    int32_t status = fit_automatic(work, init_scale);
    request->session->random = own;
    return status;
}

static int32_t estimate_traced(tf_elbo *elbo, int64_t particles, int64_t sequence, double *loss,
                               double *gradient) {
    job *work = (job *)elbo;
    if (sequence != TF_NEXT_DRAWS)
        work->request->session->random = tf_generator_for(elbo->seed, TF_FOR_SVI, 1 + sequence);
    for (int64_t particle = 0; particle < particles; particle++) {
        TF_TRY(tf_run_bound(&work->objective, work->is_repeat, work->request->error));
        work->is_repeat = 1;
        add_results(&work->objective, loss, gradient);
    }
    return TF_OK;
}

static int32_t fit_traced(job *work) {
    tf_request *request = work->request;
    double *params = work->origin.results[0].data;
    work->objective.arguments[0] = work->extra.arguments[0] = work->sites.arguments[0] = params;
    TF_TRY(request->inputs[PYRO_SVI_IN_START].shape[0]
               ? take_start(work, params)
               : tf_run_bound(&work->origin, 0, request->error));
    work->elbo.estimate = estimate_traced, work->elbo.params = params;
    work->elbo.losses = request->outputs[PYRO_SVI_OUT_LOSSES].data;
    TF_TRY(optimize(work));
    tf_store_results(&work->origin, request->outputs + PYRO_SVI_OUT_STATE, 0);
    for (int64_t draw = 0; draw < work->draws; draw++)
        TF_TRY(store_draw(work, draw, 0, PYRO_SVI_TRACED_OUT_SITES));
    TF_TRY(tf_run_bound(&work->extra, 0, request->error));
    int32_t first_param = PYRO_SVI_TRACED_OUT_SITES + work->sites.call.method->output_count;
    tf_store_results(&work->extra, request->outputs + first_param, 0);
    return TF_OK;
}

int32_t tf_serve_pyro_svi_traced(tf_request *request) {
    job *work = tf_borrow(request, 1, sizeof *work);
    if (!work) return TF_NO_RESOURCES;
    work->request = request;
    int32_t first_param = PYRO_SVI_TRACED_OUT_SITES + tf_pyro_outputs("pyro.guide");
    TF_TRY(tf_expect_counts(request, PYRO_SVI_TRACED_IN_DATA + tf_pyro_inputs("pyro.guide_start"),
                            first_param + tf_pyro_outputs("pyro.params")));
    TF_TRY(read_options(work));
    TF_TRY(tf_bind(request, &work->origin, "pyro.origin", NULL, 0, PYRO_SVI_TRACED_IN_DATA));
    work->elbo.latent_count = work->origin.results[0].shape[0];
    TF_TRY(tf_bind(request, &work->origin, "pyro.guide_start", NULL, 0, PYRO_SVI_TRACED_IN_DATA));
    int64_t count = work->elbo.param_count = work->origin.results[0].shape[0];
    TF_TRY(tf_bind_vector(request, &work->objective, "pyro.elbo", count, PYRO_SVI_TRACED_IN_DATA));
    TF_TRY(tf_bind_vector(request, &work->sites, "pyro.guide", count, PYRO_SVI_TRACED_IN_DATA));
    TF_TRY(tf_bind_vector(request, &work->extra, "pyro.params", count, PYRO_SVI_TRACED_IN_DATA));
    TF_TRY(declare_common(work, PYRO_SVI_TRACED_OUT_SITES));
    TF_TRY(tf_declare_results(request, &work->extra, first_param, 0, NULL));
    if (!request->session) return TF_OK;
    tf_random own = request->session->random;
    request->session->random = tf_generator_for(work->elbo.seed, TF_FOR_SVI, 0);
    int32_t status = fit_traced(work);
    request->session->random = own;
    return status;
}
