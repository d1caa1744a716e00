/* Causal attention whose keys and values last from call to call. */
#ifndef TF_KV_ATTENTION_H
#define TF_KV_ATTENTION_H

#include "kv_attention_sizes.h"
#include "kernels.h"

/* [tokens][heads][depth], with contiguous rows. */
typedef struct tf_heads {
    const float *first;
    int64_t tokens, heads, depth, token_stride, head_stride;
} tf_heads;

typedef struct tf_cached_attention {
    tf_heads query, keys, values;
    float *out;        /* [query.tokens][query.heads][values.depth] */
    void *key_cache;   /* [head][strip][depth][TF_STRIP] */
    void *value_cache; /* [head][context][depth, up to a multiple of TF_DEPTH_MULTIPLE] */
    int is_half;       /* the caches hold float16 */
    int64_t context;
    int64_t start;       /* the position of the first new key */
    int64_t first_query; /* the token that it belongs to */
    int64_t window;      /* how many positions a query sees at most, its own included */
    float scale;
} tf_cached_attention;

/* What a float16 cache stores. An infinite key could score minus infinity and be passed over, so an
 * overflow becomes NaN, which reaches the logits. */
static inline __attribute__((always_inline, unused)) uint16_t tf_cached_half(uint16_t half) {
    return (half & 0x7FFF) == 0x7C00 ? 0x7E00 : half;
}

/* Both work on one head of the caches. Its rows are the queries that share it, token by token. */
typedef struct tf_kv_kernels_kernels {
    void (*append)(const tf_cached_attention *attention, int64_t head);
    void (*attend)(const tf_cached_attention *attention, int64_t head, int64_t first_row,
                   int64_t rows, float *scratch);
} tf_kv_kernels_kernels;

extern const tf_kv_kernels_kernels tf_kv_kernels_avx512, tf_kv_kernels_avx2, tf_kv_kernels_neon,
    tf_kv_kernels_neon32, tf_kv_kernels_portable, tf_kv_kernels_reference;

void tf_run_cached_attention(const tf_launch *launch, const tf_cached_attention *attention,
                             const tf_kv_kernels_kernels *kernels);

#endif
