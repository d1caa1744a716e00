/* Seeding, and draws of whole numbers. */
#include "entry.h"
#include "twister.h"

TF_ENTRY void seed_twister(void *generator, uint64_t seed) {
    twister *state = generator;
    state->seed = seed;
    state->left = 1, state->next = 0;
    state->has_spare_normal = 0;
    uint32_t word = state->words[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        state->words[i] = word = 1812433253 * (word ^ word >> 30) + i;
}

/* From `low` up to low + span. A span of 0 stands for 2^64. */
TF_ENTRY void draw_integers(void *generator, int64_t *out, int64_t count, int64_t low,
                            uint64_t span, int64_t takes_two_words) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = takes_two_words ? next_wide_word(generator) : next_word(generator);
        out[i] = (int64_t)(span ? bits % span + (uint64_t)low : bits);
    }
}

/* The Fisher-Yates shuffle, and its inside-out form where one word would be too biased. */
TF_ENTRY void draw_permutation(void *generator, int64_t *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = i;
    int is_long = count >= UINT32_MAX / 20;
    for (int64_t i = 0; i < count - !is_long; i++) {
        int64_t other = is_long ? (int64_t)(next_wide_word(generator) % (uint64_t)(i + 1))
                                : i + next_word(generator) % (uint32_t)(count - i);
        int64_t moved = out[i];
        out[i] = out[other], out[other] = moved;
    }
}
