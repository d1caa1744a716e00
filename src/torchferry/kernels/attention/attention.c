/* Attention, a block of queries at a time: the scores of only that block ever exist. */
#include "blocks.h"

typedef struct job {
    const tf_launch *launch;
    const tf_attention *attention;
    int64_t query_blocks;
} job;

static int64_t offset_of(const tf_strides *strides, int64_t batch, int64_t head, int64_t row) {
    return batch * strides->batch + head * strides->head + row * strides->row;
}

static void run_block(const void *argument, int64_t task, int thread) {
    const job *job = argument;
    const tf_attention *attention = job->attention;
    const tf_microkernels *microkernels = job->launch->microkernels;
    int64_t query_block = task % job->query_blocks;
    int64_t head = task / job->query_blocks % attention->heads;
    int64_t batch = task / job->query_blocks / attention->heads;
    int64_t shared_head =
        batch * attention->shared_heads + head / (attention->heads / attention->shared_heads);
    int64_t first = cut(attention->queries, job->query_blocks, query_block);
    int64_t count = cut(attention->queries, job->query_blocks, query_block + 1) - first;
    int64_t keys = attention->key_count, padded_keys = parts(keys, TF_PANEL) * TF_PANEL;
    float *scores = thread_scratch(job->launch, thread);

    const float *rows[TF_BLOCK_QUERIES];
    for (int64_t row = 0; row < count; row++)
        rows[row] =
            attention->query + offset_of(&attention->query_strides, batch, head, first + row);
    tf_block block = {
        .rows = rows,
        .row_count = count,
        .taps = 1,
        .depth = attention->depth,
        .columns = padded_keys,
        .weights = attention->keys + shared_head * padded_keys * attention->depth,
        .is_out_cached = 1,
        .out = scores,
        .out_stride = padded_keys,
        .low = -__builtin_inff(),
        .high = __builtin_inff(),
    };
    tf_multiply_block(&microkernels->matmul, &block);

    const float *mask = attention->mask;
    tf_scores weighed = {
        .first = scores,
        .rows = count,
        .keys = keys,
        .stride = padded_keys,
        .visible = attention->causal ? first + 1 : keys,
        .scale = attention->scale,
        .mask = mask ? mask + offset_of(&attention->mask_strides, batch, head, first) : NULL,
        .mask_stride = attention->mask_strides.row,
    };
    float factors[TF_BLOCK_QUERIES];
    microkernels->weigh_scores(&weighed, factors);
    for (int64_t row = 0; row < count; row++) rows[row] = scores + row * padded_keys;

    block.is_out_cached = 0;
    block.depth = keys;
    block.columns = attention->value_depth;
    block.weights =
        attention->values + shared_head * keys * parts(block.columns, TF_PANEL) * TF_PANEL;
    block.out_stride = attention->heads * block.columns;
    block.out = attention->out + (batch * attention->queries + first) * block.out_stride +
                head * block.columns;
    tf_multiply_block(&microkernels->matmul, &block);
    microkernels->scale_rows(block.out, block.out_stride, count, block.columns, factors);
}

void tf_run_attention(const tf_launch *launch, const tf_attention *attention) {
    job job = {launch, attention, parts(attention->queries, TF_BLOCK_QUERIES)};
    int64_t heads = attention->batches * attention->heads;
    double cost = (double)(heads * attention->queries) * (double)attention->key_count * 8;
    tf_parallel(useful_tasks(launch, cost) > 1 ? launch->pool : NULL, run_block, &job,
                heads * job.query_blocks);
}
