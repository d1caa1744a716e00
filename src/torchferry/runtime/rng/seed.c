#include "procedure.h"

int32_t tf_serve_random_seed(tf_request *request) {
    int64_t seed = 0;
    int32_t status = tf_expect_counts(request, 1, 0);
    if (!status) status = tf_read_integer(request, 0, "seed", 0, INT64_MAX, &seed);
    tf_session *session = request->session;
    if (status || !session) return status;
    session->given_seed = seed;
    session->random = (tf_random){(uint64_t)seed, 0};
    session->seeding = TF_SEEDED_BY_CALLER;
    return TF_OK;
}

int32_t tf_serve_random_initial_seed(tf_request *request) {
    int32_t status = tf_expect_counts(request, 0, 1);
    if (!status) status = tf_declare_output(request, 0, "seed", TF_INT64, 0, NULL);
    if (!status && request->session)
        *(int64_t *)request->outputs[0].data = (int64_t)request->session->random.seed;
    return status;
}
