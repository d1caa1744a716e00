/* The procedure pyro.nuts. docs/reference/procedures.md lists its inputs and outputs. */
#include "pyro_start.h"
#include "pyro_warmup.h"

#define REPORTS_PER_CHAIN 256
#define START_RADIUS 2

/* What one thread needs to run chain after chain. */
typedef struct worker {
    tf_chain chain;
    tf_warmup warmup;
    tf_bound sites;
    double *positions; /* of every draw; sites come afterwards, so that gradients are repeats */
    tf_session *spawned;
    int32_t status;
    tf_error error;
} worker;

typedef struct job {
    tf_request *request;
    int64_t warmup, draws, chains, seed, depth, is_dense, size;
    double target;
    tf_bound origin, density, sites;
    worker *workers;
    int64_t worker_count;
    int64_t next_chain, transitions; /* atomic */
} job;

static int64_t mass_rows(const job *work) {
    return work->is_dense ? work->size : 1;
}

static double *row_of(const job *work, int32_t output, int64_t row, int64_t length) {
    return (double *)work->request->outputs[output].data + row * length;
}

static int32_t check_start(const job *work) {
    static const int64_t any[] = {-1, -1, -1};
    const tf_request *request = work->request;
    TF_TRY(PYRO_NUTS_EXPECT_START(request, any));
    TF_TRY(PYRO_NUTS_EXPECT_START_STEP_SIZE(request, any));
    TF_TRY(PYRO_NUTS_EXPECT_START_INVERSE_MASS(request, any));
    const int64_t *start = request->inputs[PYRO_NUTS_IN_START].shape,
                  *mass = request->inputs[PYRO_NUTS_IN_START_INVERSE_MASS].shape;
    if (start[0] && start[1] != work->size)
        return tf_refuse_start(request->error, "latent values", work->size, start[1]);
    const int64_t wanted[] = {-1, mass[1] == 1 ? 1 : work->size, work->size};
    if (!mass[0]) return TF_OK;
    return PYRO_NUTS_EXPECT_START_INVERSE_MASS(request, wanted);
}

static int32_t read_inputs(job *work) {
    tf_request *request = work->request;
    TF_TRY(tf_expect_counts(request, PYRO_NUTS_IN_DATA + tf_pyro_inputs("pyro.origin"),
                            PYRO_NUTS_OUT_SITES + tf_pyro_outputs("pyro.sites")));
    TF_TRY(PYRO_NUTS_READ_WARMUP(request, &work->warmup));
    TF_TRY(PYRO_NUTS_READ_DRAWS(request, &work->draws));
    TF_TRY(PYRO_NUTS_READ_CHAINS(request, &work->chains));
    TF_TRY(PYRO_NUTS_READ_SEED(request, &work->seed));
    TF_TRY(PYRO_NUTS_READ_TARGET_ACCEPT(request, &work->target));
    TF_TRY(PYRO_NUTS_READ_MAX_DEPTH(request, &work->depth));
    TF_TRY(PYRO_NUTS_READ_DENSE_MASS(request, &work->is_dense));
    TF_TRY(tf_bind_origin(request, &work->origin, PYRO_NUTS_IN_DATA, &work->size));
    TF_TRY(tf_bind_vector(request, &work->density, "log_density", work->size, PYRO_NUTS_IN_DATA));
    TF_TRY(tf_bind_vector(request, &work->sites, "pyro.sites", work->size, PYRO_NUTS_IN_DATA));
    return check_start(work);
}

