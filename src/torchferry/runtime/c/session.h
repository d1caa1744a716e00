/* A session, as procedures see it. */
#ifndef TF_SESSION_H
#define TF_SESSION_H

#include "arguments.h"
#include "model.h"

/* One allocation holds this, the three tables, the state and the scratch. */
struct tf_session {
    tf_mutex mutex;
    tf_model *model;
    const tf_variant *variant;
    tf_pool *pool;
    int is_forked; /* as the latest `run` found it: the pool's workers are gone */
    int threads;
    size_t bytes;
    char **buffers;
    void **operands;  /* of every step of the latest method */
    uint8_t *runners; /* a tf_runner for every step of every method */
    char *scratch;
    tf_random random;
    struct tf_loan *kept; /* see `tf_keep` */
    uint64_t epoch;       /* grows with each reset, and each method that the caller runs directly */
    int is_offloading;
    void *backend_state;
    const char *state_loss; /* set by a back end that could not hand it back; a reset clears it */
    tf_error notice;        /* why the session fell back to the CPU */
    /* Held, besides `mutex`, to change `is_offloading` or `notice`: to read them, either will do.
     */
    tf_mutex notice_mutex;
    tf_observer observer;
    void *observer_context;
    tf_canceller canceller;
    void *canceller_context;
    uint32_t is_cancelled, millionths_done; /* atomic: any thread may use them */
    const uint32_t *stop;                   /* its own `is_cancelled`, or its parent's */
};

/* A session with the same kernels and one thread, for a task to run methods in. Cancelling the
 * parent ends its runs too. */
int32_t tf_session_spawn(const tf_session *parent, tf_session **spawned, tf_error *error);
void tf_session_close(tf_session *session);
/* A seed from the system's entropy, from 0 to INT64_MAX. */
int32_t tf_fresh_seed(int64_t *seed, tf_error *error);
/* Null if the caller has to do all the work. */
tf_pool *tf_session_pool(const tf_session *session);

static inline int32_t tf_first_blank(void) {
    return tf_the_program.first_extra + tf_the_program.segment_count - 1;
}

static inline int tf_is_state(int32_t buffer) {
    return buffer == TF_BUFFER_STATE || buffer >= tf_first_blank();
}

/* `operand` is a TF_OPERAND. */
static inline char *tf_operand_address(const tf_session *session, uint64_t operand) {
    return session->buffers[operand >> 48] + (operand << 16 >> 16);
}

/* What a kernel gets, but for its operands. `pool` may be null. */
static inline tf_launch tf_session_launch(tf_session *session, tf_pool *pool, int64_t *sizes) {
    return (tf_launch){
        .sizes = sizes,
        .microkernels = session->variant->microkernels,
        .quantized = session->variant->quantized,
        .pool = pool,
        .threads = pool ? session->threads : 1,
        .scratch = session->scratch,
        .scratch_bytes = (size_t)tf_the_program.scratch_bytes,
        .random = &session->random,
    };
}

/* Runs a checked call. `arguments` are the inputs, aligned and row-major, then the outputs. It
 * takes no lock. `is_repeat` promises that the session's last run was this call and succeeded, and
 * that only the first input has changed since. A repeat leaves it to the caller to ask the
 * canceller. */
int32_t tf_session_run(tf_session *session, tf_call *call, void *const *arguments, int is_repeat,
                       tf_error *error);

/* Only the thread that called `run` may ask the canceller; others pass 0. */
int tf_session_should_stop(tf_session *session, int may_ask_canceller);
/* Progress never goes back, so tasks may report in any order. */
void tf_session_report(tf_session *session, int64_t done, int64_t total);

#endif
