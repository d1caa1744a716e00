/* The routines that R calls. R/ has checked their arguments. A failure of the library comes back
 * as its message, with its status as an attribute. */
#include <setjmp.h>
#include <string.h>
#include <time.h>

#include "r_arrays.h"

#include <R_ext/Rdynload.h>
#include <R_ext/Utils.h>
#include <R_ext/Visibility.h>

#include "r_package.h"

/* A sampler's step can take less time than a look at R's events. */
#define SECONDS_BETWEEN_LOOKS 0.002
#define SECONDS_BETWEEN_REPORTS 0.05

extern const tf_api tf_function_table;
static const tf_api *const api = &tf_function_table;

static SEXP failure(int32_t status, const tf_error *error) {
    SEXP message = PROTECT(Rf_ScalarString(Rf_mkCharCE(error->message, CE_UTF8)));
    SEXP code = PROTECT(Rf_ScalarInteger(status));
    Rf_setAttrib(message, Rf_install("status"), code);
    UNPROTECT(2);
    return message;
}

static SEXP build_hash(void) {
    return Rf_mkString(BUILD_HASH);
}

static const char *path_of(SEXP path) {
#ifdef _WIN32
    return Rf_translateCharUTF8(STRING_ELT(path, 0));
#else
    return Rf_translateChar(STRING_ELT(path, 0));
#endif
}

static SEXP open_session(SEXP path, SEXP threads, SEXP starts_on_cpu) {
    tf_weights weights = {.size = sizeof weights, .kind = TF_WEIGHTS_PATH, .path = path_of(path)};
    tf_session_options options = {.size = sizeof options, .threads = Rf_asInteger(threads)};
    if (Rf_asLogical(starts_on_cpu)) options.flags = TF_SESSION_CPU;
    SEXP pointer = PROTECT(R_MakeExternalPtr(NULL, R_NilValue, R_NilValue));
    tf_model *model;
    tf_session *session = NULL;
    tf_error error;
    int32_t status = api->model_open(&weights, &model, &error);
    if (!status) status = api->session_open(model, &options, &session, &error);
    api->model_close(model);
    R_SetExternalPtrAddr(pointer, session);
    UNPROTECT(1);
    return status ? failure(status, &error) : pointer;
}

/* A pointer that was saved and read back is null. */
static SEXP is_open(SEXP pointer) {
    return Rf_ScalarLogical(R_ExternalPtrAddr(pointer) != NULL);
}

static SEXP close_session(SEXP pointer) {
    api->session_close(R_ExternalPtrAddr(pointer));
    R_ClearExternalPtr(pointer);
    return R_NilValue;
}

static SEXP reset_session(SEXP pointer) {
    api->session_reset(R_ExternalPtrAddr(pointer));
    return R_NilValue;
}

static SEXP session_isa(SEXP pointer) {
    return Rf_mkString(api->session_isa(R_ExternalPtrAddr(pointer)));
}

static SEXP use_backend(SEXP pointer, SEXP name, SEXP library) {
    tf_error error;
    int32_t status = api->session_use_backend(R_ExternalPtrAddr(pointer), CHAR(STRING_ELT(name, 0)),
                                              Rf_isNull(library) ? NULL : path_of(library), &error);
    return status ? failure(status, &error) : R_NilValue;
}

/* Its name, and the notice. */
static SEXP session_backend(SEXP pointer) {
    tf_error notice;
    SEXP both = PROTECT(Rf_allocVector(STRSXP, 2));
    SET_STRING_ELT(both, 0, Rf_mkChar(api->session_backend(R_ExternalPtrAddr(pointer), &notice)));
    SET_STRING_ELT(both, 1, Rf_mkCharCE(notice.message, CE_UTF8));
    UNPROTECT(1);
    return both;
}

typedef struct watch {
    tf_session *session;
    SEXP progress; /* a function, or NULL */
    SEXP jump;
    int has_jumped;
    double now, next_look, next_report;
} watch;

static double seconds(void) {
#ifdef _WIN32
    return (double)clock() / CLOCKS_PER_SEC; /* there, it is the time on the wall */
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
}

static SEXP give_r_a_turn(void *context) {
    watch *state = context;
    R_CheckUserInterrupt();
    if (Rf_isNull(state->progress) || state->now < state->next_report) return R_NilValue;
    double share = api->session_progress(state->session);
    SEXP done = PROTECT(Rf_ScalarReal(share)), call = PROTECT(Rf_lang2(state->progress, done));
    if (share < 1) Rf_eval(call, R_GlobalEnv); /* R/ reports the end */
    UNPROTECT(2);
    state->next_report = seconds() + SECONDS_BETWEEN_REPORTS;
    return R_NilValue;
}

