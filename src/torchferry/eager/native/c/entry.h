/* What a family of entries includes. A family is one C file, in which everything is static:
 *
 *     TF_ENTRY void scale(tf_launch *launch, const float *in, float *out, int64_t count, double by)
 *
 * Python calls this as call("scale", input, out, count, by). The launch is optional. The other
 * parameters are int64_t, uint64_t, double, or pointers, for which Python passes arrays or None.
 * The result is void or int64_t.
 *
 * A family that includes lanes.h is compiled for each instruction set, and has maths.h too. One
 * that includes precision.h is compiled for float and for double. It may include the header of any
 * module of lower/routines. */
#ifndef TF_ENTRY_H
#define TF_ENTRY_H

#include "blocks.h"

#define TF_ENTRY static

/* Runs body(job, first, end, thread) over 0 to `count`, each unit costing `unit_cost` simple
 * operations. Small loops stay on the calling thread. */
typedef void (*tf_range)(const void *job, int64_t first, int64_t end, int thread);
void tf_share(const tf_launch *launch, tf_range body, const void *job, int64_t count,
              int64_t unit_cost);

/* Uninitialized memory until the entry returns or asks again: the result has `shared_bytes`, and
 * each thread_scratch has `thread_bytes`. If it is null, return at once: Python raises. */
void *tf_reserve(tf_launch *launch, int64_t shared_bytes, int64_t thread_bytes);

/* How many threads later calls use. Zero leaves it. Returns the number. */
int64_t tf_set_threads(int64_t count);
/* In a forked child, where the workers and the other callers do not exist. */
void tf_forget_threads(void);
/* Whether later calls take the kernels that every processor of the architecture can run. */
void tf_set_portable(int is_portable);

static inline int64_t tf_integer_word(const tf_launch *launch, int place) {
    return launch->sizes[place];
}
static inline uint64_t tf_unsigned_word(const tf_launch *launch, int place) {
    return (uint64_t)launch->sizes[place];
}
static inline void *tf_array_word(const tf_launch *launch, int place) {
    return (void *)(uintptr_t)launch->sizes[place];
}
static inline double tf_real_word(const tf_launch *launch, int place) {
    double number;
    __builtin_memcpy(&number, launch->sizes + place, sizeof number);
    return number;
}

#endif
