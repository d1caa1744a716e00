/* For test programs: opens a model, runs a method, and prints the result as a line of JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "torchferry.h"

static inline tf_session *open_session(const tf_api *api, const char *path) {
    const tf_weights weights = {.size = sizeof weights, .kind = TF_WEIGHTS_PATH, .path = path};
    const tf_session_options options = {.size = sizeof options, .threads = 2};
    tf_model *model;
    tf_session *session;
    tf_error error;
    if (api->model_open(path ? &weights : NULL, &model, &error) ||
        api->session_open(model, &options, &session, &error)) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    api->model_close(model);
    return session;
}

static inline void print_hex(const void *data, size_t bytes) {
    putchar('"');
    for (size_t at = 0; at < bytes; at++) printf("%02x", ((const unsigned char *)data)[at]);
    putchar('"');
}

static inline void print_text(const char *text) {
    if (text)
        print_hex(text, __builtin_strlen(text));
    else
        printf("null");
    puts("");
}

static inline void call(const tf_api *api, tf_session *session, const char *method,
                        const tf_input *inputs, int input_count, int output_count) {
    tf_output *outputs = calloc(output_count + 1, sizeof *outputs);
    tf_error error;
    int status = api->measure(method, inputs, input_count, outputs, output_count, &error);
    for (int at = 0; !status && at < output_count; at++)
        outputs[at].data = calloc(outputs[at].bytes + 1, 1);
    if (!status)
        status = api->run(session, method, inputs, input_count, outputs, output_count, &error);
    printf("{\"status\": %d, \"isa\": \"%s\", \"message\": ", status, api->session_isa(session));
    print_hex(error.message, status ? __builtin_strlen(error.message) : 0);
    printf(", \"outputs\": [");
    for (int at = 0; !status && at < output_count; at++) {
        printf("%s[[", at ? ", " : "");
        for (int axis = 0; axis < outputs[at].rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", outputs[at].shape[axis]);
        printf("], ");
        print_hex(outputs[at].data, outputs[at].bytes);
        printf("]");
    }
    puts("]}");
    for (int at = 0; at < output_count; at++) free(outputs[at].data);
    free(outputs);
}
