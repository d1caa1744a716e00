/* The C interface of every library that torchferry builds.
 *
 * A library named NAME exports one function, `const tf_api *NAME_api(void)`. Later versions only
 * append to tf_api and to the structures that begin with `size`. */
#ifndef TORCHFERRY_H
#define TORCHFERRY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TF_ABI_VERSION 1
#define TF_MAX_RANK 16
#define TF_MAX_THREADS 256

enum tf_dtype {
    TF_FLOAT32 = 1,
    TF_FLOAT64 = 2,
    TF_INT8 = 3,
    TF_INT16 = 4,
    TF_INT32 = 5,
    TF_INT64 = 6,
    TF_UINT8 = 7,
    TF_BOOL = 8, /* one byte, 0 or 1 */
    TF_FLOAT16 = 9,
    TF_BFLOAT16 = 10
};

enum tf_status {
    TF_OK = 0,
    TF_BAD_ARGUMENT = 1, /* wrong count, type, shape or size */
    TF_BAD_VALUE = 2,    /* an index out of range, or a failed assertion of the model */
    TF_BAD_WEIGHTS = 3,  /* a missing, damaged, foreign or overwritten weights file */
    TF_NO_RESOURCES = 4, /* the system refused memory or a thread */
    TF_CANCELLED = 5,    /* a tf_canceller or `session_cancel` asked for it */
    TF_NO_BACKEND = 6,   /* the back end is missing, incompatible or wrong in its self-test */
    TF_UNFINISHED = 7    /* only from `run_slice` */
};

/* Every call that can fail returns a tf_status and, unless `error` is null, explains it here. */
typedef struct tf_error {
    char message[1024]; /* UTF-8, ends with a zero */
} tf_error;

typedef struct tf_input {
    const void *data; /* the element whose indices are all zero; any alignment */
    int32_t dtype;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides; /* in bytes, of any sign; null means row-major */
} tf_input;

/* Outputs are row-major, in memory that the caller owns and that overlaps no input. */
typedef struct tf_output {
    void *data;     /* set by the caller; aligned for its element type */
    uint64_t bytes; /* room at `data`; `measure` sets it to what is needed */
    int32_t dtype;
    int32_t rank;
    int64_t shape[TF_MAX_RANK];
} tf_output;

enum tf_weights_kind { TF_WEIGHTS_PATH = 1, TF_WEIGHTS_DESCRIPTOR = 2, TF_WEIGHTS_MEMORY = 3 };

typedef struct tf_weights {
    uint32_t size; /* sizeof(tf_weights) */
    int32_t kind;
    const char *path;   /* UTF-8 */
    const void *memory; /* must outlive the model */
    int64_t descriptor; /* a file descriptor, or a HANDLE on Windows; the caller closes it */
    uint64_t offset;    /* where the weights start in the file, as inside a zip archive */
    uint64_t length;    /* their length; for a file, 0 means up to its end */
} tf_weights;

enum tf_session_flags {
    TF_SESSION_PORTABLE = 1, /* ignore optional CPU features such as AVX2 */
    TF_SESSION_CPU = 2       /* start with the back end switched off */
};

enum tf_runner { TF_NOT_RUN = 0, TF_RAN_ON_CPU = 1, TF_RAN_ON_BACKEND = 2 };

typedef struct tf_session_options {
    uint32_t size;   /* sizeof(tf_session_options) */
    int32_t threads; /* 0 means one per fast core, four at most */
    uint32_t flags;
} tf_session_options;

typedef struct tf_model tf_model;     /* the weights; immutable and shared */
typedef struct tf_session tf_session; /* working memory, state and threads */

/* Called with a step's number before it runs, and with -1 after. It must not use the session. */
typedef void (*tf_observer)(void *context, int32_t step);

/* Called between steps, on the thread that called `run`; nonzero ends the run. It must return,
 * and must not use the session. */
typedef int32_t (*tf_canceller)(void *context);

