/* A model is its weights, shared by all its sessions. */
#ifndef TF_MODEL_H
#define TF_MODEL_H

#include "program.h"

struct tf_model {
    const unsigned char *weights;
    tf_mapping mapping; /* if the weights are a file */
    void *copy;         /* if they were not aligned */
    uint32_t owners;
};

int32_t tf_model_open(const tf_weights *weights, tf_model **model, tf_error *error);
void tf_model_retain(tf_model *model);
void tf_model_release(tf_model *model);

#endif
