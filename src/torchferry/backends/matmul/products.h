/* For back ends that have another library work out the sums of a matmul or a convolution. */
#ifndef TF_PRODUCTS_H
#define TF_PRODUCTS_H

#include "backend.h"
#include "blocks.h"

typedef struct tf_product_step {
    int32_t slot; /* from 1, and shared by the uses of one layer; 0 leaves the step to the CPU */
    int32_t is_depthwise;
    int32_t merged_taps; /* so many pixels across make up the product's depth */
    int32_t describer;   /* the kernel that fills in its `tf_matmul` and calls `tf_run_offered` */
} tf_product_step;

/* By method, then step. */
extern const tf_product_step *const tf_product_steps[];
extern const int32_t tf_product_slot_count;

typedef struct tf_offered_product {
    const tf_session *session;
    const tf_launch *launch;
    const tf_product_step *step;
    const tf_matmul *product; /* none of its sizes is zero */
} tf_offered_product;

/* Returns as a back end's `run` does. */
typedef int32_t (*tf_product_taker)(const tf_offered_product *offered, tf_error *error);

void tf_run_offered(tf_launch *launch, const tf_matmul *product);
/* Calls `take` if the offer's first step is a product that is meant for the back end. */
int32_t tf_offer_product(const tf_offer *offer, tf_product_taker take, tf_error *error);

/* A product's output is one matrix, in which groups stack as `tf_matmul` says. */
static inline int64_t tf_out_rows(const tf_matmul *product) {
    return product->window ? product->rows : product->groups * product->rows;
}
static inline int64_t tf_out_columns(const tf_matmul *product) {
    return product->window ? product->groups * product->columns : product->columns;
}

/* Adds the bias and `addend`, which may be null, to the output; then clamps and finishes it.
 * Returns whether all that the output held before was finite. */
int tf_complete_product(const tf_launch *launch, const tf_matmul *product, const float *addend);
int tf_is_all_finite(const float *numbers, int64_t count);

#endif
