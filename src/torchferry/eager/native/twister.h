/* The Mersenne Twister, and PyTorch's ways of making numbers from its words. */
#ifndef TF_TWISTER_H
#define TF_TWISTER_H

#include <stdint.h>

#include "real.h"

enum { TWISTER_WORDS = 624, TWISTER_REACH = 397 };

/* torch/_generator.py has the same layout. */
typedef struct twister {
    uint64_t seed;
    int32_t left; /* one more than the words that remain before the next twist */
    int32_t next;
    double spare_normal;
    int64_t has_spare_normal;
    uint32_t words[TWISTER_WORDS];
} twister;

static inline uint32_t mixed(uint32_t upper, uint32_t lower) {
    return ((upper & 0x80000000) | (lower & 0x7FFFFFFF)) >> 1 ^ (-(lower & 1) & 0x9908B0DF);
}

static __attribute__((noinline, unused)) void twist(twister *state) {
    enum { WRAP = TWISTER_WORDS - TWISTER_REACH, LAST = TWISTER_WORDS - 1 };
    uint32_t *w = state->words;
    for (int i = 0; i < WRAP; i++) w[i] = w[i + TWISTER_REACH] ^ mixed(w[i], w[i + 1]);
    for (int i = WRAP; i < LAST; i++) w[i] = w[i - WRAP] ^ mixed(w[i], w[i + 1]);
    w[LAST] = w[LAST - WRAP] ^ mixed(w[LAST], w[0]);
    state->left = TWISTER_WORDS + 1, state->next = 0;
}

static inline uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680;
    word ^= word << 15 & 0xEFC60000;
    return word ^ word >> 18;
}

static inline uint32_t next_word(twister *state) {
    if (state->left == 1) twist(state);
    state->left--;
    return tempered(state->words[state->next++]);
}

static inline void next_words(twister *state, uint32_t *restrict out, int count) {
    while (count) {
        if (state->left == 1) twist(state);
        int run = count < state->left ? count : state->left - 1;
        const uint32_t *words = state->words + state->next;
        for (int i = 0; i < run; i++) out[i] = tempered(words[i]);
        state->left -= run, state->next += run;
        out += run, count -= run;
    }
}

static inline uint64_t next_wide_word(twister *state) {
    uint64_t high = next_word(state);
    return high << 32 | next_word(state);
}

/* These are at least 0 and less than 1. */
static inline float unit_float(uint32_t word) {
    return (float)(int32_t)(word & 0xFFFFFF) * 0x1p-24f;
}

static inline double unit_double(uint32_t high, uint32_t low) {
    /* Vector units convert only signed 32-bit numbers. */
    double upper = (int32_t)(high & 0x1FFFFF), lower = (int32_t)(low ^ 0x80000000) + 0x1p31;
    return upper * 0x1p-21 + lower * 0x1p-53;
}

static inline double next_unit(twister *state) {
    return (double)(int64_t)(next_wide_word(state) & ((1ull << 53) - 1)) * 0x1p-53;
}

/* The Box-Muller transform gives two, and the second is kept for the next call. */
static inline double next_normal(twister *state) {
    state->has_spare_normal = !state->has_spare_normal;
    if (!state->has_spare_normal) return state->spare_normal;
    double angle = 2 * PI * next_unit(state), radius = sqrt(-2 * log1p(-next_unit(state)));
    state->spare_normal = radius * sin(angle);
    return radius * cos(angle);
}

#endif
