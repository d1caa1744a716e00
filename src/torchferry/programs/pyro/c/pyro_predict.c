/* The procedures pyro.predict and pyro.predict_prior. */
#include "pyro_calls.h"
#include "pyro_rng.h"

/* Before draw number n, each leading argument moves on by n times its `strides`. */
static int32_t predict(tf_request *request, tf_bound *bound, const int64_t *stack,
                       int32_t latent_count, const size_t *strides) {
    int64_t seed, count = stack[0] * stack[1];
    TF_TRY(PYRO_PREDICT_READ_SEED(request, &seed)); /* the first input of both */
    TF_TRY(tf_declare_results(request, bound, 0, 2, stack));
    tf_session *session = request->session;
    if (!session) return TF_OK;
    for (int32_t at = 0; at < latent_count; at++)
        if (!(bound->arguments[at] = tf_elements(request, PYRO_PREDICT_IN_LATENTS + at)))
            return TF_NO_RESOURCES;
    tf_random own = session->random;
    session->random = tf_generator_for(seed, TF_FOR_PREDICTION, 0);
    int32_t status = TF_OK;
    for (int64_t draw = 0; draw < count; draw++) {
        if ((status = tf_run_bound(bound, 0, request->error))) break;
        tf_store_results(bound, request->outputs, draw);
        for (int32_t at = 0; at < latent_count; at++)
            bound->arguments[at] = (char *)bound->arguments[at] + strides[at];
        tf_session_report(session, draw, count);
    }
    session->random = own;
    return status;
}

int32_t tf_serve_pyro_predict_prior(tf_request *request) {
    TF_TRY(tf_expect_counts(request, PYRO_PREDICT_PRIOR_IN_DATA + tf_pyro_inputs("pyro.prior"),
                            tf_pyro_outputs("pyro.prior")));
    int64_t stack[] = {1, 0};
    TF_TRY(PYRO_PREDICT_PRIOR_READ_DRAWS(request, &stack[1]));
    tf_bound prior;
    TF_TRY(tf_bind(request, &prior, "pyro.prior", NULL, 0, PYRO_PREDICT_PRIOR_IN_DATA));
    return predict(request, &prior, stack, 0, NULL);
}

int32_t tf_serve_pyro_predict(tf_request *request) {
    const tf_method *method = tf_find_method("pyro.conditional");
    TF_TRY(tf_expect_counts(request, PYRO_PREDICT_IN_LATENTS + method->input_count,
                            method->output_count));
    int32_t count = method->input_count - tf_pyro_inputs("pyro.prior");
    tf_input *draws = tf_borrow(request, count, sizeof *draws);
    size_t *strides = tf_borrow(request, count, sizeof *strides);
    if (!draws || !strides) return TF_NO_RESOURCES;

    /* The first latent says how many chains and draws the others must have. */
    int64_t shape[2 + TF_MAX_RANK];
    for (int32_t axis = 0; axis < 2 + TF_MAX_RANK; axis++) shape[axis] = -1;
    for (int32_t at = 0; at < count; at++) {
        const tf_argument *latent = &method->inputs[at];
        const tf_input *given = &request->inputs[PYRO_PREDICT_IN_LATENTS + at];
        TF_TRY(tf_expect_input(request, PYRO_PREDICT_IN_LATENTS + at, latent->name, latent->dtype,
                               2 + latent->rank, shape));
        shape[0] = given->shape[0], shape[1] = given->shape[1];
        if (!shape[0] || !shape[1] || (double)shape[0] * (double)shape[1] > PYRO_NUTS_MOST_DRAWS)
            return tf_fail(request->error, TF_BAD_ARGUMENT,
                           "fit: expected from one to a billion draws");
        draws[at] = (tf_input){given->data, given->dtype, latent->rank, given->shape + 2, NULL};
        strides[at] = tf_dtype_bytes(given->dtype);
        for (int32_t axis = 2; axis < given->rank; axis++) strides[at] *= given->shape[axis];
    }
    tf_bound conditional;
    TF_TRY(tf_bind(request, &conditional, method->name, draws, count,
                   PYRO_PREDICT_IN_LATENTS + count));
    return predict(request, &conditional, shape, count, strides);
}
