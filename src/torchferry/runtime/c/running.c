/* Running a call: taking the session's lock, the loop over a launch plan, and pausing it. */
#include "backend.h"
#include "procedure.h"

static const char CANCELLED[] = "the run was cancelled";

int tf_session_should_stop(tf_session *session, int may_ask_canceller) {
    if (__atomic_load_n(session->stop, __ATOMIC_RELAXED)) return 1;
    if (!may_ask_canceller || !session->canceller) return 0;
    if (!session->canceller(session->canceller_context)) return 0;
    tf_session_cancel(session);
    return 1;
}

static void find_operands(tf_session *session, const tf_method *method) {
    for (uint32_t at = 0, count = tf_operand_count(method); at < count; at++)
        session->operands[at] = tf_operand_address(session, method->operands[at]);
}

static int is_unwanted(const tf_ticket *ticket) {
    return ticket && __atomic_load_n(&ticket->is_unwanted, __ATOMIC_RELAXED);
}

typedef struct walk {
    tf_call *call;
    int32_t *next; /* the step to go on from */
    int asks;      /* the canceller */
    const tf_ticket *ticket;
    const int64_t *since; /* null if it never pauses */
    tf_error *error;
} walk;

static inline int32_t interruption(tf_session *session, const walk *own) {
    if (tf_session_should_stop(session, own->asks) || is_unwanted(own->ticket))
        return tf_fail(own->error, TF_CANCELLED, CANCELLED);
    return tf_is_slice_over(own->since) ? TF_UNFINISHED : TF_OK;
}

static int32_t run_steps(tf_session *session, const walk *own, int32_t end) {
    if (session->state_loss) return tf_session_refuse(session, own->error);
    const tf_method *method = own->call->method;
    tf_launch launch = tf_session_launch(session, tf_session_pool(session), own->call->sizes);
    uint8_t *runners = tf_runners_of(session, method);
    const tf_random random = own->ticket ? session->random_before : session->random;
    int32_t index = *own->next;
    while (index < end) {
        const tf_step *step = &method->steps[index];
        launch.operands = session->operands + step->first_operand;
        /* Of the steps that write the new state, either all run or none. */
        int32_t status = index < method->first_commit ? interruption(session, own) : TF_OK;
        if (status) {
            *own->next = index;
            return status;
        }
        if (session->observer) session->observer(session->observer_context, index);
        int32_t offloaded = 0;
        if (session->is_offloading) {
            int32_t last = session->observer ? index + 1 : end;
            offloaded = tf_backend_run(&(tf_offer){session, method, index, last, &launch});
        }
        int is_diverted = !offloaded && session->variant->kernels[step->kernel](&launch);
        if (session->observer) session->observer(session->observer_context, -1);
        if (offloaded == TF_BACKEND_FAILED) {
            if (session->state_loss) return tf_session_refuse(session, own->error);
            /* It may have spoilt any of the arena, but for the inputs. */
            session->random = random;
            index = 0;
            continue;
        }
        if (!offloaded) runners[index] = TF_RAN_ON_CPU;
        index += offloaded ? offloaded : 1;
        if (!is_diverted) continue;
        if (step->failure) {
            tf_say_with(own->error, step->failure, launch.evidence[0], launch.evidence[1]);
            return TF_BAD_VALUE;
        }
        index = step->target;
    }
    *own->next = index;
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
    int32_t next = is_repeat ? method->first_varying_step : 0;
    const walk own = {call, &next, !is_repeat, NULL, NULL, error};
    return run_steps(session, &own, method->step_count);
}

/* What was computed or copied from a file while it changed cannot be trusted, even if the file is
 * then put back. */
static int32_t recheck_weights(tf_session *session, tf_error *error) {
    int32_t status = tf_model_check(session->model, error);
    if (status == TF_BAD_WEIGHTS) session->has_read_bad_weights = 1;
    return status;
}

