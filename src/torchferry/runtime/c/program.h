/* What the compiler generates for one model, and what its kernels may use. */
#ifndef TF_PROGRAM_H
#define TF_PROGRAM_H

#include "attributes.h"
#include "os.h"
#include "pool.h"
#include "random.h"
#include "torchferry.h"

#define TF_WEIGHTS_HEADER_BYTES 64

/* Buffers in the order that operands number them. A method's inputs follow, then its outputs.
 * From `first_extra` on come the weights' other segments, then the blanks. */
enum { TF_BUFFER_WEIGHTS, TF_BUFFER_ARENA, TF_BUFFER_STATE, TF_FIRST_ARGUMENT };

struct tf_microkernels;

typedef struct tf_launch {
    void **operands;
    int64_t *sizes; /* the method's dynamic sizes: those of the inputs, then those found in data */
    const struct tf_microkernels *microkernels;
    const void *quantized;
    tf_pool *pool; /* null with one thread */
    int threads;
    char *scratch; /* thread t owns `scratch_bytes` from scratch + t * scratch_bytes */
    size_t scratch_bytes;
    tf_random *random;
    int64_t evidence[2]; /* the numbers in a failed check's message */
} tf_launch;

/* Returns 0 to go on, or 1 for a check that fails or a jump that is taken. */
typedef int (*tf_kernel)(tf_launch *launch);

/* All the kernels, compiled for one instruction set. */
typedef struct tf_variant {
    const char *isa;
    const tf_kernel *kernels;
    const struct tf_microkernels *microkernels;
    const void *quantized; /* the kernels of the weight format, if it has any */
    uint32_t features;     /* the optional ones that it needs */
} tf_variant;

#define TF_OPERAND(buffer, offset) ((uint64_t)(buffer) << 48 | (uint64_t)(offset))

typedef struct tf_step {
    uint32_t kernel;
    uint32_t first_operand, operand_count;
    int32_t target;      /* the step that a jump goes to */
    const char *failure; /* a check's message; bytes 1 and 2 stand for its evidence */
} tf_step;

typedef struct tf_size {
    const char *name;
    int64_t least, most;
} tf_size;

/* An input's extent: scale * sizes[size] + offset, or the offset alone if scale is 0. */
typedef struct tf_extent {
    int32_t size;
    int64_t scale, offset;
} tf_extent;

typedef struct tf_argument {
    const char *name;
    const char *signature; /* such as int64[1, n] */
    int32_t dtype, rank;
    const tf_extent *extents; /* inputs only */
    uint64_t staging;         /* inputs only: where in the arena a strided one is copied to */
    uint64_t most_bytes;
} tf_argument;

typedef struct tf_method {
    const char *name;
    int32_t input_count, output_count, size_count, step_count;
    int32_t first_varying_step; /* those before it do not depend on the first input */
    int32_t first_commit;       /* it and the rest copy the new state over the old */
    const tf_argument *inputs, *outputs;
    const tf_size *sizes;
    /* Null if the method is valid for these sizes, else a message that says why not. */
    const char *(*objection)(const int64_t *sizes);
    /* Until the method has run, an extent that depends on data is -1. */
    void (*output_shape)(const int64_t *sizes, int has_run, int32_t output, int64_t *shape);
    const tf_step *steps;
    const uint64_t *operands;
} tf_method;

static inline uint32_t tf_operand_count(const tf_method *method) {
    if (!method->step_count) return 0;
    const tf_step *last = &method->steps[method->step_count - 1];
    return last->first_operand + last->operand_count;
}

#define TF_MAX_SIZES 64

/* A part of the weights that is mapped by itself. */
typedef struct tf_segment {
    uint64_t start, bytes;
} tf_segment;

typedef struct tf_program {
    const char *name;
    const char *description;
    const char *own_kernels;          /* "cpu" or "reference" */
    const struct tf_backend *backend; /* may be null */
    int32_t method_count;
    const tf_method *methods;
    int32_t procedure_count;
    const struct tf_procedure *procedures;
    int32_t first_extra, segment_count, blank_count;
    const tf_segment *segments;
    const uint64_t *blank_bytes; /* state that starts as zeros, each in an allocation of its own */
    uint64_t arena_bytes, scratch_bytes;
    uint64_t state_bytes, initial_state; /* the second is an offset into the last segment */
    uint64_t weights_bytes, weights_sums[2];
    int32_t table_count;
    const tf_segment *tables;              /* large weights of which a call may read little */
    const unsigned char *embedded_weights; /* null if they are a file */
    unsigned char weights_header[TF_WEIGHTS_HEADER_BYTES];
} tf_program;

extern const tf_program tf_the_program;
/* In each, the fastest comes first, and the last needs no optional feature. */
extern const tf_variant tf_variants_avx512[], tf_variants_avx2[], tf_variants_neon[],
    tf_variants_neon32[], tf_variants_portable[];
extern const tf_api tf_function_table;

#endif
