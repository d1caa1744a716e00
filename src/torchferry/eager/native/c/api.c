/* The library's one function, and the threads and scratch memory that calls share. */
#include "cpu.h"
#include "entry.h"

typedef struct signature {
    uint64_t arrays; /* a bit for each word that is one */
    int word_count, takes_launch;
} signature;

#include "catalogue.h"

#define OUT_OF_MEMORY INT64_MIN
#define CACHE_LINE 128
#define MOST_THREADS 256
/* Scratch up to this size is kept for the next call, which spares it the page faults. */
#define MOST_KEPT_BYTES (16 << 20)

typedef struct resources {
    tf_pool *pool;
    int threads;
    char *memory;
    size_t bytes;
} resources;

typedef struct call {
    tf_launch launch;
    resources *resources;
    int has_failed;
} call;

/* One caller at a time has these. Any other runs on its own thread, with memory of its own. */
static resources shared;
static int is_taken, wanted_threads;
static const tf_variant *chosen;

int64_t tf_set_threads(int64_t count) {
    if (!count) count = __atomic_load_n(&wanted_threads, __ATOMIC_RELAXED);
    if (!count) count = tf_os_fast_processor_count();
    count = least(count, MOST_THREADS);
    __atomic_store_n(&wanted_threads, (int)count, __ATOMIC_RELAXED);
    return count;
}

void tf_forget_threads(void) {
    if (is_taken) shared = (resources){0}; /* its owner may have been changing it */
    if (shared.pool) tf_pool_close(shared.pool);
    shared.pool = NULL;
    shared.threads = is_taken = 0;
}

void tf_set_portable(int is_portable) {
    __atomic_store_n(&chosen, tf_choose_variant(is_portable), __ATOMIC_RELAXED);
}

static void release_memory(resources *resources) {
    if (resources->memory) tf_os_release(resources->memory, resources->bytes);
    resources->memory = NULL;
    resources->bytes = 0;
}

void *tf_reserve(tf_launch *launch, int64_t shared_bytes, int64_t thread_bytes) {
    call *own = (call *)launch;
    resources *resources = own->resources;
    shared_bytes = parts(shared_bytes, CACHE_LINE) * CACHE_LINE;
    thread_bytes = parts(thread_bytes, CACHE_LINE) * CACHE_LINE;
    const uint64_t bytes = (uint64_t)most(1, shared_bytes + launch->threads * thread_bytes);
    if (bytes > resources->bytes) {
        release_memory(resources);
        if (bytes <= PTRDIFF_MAX) resources->memory = tf_os_allocate((size_t)bytes);
        if (!resources->memory) {
            own->has_failed = 1;
            return NULL;
        }
        resources->bytes = (size_t)bytes;
    }
    launch->scratch = resources->memory + shared_bytes;
    launch->scratch_bytes = (size_t)thread_bytes;
    return resources->memory;
}

typedef struct ranges {
    tf_range body;
    const void *job;
    int64_t count, tasks;
} ranges;

static void run_range(const void *argument, int64_t task, int thread) {
    const ranges *all = argument;
    all->body(all->job, cut(all->count, all->tasks, task), cut(all->count, all->tasks, task + 1),
              thread);
}

void tf_share(const tf_launch *launch, tf_range body, const void *job, int64_t count,
              int64_t unit_cost) {
    const int64_t tasks = least(count, useful_tasks(launch, (double)count * (double)unit_cost));
    tf_parallel(launch->pool, run_range, &(ranges){body, job, count, tasks}, tasks);
}

static void lend_pool(tf_launch *launch) {
    const int threads = __atomic_load_n(&wanted_threads, __ATOMIC_RELAXED);
    if (threads != shared.threads) {
        if (shared.pool) tf_pool_close(shared.pool);
        shared.pool = threads > 1 ? tf_pool_open(threads) : NULL;
        shared.threads = threads;
    }
    launch->pool = shared.pool;
    if (shared.pool) launch->threads = threads;
}

/* `block` holds little-endian words of 64 bits: the entry's number, a header's size, and then the
 * arguments. With a size of 0, an array's word is the address of its data. With another, it is the
 * address of a NumPy array, which points to its data just after an object header of that size.
 * Entry 0 returns the address of the catalogue: a line for each entry, from 1 on. */
TF_EXPORT int64_t torch_kernels_api(const char *block) {
    int64_t head[2], words[MOST_WORDS];
    memcpy(head, block, sizeof head);
    if (!head[0]) return (int64_t)(uintptr_t)catalogue;
    const signature *signature = &signatures[head[0] - 1];
    memcpy(words, block + sizeof head, (size_t)signature->word_count * sizeof *words);
    for (int at = 0; head[1] && at < signature->word_count; at++)
        if (signature->arrays >> at & 1 && words[at])
            words[at] = (int64_t)*(const uintptr_t *)(uintptr_t)(words[at] + head[1]);

    if (!__atomic_load_n(&chosen, __ATOMIC_RELAXED)) tf_set_portable(0);
    const tf_variant *variant = __atomic_load_n(&chosen, __ATOMIC_RELAXED);
    const int has_shared =
        signature->takes_launch && !__atomic_exchange_n(&is_taken, 1, __ATOMIC_ACQUIRE);
    resources own = {0};
    call call = {
        .launch = {.sizes = words, .microkernels = variant->microkernels, .threads = 1},
        .resources = has_shared ? &shared : &own,
    };
    if (has_shared) lend_pool(&call.launch);
    variant->kernels[head[0] - 1](&call.launch);
    if (!has_shared || shared.bytes > MOST_KEPT_BYTES) release_memory(call.resources);
    if (has_shared) __atomic_store_n(&is_taken, 0, __ATOMIC_RELEASE);
    return call.has_failed ? OUT_OF_MEMORY : call.launch.evidence[0];
}
