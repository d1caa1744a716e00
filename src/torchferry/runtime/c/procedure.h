/* Procedures: hand-written algorithms that callers measure and run by name, like methods.
 *
 * Their C includes KEY_procedures.h, which schema.py generates. For `a.b` and its argument `x`:
 *   A_B_IN_X, A_B_OUT_X              the position; of a group, where it begins
 *   A_B_INPUTS, A_B_OUTPUTS          the counts, unless there is a group
 *   A_B_READ_X(request, &value)      checks and reads a scalar, which is at most A_B_MOST_X
 *   A_B_EXPECT_X(request, shape)     checks any other input
 *   A_B_DECLARE_X(request, shape)    declares an output */
#ifndef TF_PROCEDURE_H
#define TF_PROCEDURE_H

#include "message.h"
#include "session.h"

typedef struct tf_request {
    const char *name;
    tf_session *session; /* locked; null when the caller only measures */
    const tf_input *inputs;
    int32_t input_count;
    tf_output *outputs;
    int32_t output_count;
    tf_error *error;
    struct tf_loan *loans;
} tf_request;

/* Checks the inputs and declares each output. Given a session, it goes on to do the work. */
typedef struct tf_procedure {
    const char *name;
    int32_t (*serve)(tf_request *request);
} tf_procedure;

/* Serves the request, then frees what it borrowed. */
int32_t tf_serve(const tf_procedure *procedure, tf_request *request);

/* Zeroed memory until the request ends. On failure it explains, and returns null. Not for tasks. */
void *tf_borrow(tf_request *request, uint64_t count, uint64_t item_bytes);
/* Likewise, but the session keeps it until it is reset or closed. Later calls with the same
 * `owner`, the address of something static, get the same memory. */
void *tf_keep(tf_request *request, const void *owner, uint64_t bytes);
void tf_release_loans(struct tf_loan **loans);

int32_t tf_expect_counts(const tf_request *request, int32_t inputs, int32_t outputs);
/* Checks the type and shape, in which -1 stands for any extent. */
int32_t tf_expect_input(const tf_request *request, int32_t index, const char *name, int32_t dtype,
                        int32_t rank, const int64_t *shape);
/* Of a checked input: aligned and row-major. Null as from `tf_borrow`. */
void *tf_elements(tf_request *request, int32_t index);
/* These read an int64[] and a float64[], from `least` to `most`, which `range` says in words. */
int32_t tf_read_integer(const tf_request *request, int32_t index, const char *name, int64_t least,
                        int64_t most, int64_t *value);
int32_t tf_read_number(const tf_request *request, int32_t index, const char *name, double least,
                       double most, const char *range, double *value);

/* When measuring, sets the room that is needed; when running, checks that it is there. */
int32_t tf_declare_output(const tf_request *request, int32_t index, const char *name, int32_t dtype,
                          int32_t rank, const int64_t *shape);

#endif
