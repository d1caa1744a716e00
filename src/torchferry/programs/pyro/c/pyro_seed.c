/* The procedure pyro.new_seed. */
#include "pyro_calls.h"

int32_t tf_serve_pyro_new_seed(tf_request *request) {
    int64_t seed;
    TF_TRY(tf_expect_counts(request, 0, 1));
    TF_TRY(tf_declare_output(request, 0, "seed", TF_INT64, 0, NULL));
    if (!request->session) return TF_OK;
    TF_TRY(tf_fresh_seed(&seed, request->error));
    memcpy(request->outputs[0].data, &seed, sizeof seed);
    return TF_OK;
}
