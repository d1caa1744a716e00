/* Each run of steps that have shaders is committed in pieces, and waited for. */
#include "gpu_backend.h"
#include "gpu_self_test.h"

#ifdef TF_HAS_GPU

enum { UNTESTED, PASSED, PASSED_WITH_COPIES };

static size_t state_bytes(void) {
    const tf_gpu_program *program = &tf_the_gpu_program;
    return sizeof(tf_gpu) + (size_t)program->function_count * sizeof(tf_gpu_handle) +
           (size_t)program->span_count * (sizeof(tf_gpu_window) + sizeof(tf_gpu_window *));
}

/* After a fork the driver's objects are useless, and releasing them or making others can crash. The
 * first process to ask is the one that may use the GPU. */
static int is_forked(void) {
    static int64_t owner;
    int64_t own = tf_os_process_id(), first = 0;
    __atomic_compare_exchange_n(&owner, &first, own, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return first && first != own;
}

static int32_t refuse_fork(tf_error *error) {
    return tf_fail(error, TF_NO_BACKEND, "a forked process cannot use its parent's GPU");
}

void tf_gpu_close(tf_session *session) {
    tf_gpu *gpu = session->backend_state;
    if (!is_forked()) {
        void *scope = tf_gpu_enter();
        tf_gpu_close_windows(gpu);
        tf_gpu_close_device(&gpu->device);
        tf_gpu_leave(scope);
    } else if (gpu->has_run && tf_gpu_copies_caches(gpu)) {
        session->state_loss = "the cache stayed with the GPU of the process that this one was "
                              "forked from: reset the session";
    }
    tf_os_release(gpu, state_bytes());
    session->backend_state = NULL;
}

static int32_t open_and_test(tf_gpu *gpu, uint32_t verdict, tf_error *error) {
    tf_gpu_lay_out(gpu);
    int32_t status = tf_gpu_open_windows(gpu, error);
    if (status || verdict != UNTESTED) return status;
    status = tf_gpu_self_test(gpu, error);
    verdict = gpu->copies_weights ? PASSED_WITH_COPIES : PASSED;
    if (!status) __atomic_store_n(&gpu->session->model->backend_verdict, verdict, __ATOMIC_RELAXED);
    return status;
}

/* No-copy buffers are promised only for pages from mmap. The caller's memory may come from
 * malloc. Embedded weights lie among the code, so a failure with them earns a try with a copy. */
static int32_t prepare(tf_gpu *gpu, tf_error *error) {
    const tf_model *model = gpu->session->model;
    const uint32_t verdict = __atomic_load_n(&model->backend_verdict, __ATOMIC_RELAXED);
    gpu->copies_weights = model->is_borrowed || verdict == PASSED_WITH_COPIES;
    int32_t status = tf_gpu_open_device(&gpu->device, error);
    if (!status) status = open_and_test(gpu, verdict, error);
    const int is_embedded = model->parts[0].data == tf_the_program.embedded_weights;
    if (!status || !is_embedded || !tf_gpu_wraps_weights(gpu)) return status;
    tf_gpu_close_windows(gpu);
    gpu->copies_weights = 1;
    tf_clear(error);
    return open_and_test(gpu, UNTESTED, error);
}

int32_t tf_gpu_open(tf_session *session, TF_UNUSED const char *library, tf_error *error) {
    const tf_gpu_program *program = &tf_the_gpu_program;
    if (!program->trial_count)
        return tf_fail(error, TF_NO_BACKEND, "no step of this model has a shader");
    if (is_forked()) return refuse_fork(error);
    tf_gpu *gpu = session->backend_state = tf_os_allocate(state_bytes());
    if (!gpu) return tf_fail(error, TF_NO_RESOURCES, "no memory for the GPU's tables");
    gpu->session = session;
    gpu->windows = (tf_gpu_window *)(gpu + 1);
    gpu->window_of = (tf_gpu_window **)(gpu->windows + program->span_count);
    gpu->device.pipelines = (tf_gpu_handle *)(gpu->window_of + program->span_count);
    void *scope = tf_gpu_enter();
    int32_t status = prepare(gpu, error);
    tf_gpu_leave(scope);
    if (status) tf_gpu_close(session);
    return status;
}

void tf_gpu_reset(tf_session *session) {
    tf_gpu *gpu = session->backend_state;
    gpu->has_run = 0;
    if (is_forked()) return;
    void *scope = tf_gpu_enter();
    tf_gpu_forget_state(gpu);
    tf_gpu_leave(scope);
}

static const tf_gpu_step *steps_of(const tf_offer *offer) {
    return tf_the_gpu_program.steps[offer->method - tf_the_program.methods];
}

/* A check that reads nothing from this run of steps need not wait for it. One that fails is
 * left for the session to run again and report, so no shader after it ever runs. */
static int passes_ahead(const tf_offer *offer, int32_t index) {
    if (steps_of(offer)[index].waits_for >= offer->first) return 0;
    const tf_step *step = &offer->method->steps[index];
    tf_launch launch = *offer->launch;
    launch.operands = offer->session->operands + step->first_operand;
    return !offer->session->variant->kernels[step->kernel](&launch);
}

static void send_operands(const tf_gpu *gpu, const tf_offer *offer,
                          const tf_gpu_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        if (dispatch->bindings[at].writer < offer->first)
            tf_gpu_upload(gpu, offer, dispatch->bindings[at].span);
}

static int32_t encode(const tf_gpu *gpu, tf_gpu_commands *commands, const tf_gpu_dispatch *dispatch,
                      tf_error *error) {
    const int32_t status = tf_gpu_make_room(&gpu->device, commands, dispatch, error);
    if (status) return status;
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        tf_gpu_bind_span(gpu, commands, at, dispatch->bindings[at].span);
    tf_gpu_launch(&gpu->device, commands, dispatch);
    return TF_OK;
}

static void fetch_results(const tf_gpu *gpu, const tf_offer *offer, int32_t end,
                          const tf_gpu_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        if (dispatch->bindings[at].needed_until >= end)
            tf_gpu_download(gpu, offer, dispatch->bindings[at].span);
}

static int32_t execute(tf_gpu *gpu, const tf_offer *offer, int32_t end, tf_error *error) {
    const tf_gpu_step *first = steps_of(offer) + offer->first, *after = steps_of(offer) + end;
    tf_gpu_commands commands;
    int32_t status = tf_gpu_open_windows(gpu, error);
    if (!status) status = tf_gpu_begin(&gpu->device, offer->launch->sizes, &commands, error);
    if (status) return status;
    /* All of them now, since the GPU starts on the first piece while the rest are encoded. */
    for (const tf_gpu_step *step = first; step < after; step++)
        for (int32_t at = 0; at < step->dispatch_count; at++)
            send_operands(gpu, offer, &step->dispatches[at]);
    for (const tf_gpu_step *step = first; !status && step < after; step++)
        for (int32_t at = 0; !status && at < step->dispatch_count; at++)
            status = encode(gpu, &commands, &step->dispatches[at], error);
    if (!status) status = tf_gpu_finish(&commands, error);
    for (const tf_gpu_step *step = first; !status && step < after; step++)
        for (int32_t at = 0; at < step->dispatch_count; at++)
            fetch_results(gpu, offer, end, &step->dispatches[at]);
    return status;
}

/* A command buffer that stops halfway has written to the arena, and to the caches at this call's
 * positions. The CPU's run writes all of that again before it reads it. */
int32_t tf_gpu_run(const tf_offer *offer, tf_error *error) {
    tf_gpu *gpu = offer->session->backend_state;
    const tf_gpu_step *steps = steps_of(offer);
    int32_t end = offer->first;
    if (!steps[end].is_offloaded) return 0;
    if (is_forked()) {
        refuse_fork(error);
        return TF_BACKEND_FAILED;
    }
    gpu->has_run = 1;
    while (end < offer->end && (steps[end].is_offloaded || passes_ahead(offer, end))) end++;
    void *scope = tf_gpu_enter();
    int32_t status = execute(gpu, offer, end, error);
    tf_gpu_leave(scope);
    return status ? TF_BACKEND_FAILED : end - offer->first;
}

#endif