/* One call of `run_slice`, over all its slices. It starts as zeros. */
typedef struct tf_ticket {
    tf_error error;
    uint32_t is_unwanted; /* set it, and the next slice cancels the call */
    uint32_t is_patient;  /* set it, and the next slice lasts until the call has ended */
    uint32_t has_begun;   /* these three are the library's */
    uint32_t has_ended;
    int32_t status;
} tf_ticket;

typedef struct tf_api {
    uint32_t version; /* TF_ABI_VERSION */
    uint32_t size;    /* sizeof(tf_api) */

    /* The name, methods and signatures, as JSON in ASCII. */
    const char *(*describe)(void);

    /* `weights` is null for a library whose weights are embedded. */
    int32_t (*model_open)(const tf_weights *weights, tf_model **model, tf_error *error);
    /* Open sessions keep the model alive. */
    void (*model_close)(tf_model *model);

    /* Null options mean one thread. */
    int32_t (*session_open)(tf_model *model, const tf_session_options *options,
                            tf_session **session, tf_error *error);
    /* No other call on the session may be running or come later. */
    void (*session_close)(tf_session *session);
    /* Puts the state back as it was at compile time. Random numbers start again from the last
     * seed that was given, or else from a new one. */
    void (*session_reset)(tf_session *session);
    /* The instruction set in use: "avx512", "avx2", "neon" or "portable". With int8 weights
     * there are also "vnni", "dotprod" and "i8mm". */
    const char *(*session_isa)(const tf_session *session);

    /* Checks the inputs' types and shapes, and fills in all of each output but `data`. An
     * extent that depends on the inputs' values is -1, and `bytes` is then an upper bound. */
    int32_t (*measure)(const char *method, const tf_input *inputs, int32_t input_count,
                       tf_output *outputs, int32_t output_count, tf_error *error);
    /* Writes the outputs and their final shapes. Calls on one session take turns. After an
     * error, the state is as it was before the call. */
    int32_t (*run)(tf_session *session, const char *method, const tf_input *inputs,
                   int32_t input_count, tf_output *outputs, int32_t output_count, tf_error *error);

    /* For profilers. A null observer ends it. */
    void (*session_observe)(tf_session *session, tf_observer observer, void *context);
    /* Lets later runs end early, with TF_CANCELLED. A null canceller ends that. */
    void (*session_cancel_when)(tf_session *session, tf_canceller canceller, void *context);

    /* These two do not wait for their turn, so another thread can watch a long run. */
    /* Ends the run that is in progress, if there is one, with TF_CANCELLED. */
    void (*session_cancel)(tf_session *session);
    /* How much of the latest procedure is done, from 0 to 1. */
    double (*session_progress)(const tf_session *session);

    /* Switches between "cpu" and the back end that the library was built with; the state stays.
     * `library` is the path of the one that it loads, or null. If the back end fails to open, the
     * session is left on the CPU. */
    int32_t (*session_use_backend)(tf_session *session, const char *name, const char *library,
                                   tf_error *error);
    /* The back end in use. If the session has fallen back to the CPU, `notice` says why;
     * otherwise it is empty. It does not wait for a `run` on another thread. */
    const char *(*session_backend)(tf_session *session, tf_error *notice);
    /* Writes a tf_runner for up to `room` steps of a method, each as of its latest run. Returns
     * how many steps there are, or -1 if there is no such method. */
    int32_t (*session_runners)(tf_session *session, const char *method, uint8_t *runners,
                               int32_t room);

    /* As `run`, for a caller that has to handle signals. After a tenth of a second of waiting for
     * its turn or of running a method, it returns TF_UNFINISHED. Call it again with the same
     * arguments, which must stay in place, until it returns another status. Whoever uses the
     * session in between first finishes the method. */
    int32_t (*run_slice)(tf_session *session, const char *method, const tf_input *inputs,
                         int32_t input_count, tf_output *outputs, int32_t output_count,
                         tf_ticket *ticket);
    /* In place of `session_close`, for an owner that cannot wait for the session's other users.
     * Cancels the run in progress and all later ones, and frees all but one page. */
    void (*session_abandon)(tf_session *session);
} tf_api;

#ifdef __cplusplus
}
#endif
#endif