static int32_t declare_outputs(const job *work) {
    const tf_request *request = work->request;
    const int64_t points[] = {work->chains, work->size}, stack[] = {work->chains, work->draws};
    const int64_t masses[] = {work->chains, mass_rows(work), work->size};
    TF_TRY(PYRO_NUTS_DECLARE_LAST_POSITION(request, points));
    TF_TRY(PYRO_NUTS_DECLARE_LAST_STEP_SIZE(request, points));
    TF_TRY(PYRO_NUTS_DECLARE_INVERSE_MASS(request, masses));
    TF_TRY(PYRO_NUTS_DECLARE_LP(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_ENERGY(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_ACCEPTANCE_RATE(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_STEP_SIZE(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_TREE_DEPTH(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_N_STEPS(request, stack));
    TF_TRY(PYRO_NUTS_DECLARE_DIVERGING(request, stack));
    return tf_declare_results(request, &work->sites, PYRO_NUTS_OUT_SITES, 2, stack);
}

static int32_t open_worker(job *work, worker *own) {
    tf_request *request = work->request;
    tf_chain *chain = &own->chain;
    chain->density = work->density, own->sites = work->sites;
    if (work->worker_count > 1) {
        TF_TRY(tf_session_spawn(request->session, &own->spawned, request->error));
        TF_TRY(tf_rebind(request, &chain->density, own->spawned));
        TF_TRY(tf_rebind(request, &own->sites, own->spawned));
    }
    chain->error = &own->error;
    chain->size = (size_t)work->size;
    chain->is_dense = (int)work->is_dense, chain->most_depth = (int)work->depth;
    own->warmup.length = work->warmup, own->warmup.target = work->target;
    TF_TRY(tf_chain_open(request, chain));
    TF_TRY(tf_warmup_open(request, &own->warmup, chain));
    own->sites.arguments[0] = chain->position;
    own->positions = tf_borrow(request, work->draws, work->size * sizeof(double));
    return own->positions ? TF_OK : TF_NO_RESOURCES;
}

/* `earlier` has `rows` rows: 0 if there is none, or 1 for a diagonal. */
static void set_mass(const job *work, double *mass, const double *earlier, int64_t rows) {
    int64_t size = work->size;
    for (int64_t row = 0; row < mass_rows(work); row++) {
        for (int64_t column = 0; column < size; column++) {
            int64_t whole_row = work->is_dense ? row : column;
            *mass++ = rows > 1              ? earlier[whole_row * size + column]
                      : whole_row != column ? 0
                      : rows                ? earlier[column]
                                            : 1;
        }
    }
}

/* Puts each chain's first state in the outputs that will hold its last. That is done here, and
 * not in the tasks, so that errors do not depend on the threads. */
static int32_t choose_starts(job *work) {
    tf_request *request = work->request;
    tf_error *error = request->error;
    const tf_input *inputs = request->inputs;
    int64_t size = work->size, starts = inputs[PYRO_NUTS_IN_START].shape[0],
            steps = inputs[PYRO_NUTS_IN_START_STEP_SIZE].shape[0];
    int64_t masses = inputs[PYRO_NUTS_IN_START_INVERSE_MASS].shape[0],
            rows = masses ? inputs[PYRO_NUTS_IN_START_INVERSE_MASS].shape[1] : 0;
    const double *start = tf_elements(request, PYRO_NUTS_IN_START),
                 *step = tf_elements(request, PYRO_NUTS_IN_START_STEP_SIZE);
    const double *mass = tf_elements(request, PYRO_NUTS_IN_START_INVERSE_MASS);
    if (!start || !step || !mass) return TF_NO_RESOURCES;
    TF_TRY(tf_run_bound(&work->origin, 0, error));
    double *position = work->density.arguments[0] = work->workers->positions;
    for (int64_t index = 0; index < work->chains; index++) {
        if (starts) {
            memcpy(position, start + index % starts * size, (size_t)size * sizeof *start);
            TF_TRY(tf_run_bound(&work->density, index > 0, error));
            if (!tf_all_finite(position, (size_t)size) || !tf_results_are_finite(&work->density))
                return tf_fail(error, TF_BAD_VALUE,
                               "start: with these data, the log density or its gradient is not "
                               "finite there; leave it out to start afresh");
        } else {
            tf_rng rng = tf_rng_for(work->seed, TF_FOR_START, index);
            TF_TRY(tf_find_start(&work->density, &work->origin, START_RADIUS, rng, error));
        }
        memcpy(row_of(work, PYRO_NUTS_OUT_LAST_POSITION, index, size), position,
               (size_t)size * sizeof *start);

        double own_step = *row_of(work, PYRO_NUTS_OUT_LAST_STEP_SIZE, index, 1) =
            steps ? step[index % steps] : 0;
        if (steps && !(own_step > 0 && __builtin_isfinite(own_step)))
            return tf_fail(error, TF_BAD_VALUE, "start_step_size: expected positive numbers");
        double *own_mass = row_of(work, PYRO_NUTS_OUT_INVERSE_MASS, index, mass_rows(work) * size);
        set_mass(work, own_mass, masses ? mass + index % masses * rows * size : NULL, rows);
        if (masses && !tf_set_inverse_mass(&work->workers->chain, own_mass))
            return tf_fail(error, TF_BAD_VALUE, "start_inverse_mass: it is not positive definite");
    }
    return TF_OK;
}

static void record(const job *work, const tf_chain *chain, int64_t place) {
    const tf_output *outputs = work->request->outputs;
    ((double *)outputs[PYRO_NUTS_OUT_LP].data)[place] = chain->draw.log_density;
    ((double *)outputs[PYRO_NUTS_OUT_ENERGY].data)[place] = chain->draw.energy;
    ((double *)outputs[PYRO_NUTS_OUT_ACCEPTANCE_RATE].data)[place] = chain->transition.acceptance;
    ((double *)outputs[PYRO_NUTS_OUT_STEP_SIZE].data)[place] = chain->step_size;
    ((int64_t *)outputs[PYRO_NUTS_OUT_TREE_DEPTH].data)[place] = chain->transition.depth;
    ((int64_t *)outputs[PYRO_NUTS_OUT_N_STEPS].data)[place] = chain->transition.steps;
    ((uint8_t *)outputs[PYRO_NUTS_OUT_DIVERGING].data)[place] =
        (uint8_t)chain->transition.has_diverged;
}

static int32_t run_chain(job *work, worker *own, int64_t index) {
    tf_request *request = work->request;
    tf_chain *chain = &own->chain;
    int64_t size = work->size, length = work->warmup + work->draws;
    size_t bytes = (size_t)size * sizeof(double);
    double *last = row_of(work, PYRO_NUTS_OUT_LAST_POSITION, index, size);
    chain->rng = tf_rng_for(work->seed, TF_FOR_NUTS, index);
    chain->density.session->random = tf_generator_for(work->seed, TF_FOR_MODEL, index);
    chain->step_size = *row_of(work, PYRO_NUTS_OUT_LAST_STEP_SIZE, index, 1);
    own->warmup.inverse_mass =
        row_of(work, PYRO_NUTS_OUT_INVERSE_MASS, index, mass_rows(work) * size);
    own->warmup.has_earlier_mass = request->inputs[PYRO_NUTS_IN_START_INVERSE_MASS].shape[0] > 0;
    tf_set_inverse_mass(chain, own->warmup.inverse_mass);
    TF_TRY(tf_chain_set_position(chain, last));
    TF_TRY(tf_warmup_begin(&own->warmup, chain));

    int64_t batch = length / REPORTS_PER_CHAIN + 1, unreported = 0;
    for (int64_t draw = -work->warmup; draw < work->draws; draw++) {
        TF_TRY(tf_chain_transition(chain));
        if (draw < 0) {
            TF_TRY(tf_warmup_learn(&own->warmup, chain, draw + work->warmup));
        } else {
            record(work, chain, index * work->draws + draw);
            memcpy(own->positions + draw * size, chain->draw.position, bytes);
        }
        if (++unreported < batch) continue;
        int64_t done = __atomic_add_fetch(&work->transitions, unreported, __ATOMIC_RELAXED);
        tf_session_report(request->session, done, work->chains * length + 1);
        unreported = 0;
    }
    memcpy(last, chain->draw.position, bytes);
    *row_of(work, PYRO_NUTS_OUT_LAST_STEP_SIZE, index, 1) = chain->step_size;

    for (int64_t draw = 0; draw < work->draws; draw++) {
        memcpy(chain->position, own->positions + draw * size, bytes);
        TF_TRY(tf_run_bound(&own->sites, draw > 0, &own->error));
        tf_store_results(&own->sites, request->outputs + PYRO_NUTS_OUT_SITES,
                         index * work->draws + draw);
    }
    return TF_OK;
}

static void run_worker(const void *shared, int64_t task, int thread) {
    job *work = (job *)shared;
    worker *own = &work->workers[task];
    tf_session *session = work->request->session;
    own->chain.density.asked = own->sites.asked = thread ? NULL : session;
    while (!own->status) {
        int64_t index = __atomic_fetch_add(&work->next_chain, 1, __ATOMIC_RELAXED);
        if (index >= work->chains) return;
        own->status = run_chain(work, own, index);
    }
    __atomic_store_n(&session->is_cancelled, 1, __ATOMIC_RELAXED); /* the others may stop */
}

static void ask_canceller(const void *shared) {
    tf_session_should_stop(((const job *)shared)->request->session, 1);
}

static int32_t run_workers(job *work) {
    tf_request *request = work->request;
    for (int64_t at = 0; at < work->worker_count; at++)
        TF_TRY(open_worker(work, &work->workers[at]));
    request->session->random = tf_generator_for(work->seed, TF_FOR_MODEL, -1);
    TF_TRY(choose_starts(work));
    tf_pool *pool = tf_session_pool(request->session);
    tf_parallel_watching(pool, run_worker, work, work->worker_count,
                         request->session->canceller ? ask_canceller : NULL);
    const worker *failed = NULL;
    for (const worker *own = work->workers; own < work->workers + work->worker_count; own++)
        if (own->status && (!failed || failed->status == TF_CANCELLED)) failed = own;
    if (failed) return tf_fail(request->error, failed->status, failed->error.message);
    /* A canceller that spoke up as the last chain ended still expects TF_CANCELLED. */
    return tf_check_stop(request->session, 0, request->error);
}

int32_t tf_serve_pyro_nuts(tf_request *request) {
    job *work = tf_borrow(request, 1, sizeof *work);
    if (!work) return TF_NO_RESOURCES;
    work->request = request;
    TF_TRY(tf_refuse_unfitted(request->error, "nuts"));
    TF_TRY(read_inputs(work));
    TF_TRY(declare_outputs(work));
    tf_session *session = request->session;
    if (!session) return TF_OK;

    /* A single worker runs in the session itself, whose threads then share each kernel. */
    int64_t threads = tf_session_pool(session) ? session->threads : 1;
    work->worker_count = threads < work->chains ? threads : work->chains;
    if (!(work->workers = tf_borrow(request, work->worker_count, sizeof(worker))))
        return TF_NO_RESOURCES;
    tf_random own = session->random;
    int32_t status = run_workers(work);
    session->random = own;
    for (int64_t at = 0; at < work->worker_count; at++) tf_session_close(work->workers[at].spawned);
    return status;
}
