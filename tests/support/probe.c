/* A library with the usual ABI that does what no model can be made to do on demand. Each method
 * takes one float64 vector and returns another of the same length. */
#include "libm.h"
#include "os.h"
#include "idle_session.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

extern const unsigned char tf_embedded_weights[] __attribute__((visibility("hidden")));

static int64_t weights_file = -1;

/* Jumps far past the stack's guard page, lowest address first. */
__attribute__((noinline)) static void use_large_frame(const double *in, double *out) {
    volatile char frame[300000];
    frame[(int)in[0]] = 42;
    out[0] = frame[(int)in[0]];
}

#ifdef _WIN32
__declspec(dllimport) void *VirtualAlloc(void *at, size_t bytes, uint32_t kind,
                                         uint32_t protection);
__declspec(dllimport) int VirtualFree(void *at, size_t bytes, uint32_t kind);
#endif

static void deep(const double *in, double *out) {
#ifdef _WIN32
    /* wine commits a whole stack at once. Make it as on Windows: a guard page, then nothing. */
    enum { PAGE = 4096, MEM_COMMIT = 0x1000, MEM_DECOMMIT = 0x4000, GUARDED_READ_WRITE = 0x104 };
    char *guard = (char *)((uintptr_t)__builtin_frame_address(0) & -PAGE) - 8 * PAGE;
    VirtualFree(guard - 100 * PAGE, 100 * PAGE, MEM_DECOMMIT);
    VirtualAlloc(guard, PAGE, MEM_COMMIT, GUARDED_READ_WRITE);
#endif
    use_large_frame(in, out);
}

static void crash(const double *in, double *out) {
    out[0] = *(volatile double *)(intptr_t)in[0];
}

static void embedded(const double *in, double *out) {
    const unsigned char *volatile start = tf_embedded_weights;
    out[0] = start[(int)in[0]];
    out[1] = (uintptr_t)start % 16384;
}

static void mapped(const double *in, double *out) {
    uint64_t length;
    tf_mapping mapping;
    if (tf_os_file_length(weights_file, &length) || tf_os_map(weights_file, in[0], 1, &mapping))
        return;
    out[0] = *(const unsigned char *)mapping.data;
    out[1] = length;
    tf_os_unmap(&mapping);
}

static void imports(const double *in, double *out) {
    double (*const unary[])(double) = {acos, acosh, asin, asinh, atan, atanh, cos,
                                       cosh, sin,   sinh, tan,   tanh, exp,   expm1,
                                       log,  log1p, log2, log10, erf,  erfc};
    double (*const binary[])(double, double) = {atan2, fmod, pow};
    for (size_t i = 0; i < sizeof unary / sizeof *unary; i++) *out++ = unary[i](*in++);
    for (size_t i = 0; i < sizeof binary / sizeof *binary; i++) *out++ = binary[i](*in++, 0.375);
    *out++ = __builtin_floor(*in++);
    *out++ = __builtin_floorf(*in++);
    *out++ = __builtin_ceil(*in++);
    *out++ = __builtin_ceilf(*in++);
    *out++ = __builtin_trunc(*in++);
    *out++ = __builtin_truncf(*in++);
    *out++ = __builtin_rint(*in++);
    *out++ = __builtin_rintf(*in++);
    *out++ = __builtin_sqrt(*in++);
}

static struct {
    tf_mutex mutex;
    tf_condition opened;
    int is_open, count;
} gate;

static void pass_gate(void *times) {
    tf_os_lock(&gate.mutex);
    while (!gate.is_open) tf_os_wait(&gate.opened, &gate.mutex);
    gate.count += *(const double *)times;
    tf_os_unlock(&gate.mutex);
}

static void threads(const double *in, double *out) {
    tf_thread started[3];
    tf_os_mutex_init(&gate.mutex);
    tf_os_condition_init(&gate.opened);
    for (int i = 0; i < 3; i++) {
        started[i] = (tf_thread){.entry = pass_gate, .argument = (void *)in};
        if (tf_os_thread_start(&started[i])) return;
        tf_os_yield();
    }
    tf_os_lock(&gate.mutex);
    gate.is_open = 1;
    tf_os_wake_all(&gate.opened);
    tf_os_unlock(&gate.mutex);
    for (int i = 0; i < 3; i++) tf_os_thread_join(&started[i]);
    tf_os_condition_destroy(&gate.opened);
    tf_os_mutex_destroy(&gate.mutex);
    out[0] = gate.count;
    out[1] = tf_os_fast_processor_count();
    out[2] = tf_os_process_id();
}

static void seeds(const double *in, double *out) {
    for (int i = 0; i < in[0]; i++) {
        uint64_t bits;
        out[i] = tf_os_entropy(&bits) ? -1 : (double)(bits >> 11);
    }
}

/* Counts the times that the file is quiet and then changes, up to a number or for a minute. */
static void watch(const double *in, double *out) {
    tf_watch watched;
    tf_mutex mutex;
    tf_condition never;
    if (tf_os_watch(weights_file, &watched)) return;
    tf_os_mutex_init(&mutex);
    tf_os_condition_init(&never);
    tf_os_lock(&mutex);
    const int64_t start = tf_os_now();
    out[0] = out[1] = 0;
    out[2] = (double)start / 1e9;
    for (int was_quiet = 0; out[0] < in[0] && tf_os_now() - start < 60000000000;) {
        const int has_changed = tf_os_may_have_changed(&watched);
        out[0] += was_quiet && has_changed;
        was_quiet = !has_changed;
        out[1] += tf_os_wait_for(&never, &mutex, 2) != 0;
    }
    tf_os_unlock(&mutex);
    tf_os_unwatch(&watched);
}

#define METHOD(name) "{\"name\": \"" #name "\", \"outputs\": [{}]}"

static const char *describe(void) {
    // clang-format off
    return "{\"methods\": [" METHOD(deep) "," METHOD(crash) "," METHOD(embedded) ","
           METHOD(mapped) "," METHOD(imports) "," METHOD(threads) "," METHOD(seeds) ","
           METHOD(watch) "]}";
    // clang-format on
}

static int32_t model_open(const tf_weights *weights, tf_model **model, tf_error *error) {
    *error = (tf_error){"the probe cannot open its weights"};
    return weights && tf_os_open(weights->path, &weights_file) ? TF_BAD_WEIGHTS : TF_OK;
}

static void model_close(tf_model *model) {
    if (weights_file != -1) tf_os_close(weights_file);
}

static int32_t measure(const char *method, const tf_input *inputs, int32_t input_count,
                       tf_output *outputs, int32_t output_count, tf_error *error) {
    int64_t length = inputs->shape[0];
    *outputs = (tf_output){.bytes = length * 8, .dtype = TF_FLOAT64, .rank = 1, .shape = {length}};
    return TF_OK;
}

static int32_t run(tf_session *session, const char *method, const tf_input *inputs,
                   int32_t input_count, tf_output *outputs, int32_t output_count, tf_error *error) {
    static void (*const by_initial[128])(const double *, double *) = {
        ['d'] = deep,    ['c'] = crash,   ['e'] = embedded, ['m'] = mapped,
        ['i'] = imports, ['t'] = threads, ['s'] = seeds,    ['w'] = watch};
    by_initial[(int)*method](inputs->data, outputs->data);
    return TF_OK;
}

EXPORT const tf_api *probe_api(void) {
    static const tf_api api = TABLE_WITH_IDLE_SESSIONS;
    return &api;
}
