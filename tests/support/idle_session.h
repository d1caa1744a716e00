/* A session that holds nothing, for hand-written libraries that the driver runs. */
#include "torchferry.h"

static int32_t session_open(tf_model *model, const tf_session_options *options,
                            tf_session **session, tf_error *error) {
    return TF_OK;
}

static void session_ignore(tf_session *session) {}

static const char *session_isa(const tf_session *session) {
    return "portable";
}

static const char *session_backend(tf_session *session, tf_error *notice) {
    notice->message[0] = 0;
    return "cpu";
}

static int32_t session_runners(tf_session *session, const char *method, uint8_t *runners,
                               int32_t room) {
    return 0;
}

/* The table, around the including file's `describe`, `model_open`, `model_close`, `measure` and
 * `run`. */
#define TABLE_WITH_IDLE_SESSIONS                                                                   \
    {                                                                                              \
        .version = TF_ABI_VERSION,                                                                 \
        .size = sizeof(tf_api),                                                                    \
        .describe = describe,                                                                      \
        .model_open = model_open,                                                                  \
        .model_close = model_close,                                                                \
        .session_open = session_open,                                                              \
        .session_close = session_ignore,                                                           \
        .session_reset = session_ignore,                                                           \
        .session_isa = session_isa,                                                                \
        .measure = measure,                                                                        \
        .run = run,                                                                                \
        .session_backend = session_backend,                                                        \
        .session_runners = session_runners,                                                        \
    }
