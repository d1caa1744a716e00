/* Fletcher's two sums over 64-bit words, eight lanes at a time, which is as fast as memory.
 *
 * A change to one word changes its lane's first sum. Each lane's sums go into the totals through
 * a bijection, so no such change is ever missed. */
#include "checksum.h"

#define STRIPES 4 /* a processor fetches several streams faster than one */
#define STRIPE_BYTES 16384
#define BLOCK_BYTES (STRIPES * STRIPE_BYTES)
#define TASK_BYTES (32 * BLOCK_BYTES) /* a huge page, which maps in one fault */
#define BYTES_FOR_A_THREAD (2 * TASK_BYTES)
#define MOST_THREADS 4

typedef uint64_t pair __attribute__((vector_size(16)));

typedef struct totals {
    _Alignas(8) uint64_t sums[2];
    uint32_t is_unreadable;
} totals;

typedef struct job {
    const tf_model *model;
    const unsigned char *whole;
    totals *totals;
} job;

/* Past `bytes`, a multiple of 16, the block counts as zeros. */
static inline __attribute__((always_inline)) void
add_block(const unsigned char *block, size_t bytes, uint64_t number, uint64_t *sums) {
    pair first[STRIPES] = {{0}}, second[STRIPES] = {{0}};
    for (size_t row = 0; row < STRIPE_BYTES; row += sizeof(pair)) {
#pragma GCC unroll 4
        for (size_t stripe = 0; stripe < STRIPES; stripe++) {
            const size_t at = stripe * STRIPE_BYTES + row;
            pair words = {0};
            if (bytes == BLOCK_BYTES || at < bytes)
                __builtin_memcpy(&words, block + at, sizeof words);
            first[stripe] +=
                words ^ words >> 32; /* or high bits would soon carry out of `second` */
            second[stripe] += first[stripe];
        }
    }
    for (int lane = 0; lane < 2 * STRIPES; lane++) {
        sums[0] += tf_random_bits(first[lane / 2][lane % 2], 2 * STRIPES * number + lane);
        sums[1] += tf_random_bits(second[lane / 2][lane % 2], 2 * STRIPES * number + lane);
    }
}

static int holds(const tf_segment *range, uint64_t start, size_t bytes) {
    return start >= range->start && start + bytes <= range->start + range->bytes;
}

/* Where the model has these bytes, or null if they are to be mapped just for now: because they lie
 * across segments, or in a table whose unused rows should take no memory. */
static const unsigned char *lasting_place(const job *work, uint64_t start, size_t bytes) {
    const tf_program *program = &tf_the_program;
    if (work->whole) return work->whole + start;
    for (int32_t at = 0; at < program->table_count; at++)
        if (holds(&program->tables[at], start, bytes)) return NULL;
    for (int32_t at = 0; at < program->segment_count; at++)
        if (holds(&program->segments[at], start, bytes))
            return work->model->parts[at].data + (start - program->segments[at].start);
    return NULL;
}

static void add_task(const void *shared, int64_t task, TF_UNUSED int thread) {
    const job *work = shared;
    const uint64_t start = (uint64_t)task * TASK_BYTES, rest = tf_the_program.weights_bytes - start;
    const size_t bytes = rest < TASK_BYTES ? (size_t)rest : TASK_BYTES;
    const unsigned char *data = lasting_place(work, start, bytes);
    tf_mapping window = {0};
    if (!data && tf_os_map(work->model->watch.file, work->model->offset + start, bytes, &window)) {
        __atomic_store_n(&work->totals->is_unreadable, 1, __ATOMIC_RELAXED);
        return;
    }
    if (!data) data = window.data;
    uint64_t sums[2] = {0}, number = start / BLOCK_BYTES;
    size_t at = 0;
    for (; bytes - at >= BLOCK_BYTES; at += BLOCK_BYTES)
        add_block(data + at, BLOCK_BYTES, number++, sums);
    if (at < bytes) add_block(data + at, bytes - at, number, sums);
    tf_os_unmap(&window);
    __atomic_add_fetch(&work->totals->sums[0], sums[0], __ATOMIC_RELAXED);
    __atomic_add_fetch(&work->totals->sums[1], sums[1], __ATOMIC_RELAXED);
}

enum tf_verdict tf_check_sums(const tf_model *model, const unsigned char *whole) {
    const tf_program *program = &tf_the_program;
    uint64_t threads = program->weights_bytes / BYTES_FOR_A_THREAD;
    if (threads > MOST_THREADS) threads = MOST_THREADS;
    const uint64_t cores = threads > 1 ? (uint64_t)tf_os_fast_processor_count() : 1;
    if (threads > cores) threads = cores;
    tf_pool *pool = threads > 1 ? tf_pool_open((int)threads) : NULL;
    totals found = {0};
    tf_parallel(pool, add_task, &(job){model, whole, &found},
                (int64_t)((program->weights_bytes + TASK_BYTES - 1) / TASK_BYTES));
    if (pool) tf_pool_close(pool);
    if (found.is_unreadable) return TF_UNREADABLE;
    const uint64_t *built = program->weights_sums;
    return found.sums[0] == built[0] && found.sums[1] == built[1] ? TF_INTACT : TF_DAMAGED;
}
