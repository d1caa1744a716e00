/* The procedure pyro.new_seed. */
#include "pyro_calls.h"

int32_t tf_serve_pyro_new_seed(tf_request *request) {
    int64_t seed;
    TF_TRY(tf_expect_counts(request, PYRO_NEW_SEED_INPUTS, PYRO_NEW_SEED_OUTPUTS));
    TF_TRY(PYRO_NEW_SEED_DECLARE_SEED(request, NULL));
    if (!request->session) return TF_OK;
    TF_TRY(tf_fresh_seed(&seed, request->error));
    memcpy(request->outputs[PYRO_NEW_SEED_OUT_SEED].data, &seed, sizeof seed);
    return TF_OK;
}
