/* Each trial runs on operands of both signs, and on larger positive ones, which suit
 * logarithms and show up fast math. Results start out as noise, so writing nothing is wrong too. */
#include "gpu_self_test.h"

#ifdef TF_HAS_GPU

#include "gpu_samples.h"

#define NUDGES 6

enum { EXPECTED, NUDGED, FOUND, VERSIONS };

typedef struct sample {
    char *versions[VERSIONS];
    tf_gpu_buffer buffer; /* holds what the GPU has found */
} sample;

typedef struct fixture {
    const tf_gpu *gpu;
    const tf_gpu_trial *trial;
    sample *samples;
    void **operands;
    int64_t sizes[TF_MAX_SIZES];
} fixture;

static sample *sample_at(const fixture *fixture, uint64_t place) {
    for (int32_t at = 0; at < fixture->trial->tensor_count; at++)
        if (fixture->trial->tensors[at].place == place) return &fixture->samples[at];
    return NULL;
}

static void run_on_cpu(fixture *fixture, int32_t index, int version) {
    tf_session *session = fixture->gpu->session;
    const tf_method *method = &tf_the_program.methods[fixture->trial->method];
    const tf_step *step = &method->steps[index];
    for (uint32_t at = 0; at < step->operand_count; at++) {
        const uint64_t place = method->operands[step->first_operand + at];
        const sample *tensor = sample_at(fixture, place);
        fixture->operands[at] =
            tensor ? tensor->versions[version] : tf_operand_address(session, place);
    }
    tf_pool *pool = session->pool && !tf_pool_is_orphaned(session->pool) ? session->pool : NULL;
    tf_launch launch = tf_session_launch(session, pool, fixture->sizes);
    launch.operands = fixture->operands;
    session->variant->kernels[step->kernel](&launch);
}

static void encode(const fixture *fixture, const tf_gpu_commands *commands,
                   const tf_gpu_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++) {
        const int32_t number = dispatch->bindings[at].span;
        const tf_gpu_span *span = &tf_the_gpu_program.spans[number];
        const sample *tensor = sample_at(fixture, TF_OPERAND(span->buffer, span->offset));
        if (tensor && span->bytes)
            tf_gpu_bind(commands, at, &tensor->buffer, 0);
        else
            tf_gpu_bind_span(fixture->gpu, commands, at, number);
    }
    tf_gpu_launch(&fixture->gpu->device, commands, dispatch);
}

static int32_t run_on_gpu(const fixture *fixture, const tf_gpu_step *step, tf_error *error) {
    tf_gpu_commands commands;
    int32_t status = tf_gpu_begin(&fixture->gpu->device, fixture->sizes, &commands, error);
    if (status) return status;
    for (int32_t at = 0; at < step->dispatch_count; at++)
        encode(fixture, &commands, &step->dispatches[at]);
    return tf_gpu_finish(&commands, error);
}

static int32_t compute(fixture *fixture, tf_gpu_draw draw, int version, tf_error *error) {
    const tf_gpu_trial *trial = fixture->trial;
    for (int32_t at = 0; at < trial->tensor_count; at++) {
        draw.key = tf_random_bits(draw.key, 0);
        tf_gpu_fill(&trial->tensors[at], &draw, fixture->samples[at].versions[version]);
    }
    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < trial->step_count; at++) {
        const tf_gpu_step *step = &tf_the_gpu_program.steps[trial->method][trial->steps[at]];
        if (version == FOUND && step->is_offloaded)
            status = run_on_gpu(fixture, step, error);
        else
            run_on_cpu(fixture, trial->steps[at], version);
    }
    return status;
}

static int is_right(const fixture *fixture) {
    const tf_gpu_trial *trial = fixture->trial;
    for (int32_t at = 0; at < trial->tensor_count; at++) {
        char *const *versions = fixture->samples[at].versions;
        if (!tf_gpu_agree(&trial->tensors[at], trial->tolerance, versions[EXPECTED],
                          versions[FOUND]))
            return 0;
    }
    return 1;
}

