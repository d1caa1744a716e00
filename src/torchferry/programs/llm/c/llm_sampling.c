/* Nothing is sorted, so the time is linear in the vocabulary whatever the logits are. */
#include "llm_sampling.h"

#include "llm_rules.h"
#include "os.h"
#define TF_TARGET
#define TF_FMA(a, b, c) ((a) * (b) + (c))
#include "maths.h"

#define DIGITS (1 << TF_DIGIT_BITS)
#define LEAST_GROUPS 64
#define SUMS 8
#define RUN 256
/* Less than this is too little to be drawn, and arithmetic on subnormal weights is slow. */
#define LEAST_EXPONENT -60.0f

/* Integers in the order of the floats. Adding zero gives both zeros one rank. */
static uint32_t rank_of(float logit) {
    uint32_t bits = tf_bits(logit + 0.0f);
    return bits ^ (-(bits >> 31) | 0x80000000u);
}

static int are_finite(const float *logits) {
    uint32_t carries = 0;
    for (int32_t at = 0; at < TF_LLM_VOCABULARY; at++)
        carries |= (tf_bits(logits[at]) & 0x7F800000u) + 0x00800000u;
    return !(carries >> 31);
}

typedef struct extremes {
    float largest, floor;
} extremes;

/* Splits the logits into groups. Each group has one that reaches `floor`, and few others do. */
static extremes extremes_of(const float *restrict logits, float *restrict maxima, int32_t groups) {
    memcpy(maxima, logits, (size_t)groups * sizeof *logits);
    for (int32_t left = TF_LLM_VOCABULARY - groups; left > 0; left -= groups) {
        logits += groups;
        for (int32_t at = 0, count = left < groups ? left : groups; at < count; at++)
            maxima[at] = logits[at] > maxima[at] ? logits[at] : maxima[at];
    }
    extremes found = {*maxima, *maxima};
    for (int32_t at = 1; at < groups; at++) {
        if (maxima[at] > found.largest) found.largest = maxima[at];
        if (maxima[at] < found.floor) found.floor = maxima[at];
    }
    return found;
}

/* All are read before any is written, so that a token pays once however often it was seen. */
static void apply_repetition_penalty(tf_candidates *all, float penalty, const int64_t *seen,
                                     int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        float logit = all->logits[seen[at]];
        logit = logit < 0 ? logit * penalty : logit / penalty;
        int overflows = __builtin_fabsf(logit) > __FLT_MAX__;
        all->penalized[at] = overflows ? __builtin_copysignf(__FLT_MAX__, logit) : logit;
    }
    for (int64_t at = 0; at < count; at++) all->logits[seen[at]] = all->penalized[at];
}

static void keep(tf_candidates *all, int32_t from, int32_t to) {
    all->logits[to] = all->logits[from];
    all->weights[to] = all->weights[from];
    all->ids[to] = all->ids[from];
}

static void keep_reaching(tf_candidates *all, const float *values, float floor) {
    int32_t kept = 0;
    for (int32_t at = 0, count = all->count; at < count; at++)
        if (values[at] >= floor) keep(all, at, kept++);
    all->count = kept;
}

/* Keeps the fewest of the likeliest whose weights reach `wanted`. A radix select: it finds the
 * rank at which they end, a digit at a time, and drops what lies below as soon as it can. */
static void keep_likeliest(tf_candidates *all, double wanted, int keeps_ties) {
    uint32_t floor = 0;
    double above = 0;
    for (int shift = 2 * TF_DIGIT_BITS; shift >= 0; shift -= TF_DIGIT_BITS) {
        memset(all->masses, 0, sizeof all->masses);
        for (int32_t at = 0; at < all->count; at++) {
            uint32_t digit = (rank_of(all->logits[at]) - floor) >> shift;
            if (digit < DIGITS) all->masses[digit] += all->weights[at];
        }
        uint32_t digit = DIGITS - 1;
        while (digit && above + all->masses[digit] < wanted) above += all->masses[digit--];
        floor += digit << shift;

        int32_t kept = 0;
        for (int32_t at = 0, count = all->count; at < count; at++) {
            uint32_t rank = rank_of(all->logits[at]);
            if (!shift && !keeps_ties && rank == floor) {
                if (above >= wanted) continue;
                above += all->weights[at];
            }
            keep(all, at, kept);
            kept += rank >= floor;
        }
        all->count = kept;
    }
}