static void hold_jump(void *landing, Rboolean is_jumping) {
    if (is_jumping) longjmp(*(jmp_buf *)landing, 1);
}

/* R answers an interrupt, a time limit or an error in `progress` with a long jump, which must not
 * cross the library. It is held in `jump`, and goes on once `run` has returned. */
static int jumps(watch *state) {
    jmp_buf landing;
    if (setjmp(landing)) return 1;
    R_UnwindProtect(give_r_a_turn, state, hold_jump, &landing, state->jump);
    return 0;
}

static int32_t is_interrupted(void *context) {
    watch *state = context;
    if (!state->has_jumped && (state->now = seconds()) >= state->next_look) {
        state->next_look = state->now + SECONDS_BETWEEN_LOOKS;
        state->has_jumped = jumps(state);
    }
    return state->has_jumped;
}

/* `packed` is a list of the column-major bytes, the dtype and the shape. */
static tf_input input_of(SEXP packed) {
    SEXP extents = VECTOR_ELT(packed, 2);
    int32_t dtype = Rf_asInteger(VECTOR_ELT(packed, 1)), rank = LENGTH(extents);
    int64_t *shape = (int64_t *)R_alloc(2 * (size_t)rank + 1, sizeof *shape);
    int64_t *strides = shape + rank;
    uint64_t stride = element_bytes(dtype);
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = (int64_t)REAL(extents)[axis];
        strides[axis] = (int64_t)stride;
        stride *= shape[axis];
    }
    return (tf_input){RAW(VECTOR_ELT(packed, 0)), dtype, rank, shape, strides};
}

static SEXP bytes_of(const tf_output *vector) {
    SEXP bytes = Rf_allocVector(RAWSXP, (R_xlen_t)vector->shape[0]);
    if (vector->shape[0]) memcpy(RAW(bytes), vector->data, (size_t)vector->shape[0]);
    return bytes;
}

static SEXP run_method(SEXP pointer, SEXP name, SEXP packed, SEXP wanted, SEXP int64_as_text,
                       SEXP uint8_as_raw, SEXP progress) {
    tf_session *session = R_ExternalPtrAddr(pointer);
    const char *method = CHAR(STRING_ELT(name, 0));
    int32_t input_count = LENGTH(packed), output_count = Rf_asInteger(wanted);
    tf_input *inputs = (tf_input *)R_alloc(input_count, sizeof *inputs);
    tf_output *outputs = (tf_output *)R_alloc(output_count, sizeof *outputs);
    for (int at = 0; at < input_count; at++) inputs[at] = input_of(VECTOR_ELT(packed, at));

    tf_error error;
    int32_t status = api->measure(method, inputs, input_count, outputs, output_count, &error);
    if (status) return failure(status, &error);
    for (int at = 0; at < output_count; at++) outputs[at].data = R_alloc(outputs[at].bytes, 1);

    watch state = {.session = session, .progress = progress, .jump = PROTECT(R_MakeUnwindCont())};
    api->session_cancel_when(session, is_interrupted, &state);
    status = api->run(session, method, inputs, input_count, outputs, output_count, &error);
    api->session_cancel_when(session, NULL, NULL);
    if (state.has_jumped) R_ContinueUnwind(state.jump);
    UNPROTECT(1);
    if (status) return failure(status, &error);

    SEXP arrays = PROTECT(Rf_allocVector(VECSXP, output_count));
    for (int at = 0; at < output_count; at++) {
        const tf_output *output = &outputs[at];
        int is_raw = Rf_asLogical(uint8_as_raw) && output->dtype == TF_UINT8 && output->rank == 1;
        SET_VECTOR_ELT(arrays, at,
                       is_raw ? bytes_of(output) : array_of(output, Rf_asLogical(int64_as_text)));
    }
    UNPROTECT(1);
    return arrays;
}

#define ROUTINE(name, arguments) {#name, (DL_FUNC)(void (*)(void))name, arguments}

attribute_visible void PACKAGE_INIT(DllInfo *library) {
    static const R_CallMethodDef routines[] = {
        ROUTINE(build_hash, 0),    ROUTINE(open_session, 3),    ROUTINE(is_open, 1),
        ROUTINE(close_session, 1), ROUTINE(reset_session, 1),   ROUTINE(session_isa, 1),
        ROUTINE(use_backend, 3),   ROUTINE(session_backend, 1), ROUTINE(pack_values, 2),
        ROUTINE(run_method, 7),    FURTHER_ROUTINES({0}),
    };
    R_registerRoutines(library, NULL, routines, NULL, NULL);
    R_useDynamicSymbols(library, FALSE);
    R_forceSymbols(library, TRUE);
}
