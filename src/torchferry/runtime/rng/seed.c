#include "random_procedures.h"

int32_t tf_serve_random_seed(tf_request *request) {
    int64_t seed = 0;
    int32_t status = tf_expect_counts(request, RANDOM_SEED_INPUTS, RANDOM_SEED_OUTPUTS);
    if (!status) status = RANDOM_SEED_READ_SEED(request, &seed);
    tf_session *session = request->session;
    if (status || !session) return status;
    session->given_seed = seed;
    session->random = (tf_random){(uint64_t)seed, 0};
    session->seeding = TF_SEEDED_BY_CALLER;
    return TF_OK;
}

int32_t tf_serve_random_initial_seed(tf_request *request) {
    int32_t status =
        tf_expect_counts(request, RANDOM_INITIAL_SEED_INPUTS, RANDOM_INITIAL_SEED_OUTPUTS);
    if (!status) status = RANDOM_INITIAL_SEED_DECLARE_SEED(request, NULL);
    if (!status && request->session)
        *(int64_t *)request->outputs[0].data = (int64_t)request->session->random.seed;
    return status;
}