/* Goes on with the method in `current`, whoever began it, until it ends or the slice does. */
static int32_t proceed(tf_session *session, int is_own, const int64_t *since) {
    tf_current *current = &session->current;
    tf_ticket *ticket = current->ticket;
    const tf_method *method = current->call.method;
    walk own = {&current->call, &current->next, is_own, ticket, since, current->error};
    int32_t status = run_steps(session, &own, method->first_commit);
    if (!status) status = interruption(session, &own);
    if (status == TF_UNFINISHED) return status;
    if (status != TF_CANCELLED) {
        tf_error why;
        tf_clear(&why);
        int32_t verdict = recheck_weights(session, &why);
        if (verdict) tf_clear(current->error);
        if (verdict) status = tf_fail(current->error, verdict, why.message);
    }
    if (!status) status = run_steps(session, &own, method->step_count);
    if (status) session->random = session->random_before;
    for (int32_t at = 0; !status && at < method->output_count; at++)
        method->output_shape(current->call.sizes, 1, at, current->outputs[at].shape);
    current->ticket = NULL;
    if (is_own) return status;
    ticket->status = status;
    tf_lock_signal(&session->lock, &ticket->has_ended);
    return status;
}

static int32_t begin_method(const tf_request *request, tf_ticket *ticket) {
    tf_session *session = request->session;
    const tf_input *inputs = request->inputs;
    tf_output *outputs = request->outputs;
    tf_current *current = &session->current;
    tf_call *call = &current->call;
    int32_t status = tf_check_call(call, request->name, inputs, request->input_count, outputs,
                                   request->output_count, request->error);
    if (!status) status = tf_check_outputs(call, outputs, request->error);
    if (status) return status;

    char *arena = session->buffers[TF_BUFFER_ARENA];
    char **buffer = session->buffers + TF_FIRST_ARGUMENT;
    for (int32_t at = 0; at < call->method->input_count; at++)
        *buffer++ = (char *)tf_dense_input(&inputs[at], arena + call->method->inputs[at].staging);
    for (int32_t at = 0; at < call->method->output_count; at++)
        *buffer++ = outputs[at].data ? outputs[at].data : arena; /* null only when empty */
    session->epoch++;
    find_operands(session, call->method);
    current->next = 0;
    current->outputs = outputs;
    current->error = request->error;
    current->ticket = ticket;
    ticket->has_begun = 1;
    return TF_OK;
}

/* A method that is paused comes first, unless it is that of `ticket`. */
static int32_t enter(tf_session *session, const tf_ticket *ticket, const int64_t *since) {
    if (!tf_lock_acquire(&session->lock, since, ticket ? &ticket->has_ended : NULL))
        return TF_UNFINISHED;
    int32_t status = session->buffers ? TF_OK : TF_CANCELLED;
    if (!status && session->lock.inheritance) tf_session_settle_fork(session);
    const tf_ticket *paused = session->current.ticket;
    if (!status && paused && paused != ticket && proceed(session, 0, since) == TF_UNFINISHED)
        status = TF_UNFINISHED;
    if (status) tf_session_leave(session);
    return status;
}

int tf_session_enter(tf_session *session) {
    return session && enter(session, NULL, NULL) == TF_OK;
}

static const tf_procedure *find_procedure(const char *name) {
    const tf_program *program = &tf_the_program;
    for (int32_t index = 0; name && index < program->procedure_count; index++)
        if (tf_same_text(name, program->procedures[index].name)) return &program->procedures[index];
    return NULL;
}

static int32_t seed_unless_seeded(tf_session *session, const tf_procedure *procedure,
                                  tf_error *error) {
    if (session->seeding != TF_UNSEEDED) return TF_OK;
    const tf_procedure *seeder = find_procedure("random.seed");
    if (seeder && procedure == seeder) return TF_OK;
    int64_t seed = 0;
    int32_t status = seeder ? tf_fresh_seed(&seed, error) : TF_OK;
    session->random = (tf_random){(uint64_t)seed, 0};
    if (!status) session->seeding = TF_SEEDED_BY_SYSTEM;
    return status;
}

