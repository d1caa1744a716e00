/* Sessions, the loop that runs a launch plan, and the function table. */
#include "backend.h"
#include "cpu.h"
#include "procedure.h"

#define MOST_AUTOMATIC_THREADS 4
#define ALIGNMENT 128

static uint64_t reserve(uint64_t *total, uint64_t bytes) {
    uint64_t start = *total;
    *total += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return start;
}

static char *allocate(uint64_t bytes, tf_error *error) {
    char *memory = bytes == (size_t)bytes ? tf_os_allocate((size_t)bytes) : NULL;
    if (!memory) tf_say_with(error, "the system refused \1 bytes for a session", (int64_t)bytes, 0);
    return memory;
}

static char **blanks_of(const tf_session *session) {
    return session->buffers + tf_first_blank();
}

static void release_session(tf_session *session) {
    const tf_program *program = &tf_the_program;
    char *arena = session->buffers[TF_BUFFER_ARENA], **blanks = blanks_of(session);
    if (arena) tf_os_release(arena, (size_t)program->arena_bytes);
    for (int32_t at = 0; at < program->blank_count && blanks[at]; at++)
        tf_os_release(blanks[at], (size_t)program->blank_bytes[at]);
    tf_os_release(session, session->bytes);
}

static uint32_t operand_count(const tf_method *method) {
    if (!method->step_count) return 0;
    const tf_step *last = &method->steps[method->step_count - 1];
    return last->first_operand + last->operand_count;
}

static tf_session *allocate_session(int threads, tf_error *error) {
    const tf_program *program = &tf_the_program;
    int32_t buffer_count = tf_first_blank() + program->blank_count;
    uint64_t bytes = 0, most_operands = 0, step_count = 0;
    for (int32_t index = 0; index < program->method_count; index++) {
        uint32_t count = operand_count(&program->methods[index]);
        if (count > most_operands) most_operands = count;
        step_count += program->methods[index].step_count;
    }
    reserve(&bytes, sizeof(tf_session));
    uint64_t buffers = reserve(&bytes, buffer_count * sizeof(char *));
    uint64_t operands = reserve(&bytes, most_operands * sizeof(void *));
    uint64_t runners = reserve(&bytes, step_count);
    uint64_t state = reserve(&bytes, program->state_bytes);
    uint64_t scratch = reserve(&bytes, program->scratch_bytes * threads);
    char *memory = allocate(bytes, error);
    if (!memory) return NULL;
    tf_session *session = (tf_session *)memory;
    session->bytes = (size_t)bytes;
    session->threads = threads;
    session->stop = &session->is_cancelled;
    session->buffers = (char **)(memory + buffers);
    session->operands = (void **)(memory + operands);
    session->runners = (uint8_t *)memory + runners;
    session->scratch = memory + scratch;
    session->buffers[TF_BUFFER_STATE] = memory + state;
    memory = session->buffers[TF_BUFFER_ARENA] = allocate(program->arena_bytes, error);
    for (int32_t at = 0; memory && at < program->blank_count; at++)
        memory = blanks_of(session)[at] = allocate(program->blank_bytes[at], error);
    if (memory) return session;
    release_session(session);
    return NULL;
}

int32_t tf_fresh_seed(int64_t *seed, tf_error *error) {
    uint64_t bits;
    if (tf_os_entropy(&bits))
        return tf_fail(error, TF_NO_RESOURCES, "the system gave no random seed; give one yourself");
    *seed = (int64_t)(bits >> 1);
    return TF_OK;
}

/* Fresh pages in place of the old ones give the memory back to the system. */
static void clear_blank(char **blank, size_t bytes) {
    char *fresh = tf_os_allocate(bytes);
    if (fresh) tf_os_release(*blank, bytes);
    *blank = fresh ? fresh : memset(*blank, 0, bytes);
}

