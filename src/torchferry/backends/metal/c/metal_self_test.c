/* Each trial runs on operands of both signs, and on larger positive ones, which suit
 * logarithms and show up fast math. Results start out as noise, so writing nothing is wrong too. */
#include "metal_self_test.h"

#ifdef __APPLE__

#include "metal_samples.h"

#define NUDGES 6

enum { EXPECTED, NUDGED, FOUND, VERSIONS };

typedef struct stand_in {
    char *versions[VERSIONS];
    tf_metal_buffer buffer; /* holds what the GPU has found */
} stand_in;

typedef struct bench {
    const tf_metal *metal;
    const tf_metal_trial *trial;
    stand_in *stand_ins;
    void **operands;
    int64_t sizes[TF_MAX_SIZES];
} bench;

static stand_in *stand_in_at(const bench *bench, uint64_t place) {
    for (int32_t at = 0; at < bench->trial->tensor_count; at++)
        if (bench->trial->tensors[at].place == place) return &bench->stand_ins[at];
    return NULL;
}

static void run_on_cpu(bench *bench, int32_t index, int version) {
    tf_session *session = bench->metal->session;
    const tf_method *method = &tf_the_program.methods[bench->trial->method];
    const tf_step *step = &method->steps[index];
    for (uint32_t at = 0; at < step->operand_count; at++) {
        const uint64_t place = method->operands[step->first_operand + at];
        const stand_in *tensor = stand_in_at(bench, place);
        bench->operands[at] =
            tensor ? tensor->versions[version] : tf_operand_address(session, place);
    }
    tf_pool *pool = session->pool && !tf_pool_is_orphaned(session->pool) ? session->pool : NULL;
    tf_launch launch = tf_session_launch(session, pool, bench->sizes);
    launch.operands = bench->operands;
    session->variant->kernels[step->kernel](&launch);
}

static void encode(const bench *bench, const tf_metal_commands *commands,
                   const tf_metal_dispatch *dispatch) {
    for (int32_t at = 0; at < dispatch->binding_count; at++) {
        const int32_t number = dispatch->bindings[at].span;
        const tf_metal_span *span = &tf_the_metal_program.spans[number];
        const stand_in *tensor = stand_in_at(bench, TF_OPERAND(span->buffer, span->offset));
        if (tensor && span->bytes)
            tf_metal_bind(commands, at, &tensor->buffer, 0);
        else
            tf_metal_bind_span(bench->metal, commands, at, number);
    }
    tf_metal_launch(&bench->metal->gpu, commands, dispatch);
}

static int32_t run_on_gpu(const bench *bench, const tf_metal_step *step, tf_error *error) {
    tf_metal_commands commands;
    int32_t status = tf_metal_begin(&bench->metal->gpu, bench->sizes, &commands, error);
    if (status) return status;
    for (int32_t at = 0; at < step->dispatch_count; at++)
        encode(bench, &commands, &step->dispatches[at]);
    return tf_metal_finish(&commands, error);
}

static int32_t compute(bench *bench, tf_metal_draw draw, int version, tf_error *error) {
    const tf_metal_trial *trial = bench->trial;
    for (int32_t at = 0; at < trial->tensor_count; at++) {
        draw.key = tf_random_bits(draw.key, 0);
        tf_metal_fill(&trial->tensors[at], &draw, bench->stand_ins[at].versions[version]);
    }
    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < trial->step_count; at++) {
        const tf_metal_step *step = &tf_the_metal_program.steps[trial->method][trial->steps[at]];
        if (version == FOUND && step->is_offloaded)
            status = run_on_gpu(bench, step, error);
        else
            run_on_cpu(bench, trial->steps[at], version);
    }
    return status;
}

static int is_right(const bench *bench) {
    const tf_metal_trial *trial = bench->trial;
    for (int32_t at = 0; at < trial->tensor_count; at++) {
        char *const *versions = bench->stand_ins[at].versions;
        if (!tf_metal_agree(&trial->tensors[at], trial->tolerance, versions[EXPECTED],
                            versions[FOUND]))
            return 0;
    }
    return 1;
}

