/* Runs a library through its C ABI. protocol.py writes the request and reads the reply.
 *
 * Both are sequences of 64-bit words and blobs. A blob is its length, then its bytes, padded to a
 * whole word. */
#include "driver.h"
#include "torchferry.h"

enum { STARTED = 0x74666472, NOT_LOADED = -1, SESSION_ROOM = 4 };
enum { DESCRIBE, RUN_SESSIONS, CALL_BLOCKS };

static const int64_t *request;

static int64_t take_word(void) {
    return *request++;
}

static const void *take_blob(void) {
    int64_t bytes = take_word();
    const void *data = request;
    request += (bytes + 7) / 8;
    return data;
}

static void put_word(int64_t word) {
    write_reply(&word, sizeof word);
}

static void put_blob(const void *data, uint64_t bytes) {
    static const char padding[8];
    put_word(bytes);
    write_reply(data, bytes);
    write_reply(padding, -bytes % 8);
}

static void put_text(const char *text) {
    size_t bytes = 0;
    while (text[bytes]) bytes++;
    put_blob(text, bytes);
}

/* Reports a step's status, and its message if it failed. Returns whether to go on. */
static int report(int32_t status, const char *message) {
    put_word(status);
    if (status != TF_OK) put_text(message);
    return status == TF_OK;
}

const uint8_t *map_file(const char *path, uint64_t *bytes) {
    int64_t file;
    tf_mapping mapping;
    if (tf_os_open(path, &file)) return NULL;
    int failed = tf_os_file_length(file, bytes) || tf_os_map(file, 0, *bytes, &mapping);
    tf_os_close(file);
    return failed ? NULL : mapping.data;
}

static void take_input(tf_input *input) {
    input->dtype = take_word();
    input->rank = take_word();
    input->shape = request;
    request += input->rank;
    if (take_word()) input->strides = take_blob();
    input->data = take_blob();
}

static void put_output(const tf_output *output) {
    put_word(output->dtype);
    put_blob(output->shape, output->rank * sizeof(int64_t));
    put_blob(output->data, output->bytes);
}

/* The process is short-lived, so only the outputs' memory, which can be large, is given back. */
static int call(const tf_api *api, tf_session *session, const char *library) {
    static const char no_memory[] = "there is not enough memory for the outputs";
    const char *backend = take_blob(), *method = take_blob();
    int32_t input_count = take_word(), output_count = take_word();
    tf_input *inputs = tf_os_allocate(input_count * sizeof *inputs);
    tf_output *outputs = tf_os_allocate(output_count * sizeof *outputs);
    if (!inputs || !outputs) return report(TF_NO_RESOURCES, no_memory);
    for (int i = 0; i < input_count; i++) take_input(&inputs[i]);

    tf_error error;
    int32_t status = *backend ? api->session_use_backend(session, backend, library, &error) : TF_OK;
    if (!status) status = api->measure(method, inputs, input_count, outputs, output_count, &error);
    if (status != TF_OK) return report(status, error.message);
    for (int i = 0; i < output_count; i++) {
        outputs[i].data = tf_os_allocate(outputs[i].bytes);
        if (!outputs[i].data) return report(TF_NO_RESOURCES, no_memory);
        /* Fresh memory is zero, which would hide an output that the library fails to write. */
        memset(outputs[i].data, 0xa5, outputs[i].bytes);
    }
    status = api->run(session, method, inputs, input_count, outputs, output_count, &error);
    if (!report(status, error.message)) return 0;
    for (int i = 0; i < output_count; i++) {
        put_output(&outputs[i]);
        tf_os_release(outputs[i].data, outputs[i].bytes);
    }
    return 1;
}

/* A procedure has no steps, and gets an empty blob. */
static void put_runners(const tf_api *api, tf_session *session, const char *method) {
    int32_t count = api->session_runners(session, method, NULL, 0);
    uint8_t *runners = count > 0 ? tf_os_allocate(count) : NULL;
    if (runners) api->session_runners(session, method, runners, count);
    put_blob(runners ? (const void *)runners : "", runners ? count : 0);
    if (runners) tf_os_release(runners, count);
}