static void session_reset(tf_session *session) {
    if (!session) return;
    const tf_program *program = &tf_the_program;
    tf_os_lock(&session->mutex);
    if (session->is_offloading && program->backend->forget_state)
        program->backend->forget_state(session);
    memcpy(session->buffers[TF_BUFFER_STATE],
           session->model->parts[program->segment_count - 1].data + program->initial_state,
           (size_t)program->state_bytes);
    for (int32_t at = 0; at < program->blank_count; at++)
        clear_blank(&blanks_of(session)[at], (size_t)program->blank_bytes[at]);
    session->random = (tf_random){0, 0};
    session->state_loss = NULL;
    tf_release_loans(&session->kept);
    session->epoch++;
    tf_os_unlock(&session->mutex);
}

void tf_session_close(tf_session *session) {
    if (!session) return;
    tf_backend_stop(session);
    tf_release_loans(&session->kept);
    if (session->pool) tf_pool_close(session->pool);
    tf_model_release(session->model);
    tf_os_mutex_destroy(&session->mutex);
    tf_os_mutex_destroy(&session->notice_mutex);
    release_session(session);
}

static int32_t session_open(tf_model *model, const tf_session_options *options, tf_session **opened,
                            tf_error *error) {
    tf_clear(error);
    if (!opened) return tf_fail(error, TF_BAD_ARGUMENT, "session: expected a place for the result");
    *opened = NULL;
    if (!model) return tf_fail(error, TF_BAD_ARGUMENT, "model: expected an open model");
    if (options && options->size < sizeof *options)
        return tf_fail(error, TF_BAD_ARGUMENT, "options.size: expected sizeof(tf_session_options)");
    int threads = options ? options->threads : 1;
    if (threads < 0 || threads > TF_MAX_THREADS) {
        tf_say_with(error, "threads: expected 0 to \1, got \2", TF_MAX_THREADS, threads);
        return TF_BAD_ARGUMENT;
    }
    if (!threads) {
        threads = tf_os_fast_processor_count();
        if (threads > MOST_AUTOMATIC_THREADS) threads = MOST_AUTOMATIC_THREADS;
        if (threads < 1) threads = 1;
    }

    tf_session *session = allocate_session(threads, error);
    if (!session) return TF_NO_RESOURCES;
    tf_os_mutex_init(&session->mutex);
    tf_os_mutex_init(&session->notice_mutex);
    tf_model_retain(model);
    session->model = model;
    for (int32_t at = 0; at < tf_the_program.segment_count; at++)
        session->buffers[at ? tf_the_program.first_extra + at - 1 : TF_BUFFER_WEIGHTS] =
            (char *)model->parts[at].data;
    session->variant = tf_choose_variant(options && options->flags & TF_SESSION_PORTABLE);
    if (threads > 1 && !(session->pool = tf_pool_open(threads))) {
        tf_session_close(session);
        tf_say_with(error, "the system refused to start \1 threads", threads, 0);
        return TF_NO_RESOURCES;
    }
    session_reset(session);
    int starts_on_cpu = options && options->flags & TF_SESSION_CPU;
    int32_t status = starts_on_cpu ? TF_OK : tf_backend_start(session, error);
    if (status)
        tf_session_close(session);
    else
        *opened = session;
    return status;
}

int32_t tf_session_spawn(const tf_session *parent, tf_session **spawned, tf_error *error) {
    const tf_session_options options = {sizeof options, 1, TF_SESSION_CPU};
    int32_t status = session_open(parent->model, &options, spawned, error);
    if (status) return status;
    (*spawned)->variant = parent->variant;
    (*spawned)->stop = parent->stop;
    return TF_OK;
}

static const char *session_isa(const tf_session *session) {
    return session ? session->variant->isa : "";
}

static void session_observe(tf_session *session, tf_observer observer, void *context) {
    if (!session) return;
    tf_os_lock(&session->mutex);
    session->observer = observer;
    session->observer_context = context;
    tf_os_unlock(&session->mutex);
}

static void session_cancel_when(tf_session *session, tf_canceller canceller, void *context) {
    if (!session) return;
    tf_os_lock(&session->mutex);
    session->canceller = canceller;
    session->canceller_context = context;
    tf_os_unlock(&session->mutex);
}

static void session_cancel(tf_session *session) {
    if (session) __atomic_store_n(&session->is_cancelled, 1, __ATOMIC_RELAXED);
}