/* At a step or a pole, as of floor or tan, the last bit of rounding changes a result by any
 * amount. The CPU's own result then changes too when the operands are nudged. */
static int32_t compare(bench *bench, tf_metal_draw draw, tf_error *error) {
    const tf_metal_trial *trial = bench->trial;
    compute(bench, draw, EXPECTED, error);
    int32_t status = compute(bench, draw, FOUND, error);
    while (!status && !is_right(bench)) {
        if (++draw.nudge > NUDGES) {
            tf_say(error, "in the self-test the GPU got a wrong result for ");
            return tf_fail(error, TF_NO_BACKEND, trial->subject);
        }
        compute(bench, draw, NUDGED, error);
        for (int32_t at = 0; at < trial->tensor_count; at++) {
            char **versions = bench->stand_ins[at].versions;
            tf_metal_forgive(&trial->tensors[at], trial->tolerance, versions[EXPECTED],
                             versions[NUDGED], versions[FOUND]);
        }
    }
    return status;
}

static int32_t out_of_memory(tf_error *error) {
    return tf_fail(error, TF_NO_RESOURCES, "no memory for the self-test");
}

static int32_t make_stand_in(const tf_metal *metal, uint64_t bytes, stand_in *tensor,
                             tf_error *error) {
    int32_t status = tf_metal_allocate(&metal->gpu, bytes, &tensor->buffer, error);
    tensor->versions[FOUND] = tensor->buffer.contents;
    for (int version = 0; !status && version < FOUND; version++)
        if (!(tensor->versions[version] = tf_os_allocate((size_t)bytes)))
            status = out_of_memory(error);
    return status;
}

static uint32_t most_operands(const tf_metal_trial *trial) {
    uint32_t most = 0;
    for (int32_t at = 0; at < trial->step_count; at++) {
        const tf_step *step = &tf_the_program.methods[trial->method].steps[trial->steps[at]];
        if (step->operand_count > most) most = step->operand_count;
    }
    return most;
}

static int32_t run_trial(const tf_metal *metal, const tf_metal_trial *trial, tf_error *error) {
    const size_t bytes =
        (size_t)trial->tensor_count * sizeof(stand_in) + most_operands(trial) * sizeof(void *);
    bench bench = {.metal = metal, .trial = trial, .stand_ins = tf_os_allocate(bytes)};
    if (!bench.stand_ins) return out_of_memory(error);
    bench.operands = (void **)(bench.stand_ins + trial->tensor_count);
    for (int32_t at = 0; at < trial->size_count; at++) bench.sizes[at] = trial->sizes[at];

    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < trial->tensor_count; at++)
        status = make_stand_in(metal, trial->tensors[at].bytes, &bench.stand_ins[at], error);
    /* Not quite centred, so that long sums do not cancel. */
    if (!status) status = compare(&bench, (tf_metal_draw){1, -0.75f, 1.25f, 0}, error);
    if (!status) status = compare(&bench, (tf_metal_draw){2, 0.125f, trial->widest, 0}, error);
    /* The shaders' care of these lasts only if the device's compiler has not undone it. */
    if (!status && trial->tries_subnormals)
        status = compare(&bench, (tf_metal_draw){3, 1e-39f, 1.1e-38f, 0}, error);

    for (int32_t at = 0; at < trial->tensor_count; at++) {
        tf_metal_release(&bench.stand_ins[at].buffer);
        for (int version = 0; version < FOUND; version++)
            tf_os_release(bench.stand_ins[at].versions[version], (size_t)trial->tensors[at].bytes);
    }
    tf_os_release(bench.stand_ins, bytes);
    return status;
}

int32_t tf_metal_self_test(const tf_metal *metal, tf_error *error) {
    int32_t status = TF_OK;
    for (int32_t at = 0; !status && at < tf_the_metal_program.trial_count; at++) {
        /* A command buffer keeps its buffers for as long as its pool lasts. */
        void *pool = objc_autoreleasePoolPush();
        status = run_trial(metal, &tf_the_metal_program.trials[at], error);
        objc_autoreleasePoolPop(pool);
    }
    return status;
}

#endif
