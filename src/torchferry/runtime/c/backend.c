/* Switching a session between its back end and the CPU kernels, and saying which one ran. */
#include "backend.h"

/* With a `why`, the session has fallen back. */
static void publish(tf_session *session, int is_offloading, const tf_error *why) {
    tf_lock_enter_mutex(&session->lock);
    session->is_offloading = is_offloading;
    tf_clear(&session->notice);
    if (why) {
        tf_say(&session->notice, "the CPU kernels run in place of ");
        tf_say(&session->notice, tf_the_program.backend->name);
        tf_say(&session->notice, ": ");
        tf_say(&session->notice, why->message);
    }
    tf_lock_leave_mutex(&session->lock);
}

static int32_t open_backend(tf_session *session, const char *library, tf_error *why) {
    const tf_backend *backend = tf_the_program.backend;
    tf_clear(why);
    int32_t status = backend->absence ? tf_fail(why, TF_NO_BACKEND, backend->absence)
                                      : backend->open(session, library, why);
    publish(session, !status, status ? why : NULL);
    return status;
}

static void close_backend(tf_session *session, const tf_error *why) {
    if (session->is_offloading) tf_the_program.backend->close(session);
    session->backend_state = NULL;
    publish(session, 0, why);
}

int32_t tf_backend_start(tf_session *session, tf_error *error) {
    const tf_backend *backend = tf_the_program.backend;
    tf_error why;
    int32_t status = backend ? open_backend(session, NULL, &why) : TF_OK;
    return status && backend->is_required ? tf_fail(error, status, why.message) : TF_OK;
}

void tf_backend_stop(tf_session *session) {
    close_backend(session, NULL);
}

void tf_backend_forsake(tf_session *session) {
    if (!session->is_offloading) return;
    session->backend_state = NULL;
    tf_error why;
    tf_clear(&why);
    tf_say(&why, "this process was forked in the middle of a call");
    publish(session, 0, &why);
}

uint8_t *tf_runners_of(const tf_session *session, const tf_method *method) {
    uint8_t *runners = session->runners;
    for (const tf_method *earlier = tf_the_program.methods; earlier < method; earlier++)
        runners += earlier->step_count;
    return runners;
}

int32_t tf_backend_run(const tf_offer *offer) {
    tf_session *session = offer->session;
    tf_error why;
    tf_clear(&why);
    int32_t done = tf_the_program.backend->run(offer, &why);
    uint8_t *runners = tf_runners_of(session, offer->method) + offer->first;
    const tf_step *steps = offer->method->steps + offer->first;
    for (int32_t at = 0; at < done; at++)
        runners[at] = steps[at].failure ? TF_RAN_ON_CPU : TF_RAN_ON_BACKEND;
    if (done == TF_BACKEND_FAILED) close_backend(session, &why);
    return done;
}

static int32_t refuse_name(tf_error *error) {
    tf_say(error, "backend: this library was built with ");
    if (tf_the_program.backend) {
        tf_say(error, tf_the_program.backend->name);
        tf_say(error, " and ");
    }
    tf_say(error, tf_the_program.own_kernels);
    return tf_fail(error, TF_BAD_ARGUMENT, " only");
}

int32_t tf_session_use_backend(tf_session *session, const char *name, const char *library,
                               tf_error *error) {
    tf_clear(error);
    if (!session) return tf_fail(error, TF_BAD_ARGUMENT, "session: expected an open session");
    const tf_backend *backend = tf_the_program.backend;
    int wants_own = name && tf_same_text(name, tf_the_program.own_kernels);
    if (!wants_own && !(name && backend && tf_same_text(name, backend->name)))
        return refuse_name(error);
    if (library && !(backend && backend->takes_library))
        return tf_fail(error, TF_BAD_ARGUMENT,
                       "only a model whose back end loads a library takes a back end library");

    tf_error why;
    tf_clear(&why);
    if (!tf_session_enter(session)) return tf_fail(error, TF_CANCELLED, "the session is abandoned");
    int32_t status = wants_own ? TF_OK : tf_model_check(session->model, &why);
    if (!status) tf_backend_stop(session);
    if (!status && !wants_own) status = open_backend(session, library, &why);
    tf_session_leave(session);
    return status ? tf_fail(error, status, why.message) : TF_OK;
}

const char *tf_session_backend(tf_session *session, tf_error *notice) {
    tf_clear(notice);
    if (!session) return "";
    tf_lock_enter_mutex(&session->lock);
    int is_offloading = session->is_offloading;
    tf_say(notice, session->notice.message);
    tf_lock_leave_mutex(&session->lock);
    return is_offloading ? tf_the_program.backend->name : tf_the_program.own_kernels;
}

int32_t tf_session_runners(tf_session *session, const char *name, uint8_t *runners, int32_t room) {
    const tf_method *method = session && name ? tf_find_method(name) : NULL;
    if (!method || !tf_session_enter(session)) return -1;
    for (int32_t at = 0; runners && at < room && at < method->step_count; at++)
        runners[at] = tf_runners_of(session, method)[at];
    tf_session_leave(session);
    return method->step_count;
}
