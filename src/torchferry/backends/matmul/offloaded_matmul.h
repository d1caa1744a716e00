/* For back ends that have another library work out the sums of a matmul or a convolution. */
#ifndef TF_OFFLOADED_MATMUL_H
#define TF_OFFLOADED_MATMUL_H

#include "backend.h"
#include "blocks.h"

typedef struct tf_matmul_step {
    int32_t slot; /* from 1, and shared by the uses of one layer; 0 leaves the step to the CPU */
    int32_t is_depthwise;
    int32_t merged_taps; /* so many pixels across make up the matmul's depth */
    int32_t describer;   /* the kernel that fills in its `tf_matmul` and calls `tf_run_offered` */
} tf_matmul_step;

/* By method, then step. */
extern const tf_matmul_step *const tf_matmul_steps[];
extern const int32_t tf_matmul_slot_count;

typedef struct tf_offered_matmul {
    const tf_session *session;
    const tf_launch *launch;
    const tf_matmul_step *step;
    const tf_matmul *matmul; /* none of its sizes is zero */
} tf_offered_matmul;

/* Returns as a back end's `run` does. */
typedef int32_t (*tf_matmul_taker)(const tf_offered_matmul *offered, tf_error *error);

void tf_run_offered(tf_launch *launch, const tf_matmul *matmul);
/* Calls `take` if the offer's first step is a matmul that is meant for the back end. */
int32_t tf_offer_matmul(const tf_offer *offer, tf_matmul_taker take, tf_error *error);

/* A matmul's output is one matrix, in which groups stack as `tf_matmul` says. */
static inline int64_t tf_out_rows(const tf_matmul *matmul) {
    return matmul->window ? matmul->rows : matmul->groups * matmul->rows;
}
static inline int64_t tf_out_columns(const tf_matmul *matmul) {
    return matmul->window ? matmul->groups * matmul->columns : matmul->columns;
}

/* Adds the bias and `addend`, which may be null, to the output; then clamps and finishes it.
 * Returns whether all that the output held before was finite. */
int tf_complete_matmul(const tf_launch *launch, const tf_matmul *matmul, const float *addend);
int tf_is_all_finite(const float *numbers, int64_t count);

#endif