static double sum_of(const float *weights, int32_t count) {
    double sums[SUMS] = {0}, total = 0;
    for (; count >= SUMS; count -= SUMS, weights += SUMS)
        for (int at = 0; at < SUMS; at++) sums[at] += weights[at];
    for (int at = 0; at < SUMS; at++) total += sums[at];
    while (count--) total += *weights++;
    return total;
}

/* The likeliest token gets a weight of 1. */
static void apply_temperature(tf_candidates *all, float largest, float temperature) {
    float scale = 1 / temperature;
    for (int32_t at = 0, count = all->count; at < count; at++) {
        float exponent = (all->logits[at] - largest) * scale;
        float weight = tf_expf(exponent > LEAST_EXPONENT ? exponent : LEAST_EXPONENT);
        all->weights[at] = exponent > LEAST_EXPONENT ? weight : 0;
    }
}

static void keep_top_p(tf_candidates *all, double top_p) {
    double total = sum_of(all->weights, all->count), wanted = top_p * total;
    /* Those below this, all together, weigh less than what is to go. */
    keep_reaching(all, all->weights, (float)((total - wanted) / all->count));
    keep_likeliest(all, wanted > 1 ? wanted : 1, 0);
}

/* The place at which the weights add up to more than `mark`, or `count` if they never do. */
static int32_t place_of(const float *weights, int32_t count, double mark) {
    int32_t at = 0;
    for (double run; count - at > RUN && (run = sum_of(weights + at, RUN)) <= mark; at += RUN)
        mark -= run;
    while (at < count && (mark -= weights[at]) >= 0) at++;
    return at;
}

static int32_t first_equal(const float *logits, float wanted) {
    int32_t at = 0;
    while (logits[at] != wanted) at++;
    return at;
}

int32_t tf_choose_token(tf_candidates *all, const tf_sampling *sampling, const int64_t *seen,
                        int64_t seen_count, int64_t new_count, double uniform) {
    if (!are_finite(all->logits)) return -1;
    if (sampling->repetition_penalty != 1)
        apply_repetition_penalty(all, (float)sampling->repetition_penalty, seen, seen_count);
    tf_ban_tokens(all->logits, seen, seen_count, new_count);
    int32_t count = all->count = TF_LLM_VOCABULARY;
    int32_t top_k = sampling->top_k < count ? (int32_t)sampling->top_k : 0;
    int32_t groups = top_k > LEAST_GROUPS ? top_k : LEAST_GROUPS;
    extremes found = extremes_of(all->logits, all->weights, groups < count ? groups : count);
    float temperature = (float)sampling->temperature;
    if (temperature < __FLT_MIN__) return first_equal(all->logits, found.largest);

    for (int32_t at = 0; at < count; at++) all->ids[at] = at;
    if (top_k) {
        keep_reaching(all, all->logits, found.floor);
        for (int32_t at = 0; at < all->count; at++) all->weights[at] = 1;
        keep_likeliest(all, top_k, 1);
    }
    apply_temperature(all, found.largest, temperature);
    if (sampling->top_p < 1) keep_top_p(all, sampling->top_p);
    if (TF_LLM_MIN_P > 0) keep_reaching(all, all->weights, (float)TF_LLM_MIN_P);
    int32_t at = place_of(all->weights, all->count, uniform * sum_of(all->weights, all->count));
    return all->ids[at < all->count ? at : first_equal(all->logits, found.largest)];
}
