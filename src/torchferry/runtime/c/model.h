/* A model is its weights, shared by all its sessions. */
#ifndef TF_MODEL_H
#define TF_MODEL_H

#include "program.h"
#include "lock.h"

typedef struct tf_part {
    const unsigned char *data;
    tf_mapping mapping; /* if the weights are a file */
    void *copy;         /* if they were not aligned */
} tf_part;

struct tf_model {
    uint32_t owners;
    int is_borrowed;          /* the weights are in the caller's memory */
    uint32_t backend_verdict; /* what its self-test has found, for later sessions; atomic */
    int is_watching;          /* the weights are mapped from a file, which others may write */
    uint64_t offset;          /* where they start in it */
    tf_lock lock;             /* for the next two */
    tf_watch watch;
    int is_suspect;  /* the file has not been found right since it last changed */
    tf_part parts[]; /* one for each segment */
};

int32_t tf_model_open(const tf_weights *weights, tf_model **model, tf_error *error);
/* Whether the weights are still those that were opened. It reads them only if their file has been
 * touched. */
int32_t tf_model_check(tf_model *model, tf_error *error);
void tf_model_retain(tf_model *model);
void tf_model_release(tf_model *model);

#endif
