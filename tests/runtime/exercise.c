/* Drives one model through the C interface, rightly and wrongly, for the sanitizers to watch.
 * Every buffer is allocated at its exact size, so that one stray byte is reported. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "torchferry.h"

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

enum { SIDE = 21, PIXELS = 3 * SIDE * SIDE, MOST_TOKENS = 70, VOCABULARY = 30, WIDTH = 40 };

const tf_api *exercised_api(void);
static const tf_api *api;

typedef struct call {
    int64_t image_shape[4], ids_shape[2];
    tf_input inputs[2];
    tf_output output;
    tf_error error;
} call;

static call *new_call(int64_t tokens) {
    call *c = calloc(1, sizeof *c);
    float *image = malloc(PIXELS * sizeof *image);
    int64_t *ids = malloc((size_t)tokens * sizeof *ids);
    for (int at = 0; at < PIXELS; at++) image[at] = (float)(at % 17) / 8 - 1;
    for (int at = 0; at < tokens; at++) ids[at] = at * 7 % VOCABULARY;
    memcpy(c->image_shape, (int64_t[]){1, 3, SIDE, SIDE}, sizeof c->image_shape);
    memcpy(c->ids_shape, (int64_t[]){1, tokens}, sizeof c->ids_shape);
    c->inputs[0] = (tf_input){image, TF_FLOAT32, 4, c->image_shape, NULL};
    c->inputs[1] = (tf_input){ids, TF_INT64, 2, c->ids_shape, NULL};
    EXPECT(api->measure("forward", c->inputs, 2, &c->output, 1, &c->error) == TF_OK);
    EXPECT(c->output.bytes == (uint64_t)tokens * WIDTH * sizeof(float));
    c->output.data = malloc(c->output.bytes);
    return c;
}

static void free_call(call *c) {
    free((void *)c->inputs[0].data);
    free((void *)c->inputs[1].data);
    free(c->output.data);
    free(c);
}

static int32_t run(tf_session *session, call *c) {
    return api->run(session, "forward", c->inputs, 2, &c->output, 1, &c->error);
}

static tf_session *open_session(tf_model *model, int threads, uint32_t flags) {
    tf_session *session;
    tf_session_options options = {sizeof options, threads, flags};
    EXPECT(api->session_open(model, &options, &session, NULL) == TF_OK);
    return session;
}

static void *run_many_lengths(void *session) {
    for (int64_t tokens = MOST_TOKENS; tokens > 0; tokens -= 23) {
        call *c = new_call(tokens);
        EXPECT(run(session, c) == TF_OK);
        free_call(c);
        api->session_reset(session);
        usleep(2000); /* long enough for the workers to fall asleep */
    }
    return NULL;
}

static void use_threads(tf_model *model) {
    tf_session *shared = open_session(model, 3, 0);
    tf_session *portable = open_session(model, 2, TF_SESSION_PORTABLE);
    tf_session *sessions[] = {shared, shared, portable};
    pthread_t threads[3];
    for (int at = 0; at < 3; at++)
        pthread_create(&threads[at], NULL, run_many_lengths, sessions[at]);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    api->session_close(shared);
    api->session_close(portable);
}

static void *run_until_cancelled(void *session) {
    call *c = new_call(MOST_TOKENS);
    for (int32_t status = TF_OK; status != TF_CANCELLED;) {
        tf_ticket ticket = {0};
        do status = api->run_slice(session, "forward", c->inputs, 2, &c->output, 1, &ticket);
        while (status == TF_UNFINISHED);
        EXPECT(status == TF_OK || status == TF_CANCELLED);
    }
    free_call(c);
    return NULL;
}

static void abandon_in_use(const char *path) {
    tf_model *model;
    tf_weights weights = {sizeof weights, TF_WEIGHTS_PATH, .path = path};
    EXPECT(api->model_open(&weights, &model, NULL) == TF_OK);
    tf_session *session = open_session(model, 2, 0);
    api->model_close(model);
    pthread_t threads[2];
    for (int at = 0; at < 2; at++) pthread_create(&threads[at], NULL, run_until_cancelled, session);
    usleep(400000);
    api->session_abandon(session);
    for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
    api->session_reset(session);
    api->session_close(session);
}

#define REFUSED(change, status, text)                                                              \
    do {                                                                                           \
        call saved = *c;                                                                           \
        change;                                                                                    \
        EXPECT(run(session, c) == status && strstr(c->error.message, text));                       \
        *c = saved;                                                                                \
    } while (0)