static int32_t serve(const tf_procedure *procedure, tf_request *request, int reads_weights) {
    tf_session *session = request->session;
    __atomic_store_n(&session->millionths_done, 0, __ATOMIC_RELAXED);
    int32_t status = tf_serve(procedure, request);
    if (!status && reads_weights) status = recheck_weights(session, request->error);
    if (status) session->random = session->random_before;
    __atomic_store_n(&session->millionths_done, status ? 0 : 1000000, __ATOMIC_RELAXED);
    return status;
}

static int32_t begin(tf_request *request, tf_ticket *ticket, const int64_t *since) {
    tf_session *session = request->session;
    tf_error *error = request->error;
    /* In this order, the cancellation that comes with abandoning is never lost. */
    __atomic_store_n(&session->is_cancelled, 0, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&session->is_abandoned, __ATOMIC_SEQ_CST) || is_unwanted(ticket))
        return tf_fail(error, TF_CANCELLED, CANCELLED);
    const tf_procedure *procedure = find_procedure(request->name);
    /* What training has learnt can still be saved once the file is bad. */
    const int reads_weights = !(procedure && tf_same_text(procedure->name, "state.save"));
    int32_t status = reads_weights ? tf_model_check(session->model, error) : TF_OK;
    if (!status && reads_weights && session->has_read_bad_weights)
        status = tf_fail(error, TF_BAD_WEIGHTS,
                         "the weights file changed during a call: load the model again");
    if (!status) status = seed_unless_seeded(session, procedure, error);
    if (status) return status;
    session->random_before = session->random;
    if (procedure) return serve(procedure, request, reads_weights);
    status = begin_method(request, ticket);
    return status ? status : proceed(session, 1, since);
}

static int32_t run_with(tf_request *request, tf_ticket *ticket) {
    tf_session *session = request->session;
    if (!session)
        return tf_fail(request->error, TF_BAD_ARGUMENT, "session: expected an open session");
    if (is_unwanted(ticket) && !ticket->has_begun)
        return tf_fail(request->error, TF_CANCELLED, CANCELLED);
    const int pauses = !ticket->is_patient && !is_unwanted(ticket);
    const int64_t now = pauses ? tf_os_now() : 0, *since = pauses ? &now : NULL;
    int32_t status = enter(session, ticket, since);
    if (status == TF_CANCELLED) return tf_fail(request->error, status, CANCELLED);
    if (status)
        return __atomic_load_n(&ticket->has_ended, __ATOMIC_ACQUIRE) ? ticket->status : status;
    status = session->current.ticket ? proceed(session, 1, since) : begin(request, ticket, since);
    if (status != TF_UNFINISHED) {
        ticket->status = status;
        ticket->has_ended = 1;
    }
    tf_session_leave(session);
    return status;
}

int32_t tf_run(tf_session *session, const char *method, const tf_input *inputs, int32_t input_count,
               tf_output *outputs, int32_t output_count, tf_error *error) {
    tf_clear(error);
    tf_request request = {method, session, inputs, input_count, outputs, output_count, error, NULL};
    tf_ticket ticket;
    ticket.is_patient = 1;
    ticket.is_unwanted = ticket.has_begun = ticket.has_ended = 0;
    return run_with(&request, &ticket);
}

int32_t tf_run_slice(tf_session *session, const char *method, const tf_input *inputs,
                     int32_t input_count, tf_output *outputs, int32_t output_count,
                     tf_ticket *ticket) {
    if (!ticket) return TF_BAD_ARGUMENT;
    tf_error *error = &ticket->error;
    tf_request request = {method, session, inputs, input_count, outputs, output_count, error, NULL};
    return run_with(&request, ticket);
}

int32_t tf_measure(const char *method, const tf_input *inputs, int32_t input_count,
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
