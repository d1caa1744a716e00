/* The Metal back end: each run of steps that have shaders is committed in pieces, and waited for.
 */
#include "metal_self_test.h"

#ifdef __APPLE__

enum { UNTESTED, PASSED, PASSED_WITH_COPIES };

static size_t state_bytes(void) {
    const tf_metal_program *program = &tf_the_metal_program;
    return sizeof(tf_metal) + (size_t)program->function_count * sizeof(tf_object) +
           (size_t)program->span_count * (sizeof(tf_metal_window) + sizeof(tf_metal_window *));
}

/* After a fork Metal's objects are useless, and releasing them or making others can crash. The
 * first process to ask is the one that may use Metal. */
static int is_forked(void) {
    static int64_t owner;
    int64_t own = tf_os_process_id(), first = 0;
    __atomic_compare_exchange_n(&owner, &first, own, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return first && first != own;
}

static int32_t refuse_fork(tf_error *error) {
    return tf_fail(error, TF_NO_BACKEND, "a forked process cannot use its parent's GPU");
}

static void close_metal(tf_session *session) {
    tf_metal *metal = session->backend_state;
    if (!is_forked()) {
        void *pool = objc_autoreleasePoolPush();
        tf_metal_close_windows(metal);
        tf_metal_close_device(&metal->gpu);
        objc_autoreleasePoolPop(pool);
    } else if (metal->has_run && tf_metal_copies_caches(metal)) {
        session->state_loss = "the cache stayed with the GPU of the process that this one was "
                              "forked from: reset the session";
    }
    tf_os_release(metal, state_bytes());
    session->backend_state = NULL;
}

static int32_t open_and_test(tf_metal *metal, uint32_t verdict, tf_error *error) {
    tf_metal_lay_out(metal);
    int32_t status = tf_metal_open_windows(metal, error);
    if (status || verdict != UNTESTED) return status;
    status = tf_metal_self_test(metal, error);
    verdict = metal->copies_weights ? PASSED_WITH_COPIES : PASSED;
    if (!status)
        __atomic_store_n(&metal->session->model->backend_verdict, verdict, __ATOMIC_RELAXED);
    return status;
}

/* Apple promises no-copy buffers only for pages from mmap. The caller's memory may come from
 * malloc. Embedded weights lie among the code, so a failure with them earns a try with a copy. */
static int32_t prepare(tf_metal *metal, tf_error *error) {
    const tf_model *model = metal->session->model;
    const uint32_t verdict = __atomic_load_n(&model->backend_verdict, __ATOMIC_RELAXED);
    metal->copies_weights = model->is_borrowed || verdict == PASSED_WITH_COPIES;
    int32_t status = tf_metal_open_device(&metal->gpu, error);
    if (!status) status = open_and_test(metal, verdict, error);
    const int is_embedded = model->parts[0].data == tf_the_program.embedded_weights;
    if (!status || !is_embedded || !tf_metal_wraps_weights(metal)) return status;
    tf_metal_close_windows(metal);
    metal->copies_weights = 1;
    tf_clear(error);
    return open_and_test(metal, UNTESTED, error);
}

static int32_t open_metal(tf_session *session, TF_UNUSED const char *library, tf_error *error) {
    const tf_metal_program *program = &tf_the_metal_program;
    if (!program->trial_count)
        return tf_fail(error, TF_NO_BACKEND, "no step of this model has a shader");
    if (is_forked()) return refuse_fork(error);
    tf_metal *metal = session->backend_state = tf_os_allocate(state_bytes());
    if (!metal) return tf_fail(error, TF_NO_RESOURCES, "no memory for Metal's tables");
    metal->session = session;
    metal->windows = (tf_metal_window *)(metal + 1);
    metal->window_of = (tf_metal_window **)(metal->windows + program->span_count);
    metal->gpu.pipelines = (tf_object *)(metal->window_of + program->span_count);
    void *pool = objc_autoreleasePoolPush();
    int32_t status = prepare(metal, error);
    objc_autoreleasePoolPop(pool);
    if (status) close_metal(session);
    return status;
}

static void forget_state(tf_session *session) {
    tf_metal *metal = session->backend_state;
    metal->has_run = 0;
    if (is_forked()) return;
    void *pool = objc_autoreleasePoolPush();
    tf_metal_forget_state(metal);
    objc_autoreleasePoolPop(pool);
}

static const tf_metal_step *steps_of(const tf_offer *offer) {
    return tf_the_metal_program.steps[offer->method - tf_the_program.methods];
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

static void send_operands(const tf_metal *metal, const tf_offer *offer,
                          const tf_metal_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        if (dispatch->bindings[at].writer < offer->first)
            tf_metal_upload(metal, offer, dispatch->bindings[at].span);
}

static int32_t encode(const tf_metal *metal, tf_metal_commands *commands,
                      const tf_metal_dispatch *dispatch, tf_error *error) {
    const int32_t status = tf_metal_make_room(&metal->gpu, commands, dispatch, error);
    if (status) return status;
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        tf_metal_bind_span(metal, commands, at, dispatch->bindings[at].span);
    tf_metal_launch(&metal->gpu, commands, dispatch);
    return TF_OK;
}

static void fetch_results(const tf_metal *metal, const tf_offer *offer, int32_t end,
                          const tf_metal_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++)
        if (dispatch->bindings[at].needed_until >= end)
            tf_metal_download(metal, offer, dispatch->bindings[at].span);
}

static int32_t execute(tf_metal *metal, const tf_offer *offer, int32_t end, tf_error *error) {
    const tf_metal_step *first = steps_of(offer) + offer->first, *after = steps_of(offer) + end;
    tf_metal_commands commands;
    int32_t status = tf_metal_open_windows(metal, error);
    if (!status) status = tf_metal_begin(&metal->gpu, offer->launch->sizes, &commands, error);
    if (status) return status;
    /* All of them now, since the GPU starts on the first piece while the rest are encoded. */
    for (const tf_metal_step *step = first; step < after; step++)
        for (int32_t at = 0; at < step->dispatch_count; at++)
            send_operands(metal, offer, &step->dispatches[at]);
    for (const tf_metal_step *step = first; !status && step < after; step++)
        for (int32_t at = 0; !status && at < step->dispatch_count; at++)
            status = encode(metal, &commands, &step->dispatches[at], error);
    if (!status) status = tf_metal_finish(&commands, error);
    for (const tf_metal_step *step = first; !status && step < after; step++)
        for (int32_t at = 0; at < step->dispatch_count; at++)
            fetch_results(metal, offer, end, &step->dispatches[at]);
    return status;
}

/* A command buffer that stops halfway has written to the arena, and to the caches at this call's
 * positions. The CPU's run writes all of that again before it reads it. */
static int32_t run(const tf_offer *offer, tf_error *error) {
    tf_metal *metal = offer->session->backend_state;
    const tf_metal_step *steps = steps_of(offer);
    int32_t end = offer->first;
    if (!steps[end].is_offloaded) return 0;
    if (is_forked()) {
        refuse_fork(error);
        return TF_BACKEND_FAILED;
    }
    metal->has_run = 1;
    while (end < offer->end && (steps[end].is_offloaded || passes_ahead(offer, end))) end++;
    void *pool = objc_autoreleasePoolPush();
    int32_t status = execute(metal, offer, end, error);
    objc_autoreleasePoolPop(pool);
    return status ? TF_BACKEND_FAILED : end - offer->first;
}

const tf_backend tf_the_backend = {
    .name = "metal",
    .open = open_metal,
    .close = close_metal,
    .forget_state = forget_state,
    .run = run,
};

#else

const tf_backend tf_the_backend = {.name = "metal", .absence = "only iOS and macOS have Metal"};

#endif
