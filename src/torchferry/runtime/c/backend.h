/* The seam for a back end that takes steps over from the CPU kernels. A library has one at most,
 * and a CPU kernel for every step besides. */
#ifndef TF_BACKEND_H
#define TF_BACKEND_H

#include "message.h"
#include "session.h"

/* The steps that a back end is offered. Their operands are in the session's `operands`. */
typedef struct tf_offer {
    tf_session *session;
    const tf_method *method;
    int32_t first, end;
    tf_launch *launch; /* as the CPU kernel of step `first` would get it */
} tf_offer;

enum { TF_BACKEND_FAILED = -1 };

/* Each function is called with the session locked, and keeps what it needs in the session's
 * `backend_state`. All are null where the platform has no such back end. */
typedef struct tf_backend {
    const char *name;
    const char *absence; /* why it is not on this platform, or null */
    int is_required;     /* a session that cannot open it fails, and does not fall back */
    int takes_library;   /* it loads one that the user supplies */
    /* `library` is the user's path, or null. On failure it keeps nothing. It may come
     * between two calls, so it leaves the session's state as it is. */
    int32_t (*open)(tf_session *session, const char *library, tf_error *error);
    /* Leaves the state in the session's memory, or else sets its `state_loss`. */
    void (*close)(tf_session *session);
    /* May be null. Comes before a reset, which moves the blanks. */
    void (*forget_state)(tf_session *session);
    /* Completes some steps from the first on, and returns how many; with 0 the CPU takes one.
     * After TF_BACKEND_FAILED the back end is closed and the CPU runs the method again from its
     * start. So the steps that commit new state must be left to the CPU, and
     * being offered one must not fail. A check among the steps counts as run on the CPU. */
    int32_t (*run)(const tf_offer *offer, tf_error *error);
} tf_backend;

/* Opens the library's back end, if it has one. Only a required one can fail. */
int32_t tf_backend_start(tf_session *session, tf_error *error);
void tf_backend_stop(tf_session *session);
/* Falls back to the CPU without touching the back end, which a fork has caught at work. */
void tf_backend_forsake(tf_session *session);
/* As `run`, for a session that is offloading. It records what happened. */
int32_t tf_backend_run(const tf_offer *offer);
/* The method's part of the session's `runners`. */
uint8_t *tf_runners_of(const tf_session *session, const tf_method *method);

/* For the function table. */
int32_t tf_session_use_backend(tf_session *session, const char *name, const char *library,
                               tf_error *error);
const char *tf_session_backend(tf_session *session, tf_error *notice);
int32_t tf_session_runners(tf_session *session, const char *method, uint8_t *runners, int32_t room);

#endif
