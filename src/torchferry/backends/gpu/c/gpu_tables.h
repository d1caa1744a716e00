/* What the compiler generates for a GPU: the shaders, their dispatches and the self-test. */
#ifndef TF_GPU_TABLES_H
#define TF_GPU_TABLES_H

#include "gpu_platform.h"
#include "program.h"

#define TF_GPU_NEVER INT32_MAX

/* The bytes of one of the session's buffers that a tensor can take up. */
typedef struct tf_gpu_span {
    int32_t buffer;
    int32_t is_cache; /* state that shaders change in place, and no CPU step touches meanwhile */
    uint64_t offset, bytes;
} tf_gpu_span;

typedef struct tf_gpu_binding {
    int32_t span;
    int32_t writer;       /* the latest step up to this one that writes the tensor, or -1 */
    int32_t needed_until; /* the last step to read what is written here; -1 if nothing is */
} tf_gpu_binding;

typedef struct tf_gpu_dispatch {
    int32_t function, binding_count;
    const tf_gpu_binding *bindings;
    /* The groups along three axes, and then the terms that each works through. */
    void (*count)(const int64_t *sizes, int64_t *counts);
    uint32_t threads[3];
} tf_gpu_dispatch;

typedef struct tf_gpu_step {
    int32_t is_offloaded;
    /* A check can run ahead of the GPU once this step is done. Other steps never can. */
    int32_t waits_for;
    int32_t dispatch_count;
    const tf_gpu_dispatch *dispatches;
} tf_gpu_step;

/* In a trial, it stands in for the operands at `place`. */
typedef struct tf_gpu_tensor {
    uint64_t place, bytes;
    int32_t dtype;
    int32_t is_written;
    int64_t drawn, compared; /* counts of elements */
    int64_t first_position;  /* unless it is -1, the elements count up from it */
} tf_gpu_tensor;

/* Steps that run on made-up operands and the model's weights, on both processors. */
typedef struct tf_gpu_trial {
    const char *subject;
    int32_t method, step_count, tensor_count;
    const int32_t *steps;
    const tf_gpu_tensor *tensors;
    const int64_t *sizes;
    int32_t size_count;
    float widest;    /* of the operands */
    float tolerance; /* as a share of the largest result */
    int32_t tries_subnormals;
} tf_gpu_trial;

typedef struct tf_gpu_function {
    const char *name;
    uint32_t threads; /* in its largest group */
} tf_gpu_function;

typedef struct tf_gpu_program {
    const char *source;
    size_t source_bytes;
    uint64_t buffer_limit;                 /* 0 if the user set none */
    int64_t piece_dispatches, piece_terms; /* the most in one command buffer */
    int32_t function_count, span_count, trial_count;
    const tf_gpu_function *functions; /* the last is copy_word */
    const tf_gpu_span *spans;         /* by buffer, then by offset */
    const tf_gpu_trial *trials;
    const tf_gpu_step *const *steps; /* of each method */
} tf_gpu_program;

extern const tf_gpu_program tf_the_gpu_program;

#endif