typedef struct sessions {
    const tf_api *api;
    tf_model *model;
    tf_session_options options;
    const char *backend, *library;
    tf_session *open[SESSION_ROOM];
    int is_open[SESSION_ROOM];
} sessions;

/* Opens it unless it is open, and reports how that went. */
static int open_session(sessions *all, int64_t number) {
    tf_session **session = &all->open[number];
    tf_error error;
    int32_t status = TF_OK;
    if (!all->is_open[number]) {
        all->is_open[number] = 1;
        status = all->api->session_open(all->model, &all->options, session, &error);
        if (!status && *all->backend)
            status = all->api->session_use_backend(*session, all->backend, all->library, &error);
    }
    return report(status, error.message);
}

static void make_calls(sessions *all) {
    const tf_api *api = all->api;
    if (!open_session(all, 0)) return;
    tf_session *session = all->open[0];
    put_text(api->session_isa(session));
    int64_t method_count = take_word();
    const char **methods = tf_os_allocate(method_count * sizeof *methods);
    for (int64_t at = 0; at < method_count; at++) methods[at] = take_blob();
    for (int64_t left = take_word(); left > 0; left--) {
        if (take_word() && !hand_over_to_child()) return;
        int64_t number = take_word();
        if (!open_session(all, number)) return;
        session = all->open[number];
        if (take_word()) api->session_reset(session);
        int64_t may_fail = take_word();
        if (!call(api, session, all->library) && !may_fail) return;
        for (int64_t at = 0; at < method_count; at++) put_runners(api, session, methods[at]);
    }
    tf_error notice;
    put_text(api->session_backend(session, &notice));
    put_text(notice.message);
}

static tf_weights take_weights(void) {
    tf_weights weights = {.size = sizeof weights, .kind = TF_WEIGHTS_PATH, .path = take_blob()};
    weights.offset = take_word();
    if (!take_word()) return weights;
    const uint8_t *file = map_file(weights.path, &weights.length);
    weights.kind = TF_WEIGHTS_MEMORY;
    weights.memory = file ? file + weights.offset : NULL;
    weights.length -= weights.offset;
    return weights;
}

static void run_sessions(const tf_api *api) {
    const tf_weights weights = take_weights();
    sessions all = {.api = api, .options = {.size = sizeof all.options, .threads = take_word()}};
    all.backend = take_blob();
    all.library = take_blob();
    if (!*all.library) all.library = NULL;
    if (*all.backend) all.options.flags = TF_SESSION_CPU;
    tf_error error;
    int32_t status = api->model_open(*weights.path ? &weights : NULL, &all.model, &error);
    if (!report(status, error.message)) return;
    make_calls(&all);
    for (int at = 0; at < SESSION_ROOM; at++)
        if (all.is_open[at]) api->session_close(all.open[at]);
    api->model_close(all.model);
}

/* For a library whose one function takes a block of words, which may point into the same memory. */
static void call_blocks(int64_t (*function)(void *)) {
    for (int64_t left = take_word(); left > 0; left--) {
        const int64_t bytes = *request;
        int64_t *memory = tf_os_allocate(bytes);
        if (!report(memory ? TF_OK : TF_NO_RESOURCES, "there is not enough memory for a call"))
            return;
        memcpy(memory, take_blob(), bytes);
        for (int64_t pointers = take_word(); pointers > 0; pointers--)
            memory[take_word()] += (uintptr_t)memory;
        put_word((uintptr_t)memory);
        put_word(function(memory));
        put_blob(memory, bytes);
        tf_os_release(memory, bytes);
    }
}

int drive(void) {
    uint64_t bytes;
    request = (const int64_t *)map_file("request", &bytes);
    if (!request) return 1;
    put_word(STARTED);

    const char *path = take_blob(), *name = take_blob();
    void *get_api = NULL;
    const char *why = load_function(path, name, &get_api);
    if (!report(get_api ? TF_OK : NOT_LOADED, why)) return 0;
    const int64_t job = take_word();
    if (job == CALL_BLOCKS) {
        call_blocks((int64_t (*)(void *))get_api);
        return 0;
    }
    const tf_api *api = ((const tf_api *(*)(void))get_api)();
    if (job == RUN_SESSIONS)
        run_sessions(api);
    else
        put_text(api->describe());
    return 0;
}