int tf_session_should_stop(tf_session *session, int may_ask_canceller) {
    if (__atomic_load_n(session->stop, __ATOMIC_RELAXED)) return 1;
    if (!may_ask_canceller || !session->canceller) return 0;
    if (!session->canceller(session->canceller_context)) return 0;
    session_cancel(session);
    return 1;
}

static double session_progress(const tf_session *session) {
    return session ? __atomic_load_n(&session->millionths_done, __ATOMIC_RELAXED) / 1e6 : 0;
}

void tf_session_report(tf_session *session, int64_t done, int64_t total) {
    uint32_t millionths = done < total ? (uint32_t)(1e6 * (double)done / (double)total) : 1000000;
    uint32_t *place = &session->millionths_done, old = __atomic_load_n(place, __ATOMIC_RELAXED);
    while (old < millionths && !__atomic_compare_exchange_n(place, &old, millionths, 1,
                                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

tf_pool *tf_session_pool(const tf_session *session) {
    return session->is_forked ? NULL : session->pool;
}

static void find_operands(tf_session *session, const tf_method *method) {
    for (uint32_t at = 0, count = operand_count(method); at < count; at++)
        session->operands[at] = tf_operand_address(session, method->operands[at]);
}

static int touches_state(const tf_method *method, const tf_step *step) {
    for (uint32_t at = 0; at < step->operand_count; at++) {
        int32_t buffer = (int32_t)(method->operands[step->first_operand + at] >> 48);
        if (tf_is_state(buffer)) return 1;
    }
    return 0;
}

static int32_t run_steps(tf_session *session, tf_call *call, int is_repeat, tf_error *error) {
    if (session->state_loss) return tf_fail(error, TF_NO_BACKEND, session->state_loss);
    const tf_method *method = call->method;
    int asks = session->canceller && !is_repeat;
    tf_launch launch = tf_session_launch(session, tf_session_pool(session), call->sizes);
    uint8_t *runners = tf_runners_of(session, method);
    const tf_random random = session->random;
    for (int32_t index = is_repeat ? method->first_varying_step : 0; index < method->step_count;) {
        const tf_step *step = &method->steps[index];
        launch.operands = session->operands + step->first_operand;
        /* A method's last steps write the new state: either all of them run, or none. */
        if ((asks || __atomic_load_n(session->stop, __ATOMIC_RELAXED)) &&
            !touches_state(method, step) && tf_session_should_stop(session, asks))
            return tf_fail(error, TF_CANCELLED, "the run was cancelled");
        if (session->observer) session->observer(session->observer_context, index);
        int32_t offloaded = 0;
        if (session->is_offloading) {
            int32_t end = session->observer ? index + 1 : method->step_count;
            offloaded = tf_backend_run(&(tf_offer){session, method, index, end, &launch});
        }
        int is_diverted = !offloaded && session->variant->kernels[step->kernel](&launch);
        if (session->observer) session->observer(session->observer_context, -1);
        if (offloaded == TF_BACKEND_FAILED) {
            if (session->state_loss) return tf_fail(error, TF_NO_BACKEND, session->state_loss);
            /* It may have spoilt any of the arena, but for the inputs. */
            session->random = random;
            index = 0;
            continue;
        }
        if (!offloaded) runners[index] = TF_RAN_ON_CPU;
        index += offloaded ? offloaded : 1;
        if (!is_diverted) continue;
        if (step->failure) {
            tf_say_with(error, step->failure, launch.evidence[0], launch.evidence[1]);
            return TF_BAD_VALUE;
        }
        index = step->target;
    }
    return TF_OK;
}

int32_t tf_session_run(tf_session *session, tf_call *call, void *const *arguments, int is_repeat,
                       tf_error *error) {
    const tf_method *method = call->method;
    char **buffers = session->buffers + TF_FIRST_ARGUMENT;
    if (!is_repeat || (method->input_count && buffers[0] != arguments[0])) {
        for (int32_t at = 0; at < method->input_count + method->output_count; at++)
            buffers[at] = arguments[at];
        find_operands(session, method);
    }
    return run_steps(session, call, is_repeat, error);
}

static const tf_procedure *find_procedure(const char *name) {
    const tf_program *program = &tf_the_program;
    for (int32_t index = 0; name && index < program->procedure_count; index++)
        if (tf_same_text(name, program->procedures[index].name)) return &program->procedures[index];
    return NULL;
}

static int32_t run_method(const tf_request *request) {
    tf_session *session = request->session;
    const tf_input *inputs = request->inputs;
    tf_output *outputs = request->outputs;
    tf_call call;
    int32_t status = tf_check_call(&call, request->name, inputs, request->input_count, outputs,
                                   request->output_count, request->error);
    if (!status) status = tf_check_outputs(&call, outputs, request->error);
    if (status) return status;

    char *arena = session->buffers[TF_BUFFER_ARENA];
    char **buffer = session->buffers + TF_FIRST_ARGUMENT;
    for (int32_t at = 0; at < call.method->input_count; at++)
        *buffer++ = (char *)tf_dense_input(&inputs[at], arena + call.method->inputs[at].staging);
    for (int32_t at = 0; at < call.method->output_count; at++)
        *buffer++ = outputs[at].data ? outputs[at].data : arena; /* null only when empty */
    session->epoch++;
    find_operands(session, call.method);
    status = run_steps(session, &call, 0, request->error);
    for (int32_t at = 0; !status && at < call.method->output_count; at++)
        call.method->output_shape(call.sizes, 1, at, outputs[at].shape);
    return status;
}

static int32_t run(tf_session *session, const char *method, const tf_input *inputs,
                   int32_t input_count, tf_output *outputs, int32_t output_count, tf_error *error) {
    tf_clear(error);
    if (!session) return tf_fail(error, TF_BAD_ARGUMENT, "session: expected an open session");
    tf_request request = {method, session, inputs, input_count, outputs, output_count, error, NULL};
    const tf_procedure *procedure = find_procedure(method);
    tf_os_lock(&session->mutex);
    __atomic_store_n(&session->is_cancelled, 0, __ATOMIC_RELAXED);
    if (procedure) __atomic_store_n(&session->millionths_done, 0, __ATOMIC_RELAXED);
    session->is_forked = session->pool && tf_pool_is_orphaned(session->pool);
    tf_random before = session->random;
    int32_t status = procedure ? tf_serve(procedure, &request) : run_method(&request);
    if (status) session->random = before;
    if (procedure)
        __atomic_store_n(&session->millionths_done, status ? 0 : 1000000, __ATOMIC_RELAXED);
    tf_os_unlock(&session->mutex);
    return status;
}

static int32_t measure(const char *method, const tf_input *inputs, int32_t input_count,
                       tf_output *outputs, int32_t output_count, tf_error *error) {
    tf_clear(error);
    tf_request request = {method, NULL, inputs, input_count, outputs, output_count, error, NULL};
    const tf_procedure *procedure = find_procedure(method);
    if (procedure) return tf_serve(procedure, &request);
    tf_call call;
    int32_t status =
        tf_check_call(&call, method, inputs, input_count, outputs, output_count, error);
    for (int32_t at = 0; !status && at < call.method->output_count; at++)
        outputs[at].bytes = tf_shape_output(&call, at, &outputs[at]);
    return status;
}

static const char *describe(void) {
    return tf_the_program.description;
}

const tf_api tf_function_table = {
    .version = TF_ABI_VERSION,
    .size = sizeof(tf_api),
    .describe = describe,
    .model_open = tf_model_open,
    .model_close = tf_model_release,
    .session_open = session_open,
    .session_close = tf_session_close,
    .session_reset = session_reset,
    .session_isa = session_isa,
    .measure = measure,
    .run = run,
    .session_observe = session_observe,
    .session_cancel_when = session_cancel_when,
    .session_cancel = session_cancel,
    .session_progress = session_progress,
    .session_use_backend = tf_session_use_backend,
    .session_backend = tf_session_backend,
    .session_runners = tf_session_runners,
};
