#include "llm_rules.h"

#include "llm_facts.h"

/* Sequences of ids, each after its length, up to a length of 0. */
static const int32_t banned[] = {TF_LLM_BANNED}, banned_first[] = {TF_LLM_BANNED_FIRST},
                     ends[] = {TF_LLM_EOS};

/* Not an infinity, since the sampler subtracts logits. */
#define NEVER (-__FLT_MAX__)

int tf_is_eos(int64_t id) {
    for (const int32_t *at = ends; *at; at += 2)
        if (at[1] == id) return 1;
    return 0;
}

/* Bans the last id of each sequence whose others the text ends with. */
static void ban_sequences(float *logits, const int32_t *at, const int64_t *ids, int64_t count) {
    for (int32_t length; (length = *at++); at += length) {
        int32_t before = length - 1, same = 0;
        if (before > count) continue;
        while (same < before && at[same] == ids[count - before + same]) same++;
        if (same == before) logits[at[before]] = NEVER;
    }
}

static void ban_repeats(float *logits, int64_t before, const int64_t *ids, int64_t count) {
    for (int64_t first = 0; first + before < count; first++) {
        int64_t same = 0;
        while (same < before && ids[first + same] == ids[count - before + same]) same++;
        if (same == before) logits[ids[first + before]] = NEVER;
    }
}

void tf_ban_tokens(float *logits, const int64_t *ids, int64_t count, int64_t new_count) {
    ban_sequences(logits, banned, ids, count);
    if (!new_count) ban_sequences(logits, banned_first, ids, count);
    if (count < TF_LLM_MIN_LENGTH || new_count < TF_LLM_MIN_NEW_TOKENS)
        ban_sequences(logits, ends, ids, count);
    if (TF_LLM_NO_REPEAT_NGRAM_SIZE > 0)
        ban_repeats(logits, TF_LLM_NO_REPEAT_NGRAM_SIZE - 1, ids, count);
}
