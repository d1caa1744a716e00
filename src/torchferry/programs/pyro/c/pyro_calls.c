#include "pyro_calls.h"

#define RESULT_ALIGNMENT 64

int32_t tf_pyro_inputs(const char *method) {
    return tf_find_method(method)->input_count;
}

int32_t tf_pyro_outputs(const char *method) {
    return tf_find_method(method)->output_count;
}

static uint64_t padded(uint64_t bytes) {
    return (bytes / RESULT_ALIGNMENT + 1) * RESULT_ALIGNMENT;
}

static int32_t allocate_results(tf_request *request, tf_bound *bound) {
    const tf_method *method = bound->call.method;
    uint64_t bytes = 0;
    for (int32_t at = 0; at < method->output_count; at++) bytes += padded(bound->results[at].bytes);
    char *room = tf_borrow(request, bytes, 1);
    if (!room) return TF_NO_RESOURCES;
    for (int32_t at = 0; at < method->output_count; at++) {
        bound->arguments[method->input_count + at] = bound->results[at].data = room;
        room += padded(bound->results[at].bytes);
    }
    return TF_OK;
}

static int32_t borrow_tables(tf_request *request, tf_bound *bound, const tf_method *method) {
    size_t results = method->output_count * sizeof(tf_output);
    size_t arguments = (method->input_count + method->output_count) * sizeof(void *);
    if (!(bound->results = tf_borrow(request, results + arguments, 1))) return TF_NO_RESOURCES;
    bound->arguments = (void **)(bound->results + method->output_count);
    return TF_OK;
}

int32_t tf_bind(tf_request *request, tf_bound *bound, const char *name, const tf_input *leading,
                int32_t leading_count, int32_t first_data) {
    const tf_method *method = tf_find_method(name);
    int32_t count = leading_count + request->input_count - first_data;
    tf_input *inputs = tf_borrow(request, count, sizeof *inputs);
    if (!inputs) return TF_NO_RESOURCES;
    for (int32_t at = 0; at < count; at++)
        inputs[at] =
            at < leading_count ? leading[at] : request->inputs[first_data + at - leading_count];
    TF_TRY(borrow_tables(request, bound, method));
    TF_TRY(tf_check_call(&bound->call, name, inputs, count, bound->results, method->output_count,
                         request->error));
    for (int32_t at = 0; at < method->output_count; at++) {
        tf_output *result = &bound->results[at];
        result->bytes = tf_shape_output(&bound->call, at, result);
        for (int32_t axis = 0; axis < result->rank; axis++) {
            if (result->shape[axis] >= 0) continue;
            tf_say(request->error, method->outputs[at].name);
            return tf_fail(request->error, TF_BAD_ARGUMENT,
                           ": its shape depends on values, so its draws cannot be stacked");
        }
    }
    bound->session = bound->asked = request->session;
    if (!request->session) return TF_OK;
    for (int32_t at = leading_count; at < count; at++)
        if (!(bound->arguments[at] = tf_elements(request, first_data + at - leading_count)))
            return TF_NO_RESOURCES;
    return allocate_results(request, bound);
}

int32_t tf_bind_vector(tf_request *request, tf_bound *bound, const char *method, int64_t size,
                       int32_t first_data) {
    tf_input vector = {&size, TF_FLOAT64, 1, &size, NULL}; /* its data are not read */
    return tf_bind(request, bound, method, &vector, 1, first_data);
}

int32_t tf_bind_origin(tf_request *request, tf_bound *origin, int32_t first_data, int64_t *size) {
    TF_TRY(tf_bind(request, origin, "pyro.origin", NULL, 0, first_data));
    if ((*size = origin->results[0].shape[0])) return TF_OK;
    return tf_fail(request->error, TF_BAD_ARGUMENT,
                   "with these data, the model has no continuous latent value to infer");
}

int32_t tf_rebind(tf_request *request, tf_bound *bound, tf_session *session) {
    const tf_method *method = bound->call.method;
    const tf_output *results = bound->results;
    void *const *arguments = bound->arguments;
    TF_TRY(borrow_tables(request, bound, method));
    memcpy(bound->results, results, method->output_count * sizeof *results);
    memcpy(bound->arguments, arguments, method->input_count * sizeof *arguments);
    bound->session = session, bound->asked = NULL;
    return allocate_results(request, bound);
}

int32_t tf_declare_results(const tf_request *request, const tf_bound *bound, int32_t first,
                           int32_t axes, const int64_t *stack) {
    const tf_method *method = bound->call.method;
    for (int32_t at = 0; at < method->output_count; at++) {
        const tf_output *result = &bound->results[at];
        int64_t shape[2 + TF_MAX_RANK];
        for (int32_t axis = 0; axis < axes + result->rank; axis++)
            shape[axis] = axis < axes ? stack[axis] : result->shape[axis - axes];
        TF_TRY(tf_declare_output(request, first + at, method->outputs[at].name, result->dtype,
                                 axes + result->rank, shape));
    }
    return TF_OK;
}

void tf_store_results(const tf_bound *bound, tf_output *outputs, int64_t place) {
    for (int32_t at = 0; at < bound->call.method->output_count; at++) {
        size_t bytes = (size_t)bound->results[at].bytes;
        if (bytes) memcpy((char *)outputs[at].data + place * bytes, bound->results[at].data, bytes);
    }
}