/* At a step or a pole, as of floor or tan, the last bit of rounding changes a result by any
 * amount. The CPU's own result then changes too when the operands are nudged. */
static int32_t compare(fixture *fixture, tf_gpu_draw draw, tf_error *error) {
    const tf_gpu_trial *trial = fixture->trial;
    compute(fixture, draw, EXPECTED, error);
    int32_t status = compute(fixture, draw, FOUND, error);
    while (!status && !is_right(fixture)) {
        if (++draw.nudge > NUDGES) {
            tf_say(error, "in the self-test the GPU got a wrong result for ");
            return tf_fail(error, TF_NO_BACKEND, trial->subject);
        }
        compute(fixture, draw, NUDGED, error);
        for (int32_t at = 0; at < trial->tensor_count; at++) {
            char **versions = fixture->samples[at].versions;
            tf_gpu_forgive(&trial->tensors[at], trial->tolerance, versions[EXPECTED],
                           versions[NUDGED], versions[FOUND]);
        }
    }
    return status;
}

static int32_t out_of_memory(tf_error *error) {
    return tf_fail(error, TF_NO_RESOURCES, "no memory for the self-test");
}

static int32_t make_sample(const tf_gpu *gpu, uint64_t bytes, sample *tensor, tf_error *error) {
    int32_t status = tf_gpu_allocate(&gpu->device, bytes, &tensor->buffer, error);
    tensor->versions[FOUND] = tensor->buffer.contents;
    for (int version = 0; !status && version < FOUND; version++)
        if (!(tensor->versions[version] = tf_os_allocate((size_t)bytes)))
            status = out_of_memory(error);
    return status;
}

static uint32_t most_operands(const tf_gpu_trial *trial) {
    uint32_t most = 0;
    for (int32_t at = 0; at < trial->step_count; at++) {
        const tf_step *step = &tf_the_program.methods[trial->method].steps[trial->steps[at]];
        if (step->operand_count > most) most = step->operand_count;
    }
    return most;
}

static int32_t run_trial(const tf_gpu *gpu, const tf_gpu_trial *trial, tf_error *error) {
    const size_t bytes =
        (size_t)trial->tensor_count * sizeof(sample) + most_operands(trial) * sizeof(void *);
    fixture fixture = {.gpu = gpu, .trial = trial, .samples = tf_os_allocate(bytes)};
    if (!fixture.samples) return out_of_memory(error);
    fixture.operands = (void **)(fixture.samples + trial->tensor_count);
    for (int32_t at = 0; at < trial->size_count; at++) fixture.sizes[at] = trial->sizes[at];

    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < trial->tensor_count; at++)
        status = make_sample(gpu, trial->tensors[at].bytes, &fixture.samples[at], error);
    /* Not quite centred, so that long sums do not cancel. */
    if (!status) status = compare(&fixture, (tf_gpu_draw){1, -0.75f, 1.25f, 0}, error);
    if (!status) status = compare(&fixture, (tf_gpu_draw){2, 0.125f, trial->widest, 0}, error);
    /* The shaders' care of these lasts only if the device's compiler has not undone it. */
    if (!status && trial->tries_subnormals)
        status = compare(&fixture, (tf_gpu_draw){3, 1e-39f, 1.1e-38f, 0}, error);

    for (int32_t at = 0; at < trial->tensor_count; at++) {
        tf_gpu_release(&fixture.samples[at].buffer);
        for (int version = 0; version < FOUND; version++)
            tf_os_release(fixture.samples[at].versions[version], (size_t)trial->tensors[at].bytes);
    }
    tf_os_release(fixture.samples, bytes);
    return status;
}

int32_t tf_gpu_self_test(const tf_gpu *gpu, tf_error *error) {
    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < tf_the_gpu_program.trial_count; at++) {
        /* A command buffer keeps its buffers for as long as its scope lasts. */
        void *scope = tf_gpu_enter();
        status = run_trial(gpu, &tf_the_gpu_program.trials[at], error);
        tf_gpu_leave(scope);
    }
    return status;
}

#endif
