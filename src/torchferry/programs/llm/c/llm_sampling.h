/* Choosing a token from logits, as transformers' logits processors define it. */
#ifndef TF_LLM_SAMPLING_H
#define TF_LLM_SAMPLING_H

#include <stdint.h>

#include "llm_facts.h"

#define TF_DIGIT_BITS 11

typedef struct tf_sampling {
    double temperature, top_p, repetition_penalty;
    int64_t top_k;
} tf_sampling;

/* The tokens that may still be chosen. The model writes `logits`; choosing spoils them. */
typedef struct tf_candidates {
    float logits[TF_LLM_VOCABULARY], weights[TF_LLM_VOCABULARY];
    int32_t ids[TF_LLM_VOCABULARY], count;
    float penalized[TF_LLM_CONTEXT];
    double masses[1 << TF_DIGIT_BITS];
} tf_candidates;

/* `seen` are the ids so far, the last `new_count` of them the answer's, and `uniform` is from 0
 * to 1. Gives -1 if a logit is not finite. */
int32_t tf_choose_token(tf_candidates *candidates, const tf_sampling *sampling, const int64_t *seen,
                        int64_t seen_count, int64_t new_count, double uniform);

#endif