static void misuse(tf_session *session) {
    call *c = new_call(5);
    int64_t *ids = (int64_t *)c->inputs[1].data;
    REFUSED(c->inputs[0].dtype = 99, TF_BAD_ARGUMENT, "image: expected float32[1, 3, 21, 21]");
    REFUSED(c->inputs[0].rank = -4, TF_BAD_ARGUMENT, "of rank -4");
    REFUSED(c->inputs[0].shape = NULL, TF_BAD_ARGUMENT, "no shape");
    REFUSED(c->inputs[0].data = NULL, TF_BAD_ARGUMENT, "null pointer");
    REFUSED(c->ids_shape[1] = INT64_MIN, TF_BAD_ARGUMENT, "n must be from 1 to 70");
    REFUSED(c->ids_shape[1] = INT64_MAX, TF_BAD_ARGUMENT, "9223372036854775807");
    REFUSED(c->output.bytes--, TF_BAD_ARGUMENT, "expected room for 800 bytes, got 799");
    REFUSED(c->output.data = (char *)c->output.data + 1, TF_BAD_ARGUMENT, "aligned");
    REFUSED(ids[4] = INT64_MIN, TF_BAD_VALUE, "ids: expected an index from 0 to 29");
    ids[4] = 0;
    char long_name[5000];
    memset(long_name, 'x', sizeof long_name);
    long_name[sizeof long_name - 1] = 0;
    EXPECT(api->run(session, long_name, c->inputs, 2, &c->output, 1, &c->error) == TF_BAD_ARGUMENT);
    EXPECT(api->run(session, NULL, c->inputs, 2, &c->output, 1, NULL) == TF_BAD_ARGUMENT);
    EXPECT(api->run(session, "forward", c->inputs, 1, &c->output, 1, &c->error) == TF_BAD_ARGUMENT);
    EXPECT(!strcmp(c->error.message, "forward: expected 2 inputs (image, ids), got 1"));
    EXPECT(api->run(session, "forward", c->inputs, 2, NULL, 1, NULL) == TF_BAD_ARGUMENT);
    EXPECT(run(NULL, c) == TF_BAD_ARGUMENT);
    free_call(c);
}

/* Prints the output for ids that are read backwards. */
static void print_result(tf_session *session) {
    call *c = new_call(MOST_TOKENS);
    const int64_t *ids = c->inputs[1].data, strides[] = {0, -(int64_t)sizeof *ids};
    c->inputs[1].data = ids + MOST_TOKENS - 1;
    c->inputs[1].strides = strides;
    EXPECT(run(session, c) == TF_OK);
    for (int at = 0; at < MOST_TOKENS * WIDTH; at++)
        printf("%.9g\n", ((float *)c->output.data)[at]);
    c->inputs[1].data = ids;
    free_call(c);
}

static void expect_weights(tf_weights weights, const char *complaint) {
    tf_model *model;
    tf_error error;
    weights.size = sizeof weights;
    EXPECT(api->model_open(&weights, &model, &error) == (*complaint ? TF_BAD_WEIGHTS : TF_OK));
    EXPECT(strstr(error.message, complaint) && !model == !!*complaint);
    api->model_close(model);
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    api = exercised_api();
    EXPECT(api->version == TF_ABI_VERSION && strstr(api->describe(), "\"exercised\""));

    int file = open(arguments[1], O_RDONLY);
    uint64_t length = (uint64_t)lseek(file, 0, SEEK_END);
    char *exact = malloc(length), *shifted = malloc(length + 1);
    EXPECT(pread(file, exact, length, 0) == (ssize_t)length);
    memcpy(shifted + 1, exact, length);
    tf_weights memory = {sizeof memory, TF_WEIGHTS_MEMORY, .memory = shifted + 1, .length = length};
    expect_weights(memory, "");
    shifted[length]++;
    expect_weights(memory, "damaged");
    shifted[30]++;
    expect_weights(memory, "another model");
    memory.length = 10;
    expect_weights(memory, "truncated");
    expect_weights((tf_weights){.kind = TF_WEIGHTS_PATH, .path = arguments[1]}, "");
    expect_weights((tf_weights){.kind = TF_WEIGHTS_PATH, .path = arguments[0]}, "some other file");
    expect_weights((tf_weights){.kind = TF_WEIGHTS_PATH}, "missing");
    tf_weights descriptor = {.kind = TF_WEIGHTS_DESCRIPTOR, .descriptor = file};
    expect_weights(descriptor, "");
    descriptor.offset = UINT64_MAX;
    expect_weights(descriptor, "truncated");
    close(file);
    abandon_in_use(arguments[1]);

    tf_model *model;
    EXPECT(api->model_open(NULL, &model, NULL) == TF_BAD_WEIGHTS);
    memory.memory = exact;
    memory.length = length;
    EXPECT(api->model_open(&memory, &model, NULL) == TF_OK);
    use_threads(model);
    tf_session *session = open_session(model, 2, 0);
    api->model_close(model);
    misuse(session);
    print_result(session);
    api->session_close(session);
    free(exact);
    free(shifted);
    return 0;
}
