/* A compiled method, bound to a request's data, for a procedure to run many times. */
#ifndef TF_PYRO_CALLS_H
#define TF_PYRO_CALLS_H

#include "pyro_procedures.h"

#define TF_TRY(attempt)                                                                            \
    do {                                                                                           \
        int32_t tried = (attempt);                                                                 \
        if (tried) return tried;                                                                   \
    } while (0)

typedef struct tf_bound {
    tf_call call;
    tf_session *session;
    tf_session *asked;  /* whose canceller this thread may ask, if any */
    void **arguments;   /* the caller sets the leading inputs */
    tf_output *results; /* their data are its own, and padded with zeros to 16 bytes */
} tf_bound;

/* Every Pyro library has these methods, but for those of a traced guide. */
int32_t tf_pyro_inputs(const char *method);
int32_t tf_pyro_outputs(const char *method);

/* Checks a call whose inputs are `leading`, then the request's from `first_data` on. */
int32_t tf_bind(tf_request *request, tf_bound *bound, const char *method, const tf_input *leading,
                int32_t leading_count, int32_t first_data);
/* The one leading input is float64[size]. */
int32_t tf_bind_vector(tf_request *request, tf_bound *bound, const char *method, int64_t size,
                       int32_t first_data);
/* Binds pyro.origin, and gives the number of unconstrained latents, which is at least 1. */
int32_t tf_bind_origin(tf_request *request, tf_bound *origin, int32_t first_data, int64_t *size);
/* The same call in another session, with results of its own. */
int32_t tf_rebind(tf_request *request, tf_bound *bound, tf_session *session);

static inline int32_t tf_check_stop(tf_session *session, int may_ask_canceller, tf_error *error) {
    if (!tf_session_should_stop(session, may_ask_canceller)) return TF_OK;
    return tf_fail(error, TF_CANCELLED, "the run was cancelled");
}

/* `is_repeat` is as for `tf_session_run`. */
static inline int32_t tf_run_bound(tf_bound *bound, int is_repeat, tf_error *error) {
    if (bound->asked && bound->asked->canceller) TF_TRY(tf_check_stop(bound->asked, 1, error));
    return tf_session_run(bound->session, &bound->call, bound->arguments, is_repeat, error);
}

/* Declares an output for each result, from `first` on, with the `axes` extents of `stack` in
 * front of its own. */
int32_t tf_declare_results(const tf_request *request, const tf_bound *bound, int32_t first,
                           int32_t axes, const int64_t *stack);
/* Copies the results to one place in each of those outputs. */
void tf_store_results(const tf_bound *bound, tf_output *outputs, int64_t place);

#endif
