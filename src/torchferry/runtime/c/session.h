/* A session, as procedures see it. */
#ifndef TF_SESSION_H
#define TF_SESSION_H

#include "arguments.h"
#include "message.h"
#include "model.h"

/* The method that the caller has asked for, which may be paused between two steps. */
typedef struct tf_current {
    tf_ticket *ticket; /* null if there is none */
    tf_call call;
    int32_t next;
    tf_output *outputs;
    tf_error *error;
} tf_current;

enum tf_seeding { TF_UNSEEDED, TF_SEEDED_BY_SYSTEM, TF_SEEDED_BY_CALLER };

struct tf_session {
    tf_lock lock;
    tf_current current;
    tf_model *model;
    const tf_variant *variant;
    tf_pool *pool;
    int is_forked; /* the pool's workers are gone */
    int threads;
    size_t bytes;     /* of one allocation, for these three tables, the state and the scratch */
    char **buffers;   /* null once the session is abandoned */
    void **operands;  /* of every step of the latest method */
    uint8_t *runners; /* a tf_runner for every step of every method */
    char *scratch;
    tf_random random, random_before; /* the second as the latest call found it */
    enum tf_seeding seeding;
    int64_t given_seed;   /* negative if there is none */
    struct tf_loan *kept; /* see `tf_keep` */
    uint64_t epoch;       /* grows with each reset, and each method that the caller runs directly */
    int is_offloading;
    void *backend_state;
    const char *state_loss; /* why the state is unusable until a reset, or null */
    int32_t loss_status;    /* TF_NO_BACKEND, unless `tf_session_lose_state` gave another */
    int has_read_bad_weights;
    /* Why the session fell back to the CPU. To change this or `is_offloading` takes both the lock
     * and its mutex; to read them, either will do. */
    tf_error notice;
    tf_observer observer;
    void *observer_context;
    tf_canceller canceller;
    void *canceller_context;
    uint32_t is_cancelled, is_abandoned, millionths_done; /* atomic: any thread may use them */
    const uint32_t *stop; /* its own `is_cancelled`, or its parent's */
};

/* A session with the same kernels and one thread, for a task to run methods in. Cancelling the
 * parent ends its runs too. */
int32_t tf_session_spawn(const tf_session *parent, tf_session **spawned, tf_error *error);
void tf_session_close(tf_session *session);
/* A seed from the system's entropy, below 2^53 so that a double holds it. */
int32_t tf_fresh_seed(int64_t *seed, tf_error *error);
/* Null if the caller has to do all the work. */
tf_pool *tf_session_pool(const tf_session *session);

/* Waits for the session's lock. Returns 0, without it, if the session is null or abandoned. */
int tf_session_enter(tf_session *session);
static inline void tf_session_leave(tf_session *session) {
    tf_lock_release(&session->lock);
}
/* For the first to have the lock in a forked child. */
void tf_session_settle_fork(tf_session *session);
void tf_session_cancel(tf_session *session);

static inline void tf_session_lose_state(tf_session *session, int32_t status, const char *why) {
    session->loss_status = status;
    session->state_loss = why;
}

/* For a session whose state is lost. */
static inline int32_t tf_session_refuse(const tf_session *session, tf_error *error) {
    return tf_fail(error, session->loss_status, session->state_loss);
}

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

/* For the function table. */
int32_t tf_measure(const char *method, const tf_input *inputs, int32_t input_count,
                   tf_output *outputs, int32_t output_count, tf_error *error);
int32_t tf_run(tf_session *session, const char *method, const tf_input *inputs, int32_t input_count,
               tf_output *outputs, int32_t output_count, tf_error *error);
int32_t tf_run_slice(tf_session *session, const char *method, const tf_input *inputs,
                     int32_t input_count, tf_output *outputs, int32_t output_count,
                     tf_ticket *ticket);

#endif
