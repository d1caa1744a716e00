/* Attention over a KV cache. */
#include "kv_attention.h"
#include "reference.h"

#include "halves.h"

static float cached(const tf_cached_attention *a, const void *cache, int64_t at) {
    return a->is_half ? tf_from_float16(((const uint16_t *)cache)[at]) : ((const float *)cache)[at];
}

static void cache(const tf_cached_attention *a, void *cache, int64_t at, float number) {
    if (a->is_half)
        ((uint16_t *)cache)[at] = tf_cached_half(tf_to_float16(number));
    else
        ((float *)cache)[at] = number;
}

static int64_t key_at(const tf_cached_attention *a, int64_t head, int64_t position, int64_t at) {
    const int64_t strip = (head * tf_rounded_up(a->context, TF_STRIP) + position) / TF_STRIP;
    return (strip * a->keys.depth + at) * TF_STRIP + position % TF_STRIP;
}

static int64_t value_at(const tf_cached_attention *a, int64_t head, int64_t position, int64_t at) {
    return (head * a->context + position) * tf_rounded_up(a->values.depth, TF_DEPTH_MULTIPLE) + at;
}

static const float *row_of(const tf_heads *heads, int64_t token, int64_t head) {
    return heads->first + token * heads->token_stride + head * heads->head_stride;
}

static void append(const tf_cached_attention *a, int64_t token, int64_t head) {
    const float *key = row_of(&a->keys, token, head), *value = row_of(&a->values, token, head);
    for (int64_t at = 0; at < a->keys.depth; at++)
        cache(a, a->key_cache, key_at(a, head, a->start + token, at), key[at]);
    for (int64_t at = 0; at < a->values.depth; at++)
        cache(a, a->value_cache, value_at(a, head, a->start + token, at), value[at]);
}

static void attend(const tf_cached_attention *a, int64_t token, int64_t head, double *scores) {
    const int64_t shared = head / (a->query.heads / a->keys.heads);
    const int64_t end = a->start + a->first_query + token + 1, first = tf_max(end - a->window, 0);
    const float *query = row_of(&a->query, token, head);
    for (int64_t seen = first; seen < end; seen++) {
        double score = 0;
        for (int64_t at = 0; at < a->keys.depth; at++)
            score += (double)query[at] * cached(a, a->key_cache, key_at(a, shared, seen, at));
        scores[seen - first] = score * a->scale;
    }
    tf_attention_weights(scores, end - first);
    for (int64_t at = 0; at < a->values.depth; at++) {
        double sum = 0;
        for (int64_t seen = first; seen < end; seen++)
            sum += scores[seen - first] * cached(a, a->value_cache, value_at(a, shared, seen, at));
        a->out[(token * a->query.heads + head) * a->values.depth + at] = (float)sum;
    }
}

/* It has no parts for the driver to share out. */
const tf_kv_kernels_kernels tf_kv_kernels_reference = {NULL, NULL};

void tf_run_cached_attention(const tf_launch *launch, const tf_cached_attention *a,
                             const tf_kv_kernels_kernels *kernels) {
    (void)kernels;
    for (int64_t token = 0; token < a->keys.tokens; token++)
        for (int64_t head = 0; head < a->keys.heads; head++) append(a, token, head);
    for (int64_t token = 0; token < a->query.tokens; token++)
        for (int64_t head = 0; head < a->query.heads; head++)
            attend(a, token, head, (double *)(void *)launch->scratch);
}
