/* Opening, resetting and closing sessions, and the function table. */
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

static void release_memory(tf_session *session) {
    const tf_program *program = &tf_the_program;
    char *arena = session->buffers[TF_BUFFER_ARENA], **blanks = blanks_of(session);
    if (arena) tf_os_release(arena, (size_t)program->arena_bytes);
    for (int32_t at = 0; at < program->blank_count && blanks[at]; at++)
        tf_os_release(blanks[at], (size_t)program->blank_bytes[at]);
    tf_os_release(session->buffers, session->bytes);
    session->buffers = NULL;
}

static tf_session *allocate_session(int threads, tf_error *error) {
    const tf_program *program = &tf_the_program;
    int32_t buffer_count = tf_first_blank() + program->blank_count;
    uint64_t bytes = 0, most_operands = 0, step_count = 0;
    for (int32_t index = 0; index < program->method_count; index++) {
        uint32_t count = tf_operand_count(&program->methods[index]);
        if (count > most_operands) most_operands = count;
        step_count += program->methods[index].step_count;
    }
    reserve(&bytes, buffer_count * sizeof(char *));
    uint64_t operands = reserve(&bytes, most_operands * sizeof(void *));
    uint64_t runners = reserve(&bytes, step_count);
    uint64_t state = reserve(&bytes, program->state_bytes);
    uint64_t scratch = reserve(&bytes, program->scratch_bytes * threads);
    tf_session *session = (tf_session *)allocate(sizeof *session, error);
    char *memory = session ? allocate(bytes, error) : NULL;
    if (!memory) {
        tf_os_release(session, sizeof *session);
        return NULL;
    }
    session->given_seed = -1;
    session->bytes = (size_t)bytes;
    session->threads = threads;
    session->stop = &session->is_cancelled;
    session->buffers = (char **)memory;
    session->operands = (void **)(memory + operands);
    session->runners = (uint8_t *)memory + runners;
    session->scratch = memory + scratch;
    session->buffers[TF_BUFFER_STATE] = memory + state;
    memory = session->buffers[TF_BUFFER_ARENA] = allocate(program->arena_bytes, error);
    for (int32_t at = 0; memory && at < program->blank_count; at++)
        memory = blanks_of(session)[at] = allocate(program->blank_bytes[at], error);
    if (memory) return session;
    release_memory(session);
    tf_os_release(session, sizeof *session);
    return NULL;
}

int32_t tf_fresh_seed(int64_t *seed, tf_error *error) {
    uint64_t bits;
    if (tf_os_entropy(&bits))
        return tf_fail(error, TF_NO_RESOURCES, "the system gave no random seed; give one yourself");
    *seed = (int64_t)(bits >> 11);
    return TF_OK;
}

/* Fresh pages in place of the old ones give the memory back to the system. */
static void clear_blank(char **blank, size_t bytes) {
    char *old = *blank, *fresh = tf_os_allocate(bytes);
    *blank = fresh ? fresh : memset(old, 0, bytes);
    if (fresh) tf_os_release(old, bytes);
}

static int32_t restart(tf_session *session, tf_error *error) {
    const tf_program *program = &tf_the_program;
    if (session->is_offloading && program->backend->forget_state)
        program->backend->forget_state(session);
    for (int32_t at = 0; at < program->blank_count; at++)
        clear_blank(&blanks_of(session)[at], (size_t)program->blank_bytes[at]);
    session->seeding = session->given_seed < 0 ? TF_UNSEEDED : TF_SEEDED_BY_CALLER;
    session->random = session->random_before = (tf_random){(uint64_t)session->given_seed, 0};
    session->state_loss = NULL;
    session->loss_status = TF_NO_BACKEND;
    tf_release_loans(&session->kept);
    session->epoch++;
    if (!program->state_bytes) return TF_OK;

    int32_t status = tf_model_check(session->model, error);
    if (!status) {
        memcpy(session->buffers[TF_BUFFER_STATE],
               session->model->parts[program->segment_count - 1].data + program->initial_state,
               (size_t)program->state_bytes);
        status = tf_model_check(session->model, error);
    }
    if (status)
        tf_session_lose_state(session, TF_BAD_WEIGHTS,
                              "the weights file could not be used for the last reset: reset again");
    return status;
}

static void session_reset(tf_session *session) {
    if (!tf_session_enter(session)) return;
    restart(session, NULL);
    tf_session_leave(session);
}

void tf_session_settle_fork(tf_session *session) {
    const tf_program *program = &tf_the_program;
    const int was_in_use = session->lock.inheritance & TF_FORKED_WHILE_LOCKED;
    session->is_forked = session->pool != NULL;
    if (was_in_use || session->current.ticket) session->random = session->random_before;
    session->current.ticket = NULL;
    if (session->seeding == TF_SEEDED_BY_SYSTEM) session->seeding = TF_UNSEEDED;
    if (was_in_use) {
        /* A thread that is gone may have been halfway through changing any of these. */
        session->kept = NULL;
        tf_backend_forsake(session);
        if (program->state_bytes || program->blank_count)
            tf_session_lose_state(session, TF_BAD_VALUE,
                                  "this process was forked in the middle of a call, which may "
                                  "have left the state half written: reset the session");
    }
    session->lock.inheritance = 0;
}

/* A method that is paused is dropped. */
static void release_parts(tf_session *session) {
    tf_lock_acquire(&session->lock, NULL, NULL);
    if (session->buffers) {
        if (session->lock.inheritance) tf_session_settle_fork(session);
        session->current.ticket = NULL;
        tf_backend_stop(session);
        tf_release_loans(&session->kept);
        if (session->pool) tf_pool_close(session->pool);
        tf_model_release(session->model);
        release_memory(session);
    }
    tf_session_leave(session);
}

void tf_session_close(tf_session *session) {
    if (!session) return;
    release_parts(session);
    tf_lock_destroy(&session->lock);
    tf_os_release(session, sizeof *session);
}

static void session_abandon(tf_session *session) {
    if (!session) return;
    __atomic_store_n(&session->is_abandoned, 1, __ATOMIC_SEQ_CST);
    tf_session_cancel(session);
    release_parts(session);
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

    int32_t status = tf_model_check(model, error);
    if (status) return status;
    tf_session *session = allocate_session(threads, error);
    if (!session) return TF_NO_RESOURCES;
    tf_lock_init(&session->lock);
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
    status = restart(session, error);
    int starts_on_cpu = options && options->flags & TF_SESSION_CPU;
    if (!status && !starts_on_cpu) status = tf_backend_start(session, error);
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
    if (!tf_session_enter(session)) return;
    session->observer = observer;
    session->observer_context = context;
    tf_session_leave(session);
}

static void session_cancel_when(tf_session *session, tf_canceller canceller, void *context) {
    if (!tf_session_enter(session)) return;
    session->canceller = canceller;
    session->canceller_context = context;
    tf_session_leave(session);
}

void tf_session_cancel(tf_session *session) {
    if (session) __atomic_store_n(&session->is_cancelled, 1, __ATOMIC_SEQ_CST);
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
    .measure = tf_measure,
    .run = tf_run,
    .session_observe = session_observe,
    .session_cancel_when = session_cancel_when,
    .session_cancel = tf_session_cancel,
    .session_progress = session_progress,
    .session_use_backend = tf_session_use_backend,
    .session_backend = tf_session_backend,
    .session_runners = tf_session_runners,
    .run_slice = tf_run_slice,
    .session_abandon = session_abandon,
};
