/* Shares out attention over a KV cache. No row's result depends on which rows go with it. */
#include "kv_attention.h"

#include "blocks.h"

typedef struct job {
    const tf_launch *launch;
    const tf_cached_attention *attention;
    const tf_kv_kernels_kernels *kernels;
    int64_t rows, block_rows, blocks; /* of each head */
} job;

static void append(const void *argument, int64_t head, int thread) {
    const job *job = argument;
    (void)thread;
    job->kernels->append(job->attention, head);
}

static void attend(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    /* Later blocks see more keys. They go first, so that the threads end together. */
    int64_t head = task / job->blocks;
    int64_t first = (job->blocks - 1 - task % job->blocks) * job->block_rows;
    if (job->blocks == 1) append(job, head, thread);
    job->kernels->attend(job->attention, head, first, least(job->block_rows, job->rows - first),
                         thread_scratch(job->launch, thread));
}

void tf_run_cached_attention(const tf_launch *launch, const tf_cached_attention *attention,
                             const tf_kv_kernels_kernels *kernels) {
    const int64_t heads = attention->keys.heads;
    const int64_t rows = attention->query.tokens * (attention->query.heads / heads);
    const int64_t seen = least(attention->start + attention->keys.tokens, attention->window);
    const double cost = (double)(heads * rows) * (double)(seen * attention->keys.depth) / 4;
    tf_pool *pool = useful_tasks(launch, cost) > 1 ? launch->pool : NULL;
    /* A head is read once for all its rows, unless that would leave threads idle. */
    const int64_t shares = pool ? parts(launch->threads, heads) : 1;
    const int64_t block_rows = least(TF_BLOCK_QUERIES, parts(rows, shares));
    const job job = {launch, attention, kernels, rows, block_rows, parts(rows, block_rows)};
    if (job.blocks > 1) tf_parallel(pool, append, &job, heads);
    tf_parallel(pool, attend, &job, heads * job.blocks);
}
