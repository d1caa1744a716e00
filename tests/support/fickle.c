/* A back end that runs the products with their CPU kernels. If the first input starts with 13, it
 * fails at the last of them, and leaves as much spoilt as the seam allows. */
#include "backend.h"

extern const int32_t fickle_steps[], fickle_step_count;

static int32_t open_fickle(tf_session *session, const char *library, tf_error *error) {
    (void)session, (void)library, (void)error;
    return TF_OK;
}

static void close_fickle(tf_session *session) {
    (void)session;
}

static void spoil(const tf_offer *offer) {
    const tf_argument *input = offer->method->inputs;
    char *arena = offer->session->buffers[TF_BUFFER_ARENA];
    for (uint64_t at = 0; at < tf_the_program.arena_bytes; at++)
        if (at < input->staging || at >= input->staging + input->most_bytes) arena[at] = -1;
}

static int32_t run_fickle(const tf_offer *offer, tf_error *error) {
    tf_session *session = offer->session;
    for (int32_t at = 0; at < fickle_step_count; at++) {
        if (fickle_steps[at] != offer->first) continue;
        if (at == fickle_step_count - 1 && *(float *)session->buffers[TF_FIRST_ARGUMENT] == 13) {
            spoil(offer);
            return tf_fail(error, TF_BACKEND_FAILED, "an unlucky number");
        }
        session->variant->kernels[offer->method->steps[offer->first].kernel](offer->launch);
        return 1;
    }
    return 0;
}

const tf_backend tf_the_backend = {
    .name = "fickle", .open = open_fickle, .close = close_fickle, .run = run_fickle};
