/* NEON, in 32 and 64 bits, and its extensions: the including file may define WITH_DOTPROD or
 * WITH_I8MM. */
#ifndef TF_BLOCKWISE_ARM_H
#define TF_BLOCKWISE_ARM_H

#ifdef __aarch64__
#define VECTORS 2
#else
#define VECTORS 1
#endif
#if defined(WITH_DOTPROD) || defined(WITH_I8MM)
#define ROWS 2
#else
#define ROWS 1
#endif
#ifdef WITH_I8MM
#define FOR_LONE_ROWS tf_blockwise_dotprod
extern const tf_blockwise_kernels FOR_LONE_ROWS;
#endif
#define ZERO_OF_BYTES 0

typedef struct held {
    int8x16_t words[VECTORS][8];
} held;

TF_INLINE floats widened(const uint8_t *bytes) {
    uint8x8_t four = (uint8x8_t)vld1_dup_u32((const uint32_t *)bytes);
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(four))));
}

TF_INLINE void store_low_bytes(int8_t *to, ints lanes) {
    const int16x4_t halves = vmovn_s32((int32x4_t)lanes);
    vst1_lane_s32((int32_t *)to, (int32x2_t)vmovn_s16(vcombine_s16(halves, halves)), 0);
}

TF_INLINE held hold(const uint8_t *columns, int64_t apart, const int bits) {
    held out;
    __asm__ volatile("" : "+r"(columns)); /* all of a panel's weights at once would not fit */
    ALL_STEPS_AT_ONCE
    for (int vector = 0; vector < VECTORS; vector++) {
        int8x16_t *own = out.words[vector];
        ALL_STEPS_AT_ONCE
        for (int word = 0; word < bits; word++) {
            uint8x16_t stored = vld1q_u8(columns + word * 4 * TF_PANEL + vector * apart);
            own[word] = (int8x16_t)(bits == 8 ? stored : vandq_u8(stored, vdupq_n_u8(15)));
            if (bits == 4) own[word + 4] = (int8x16_t)vshrq_n_u8(stored, 4);
        }
#ifdef WITH_I8MM
        /* As eight levels of two columns. */
        ALL_STEPS_AT_ONCE
        for (int word = 0; word < 8; word += 2) {
            int32x4_t first = (int32x4_t)own[word], second = (int32x4_t)own[word + 1];
            own[word] = (int8x16_t)vzip1q_s32(first, second);
            own[word + 1] = (int8x16_t)vzip2q_s32(first, second);
        }
#endif
    }
    return out;
}

#if defined(WITH_I8MM)
/* Each vector of sums is two rows by two columns. */
TF_INLINE void dot(floats *dots, const held *weights, const tf_levels *input, const int rows,
                   TF_UNUSED const int bits) {
    int32x4_t sums[2 * VECTORS] = {{0}};
    ALL_STEPS_AT_ONCE
    for (int word = 0; word < 8; word += 2) {
        int8x16_t pair = vcombine_s8(vld1_s8(input->levels + 4 * word),
                                     vld1_s8(input[rows - 1].levels + 4 * word));
        ALL_STEPS_AT_ONCE
        for (int at = 0; at < 2 * VECTORS; at++)
            TF_DOT_MATRICES(sums[at], pair, weights->words[at / 2][word + at % 2]);
    }
    ALL_STEPS_AT_ONCE
    for (int vector = 0; vector < VECTORS; vector++) {
        int64x2_t left = (int64x2_t)sums[2 * vector], right = (int64x2_t)sums[2 * vector + 1];
        dots[vector] = vcvtq_f32_s32((int32x4_t)vzip1q_s64(left, right));
        dots[VECTORS + vector] = vcvtq_f32_s32((int32x4_t)vzip2q_s64(left, right));
    }
}
#elif defined(WITH_DOTPROD)
/* The lane has to be a literal. */
#define ADD_WORD(first, lane)                                                                      \
    ALL_STEPS_AT_ONCE                                                                              \
    for (int at = 0; at < rows * VECTORS; at++)                                                    \
    TF_DOT_LANEQ(sums[at], weights->words[at % VECTORS][first + lane],                             \
                 vld1q_s8(input[at / VECTORS].levels + 4 * first), lane)

/* The sums take turns, since a small core runs its instructions in order. */
TF_INLINE void dot(floats *dots, const held *weights, const tf_levels *input, const int rows,
                   TF_UNUSED const int bits) {
    int32x4_t sums[ROWS * VECTORS] = {{0}};
    ALL_STEPS_AT_ONCE
    for (int word = 0; word < 8; word += 4) {
        ADD_WORD(word, 0);
        ADD_WORD(word, 1);
        ADD_WORD(word, 2);
        ADD_WORD(word, 3);
    }
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < rows * VECTORS; at++) dots[at] = vcvtq_f32_s32(sums[at]);
}
#else
/* Adds the products of a word of levels with two columns: the first two, or the last. */
TF_INLINE int16x8_t add_products(int16x8_t sums, int8x16_t weights, const int8_t *word, int half) {
#ifdef __aarch64__
    int8x16_t four = (int8x16_t)vld1q_dup_s32((const int32_t *)word);
    /* Knowing its halves to be equal, the compiler would move the weights' halves about. */
    __asm__("" : "+w"(four));
    return half ? vmlal_high_s8(sums, weights, four)
                : vmlal_s8(sums, vget_low_s8(weights), vget_low_s8(four));
#else
    int8x8_t four = (int8x8_t)vld1_dup_s32((const int32_t *)word);
    return vmlal_s8(sums, half ? vget_high_s8(weights) : vget_low_s8(weights), four);
#endif
}

TF_INLINE int32x4_t sums_of_pairs(int32x4_t left, int32x4_t right) {
#ifdef __aarch64__
    return vpaddq_s32(left, right);
#else
    return vcombine_s32(vpadd_s32(vget_low_s32(left), vget_high_s32(left)),
                        vpadd_s32(vget_low_s32(right), vget_high_s32(right)));
#endif
}

TF_INLINE void dot(floats *dots, const held *weights, const tf_levels *input,
                   TF_UNUSED const int rows, const int bits) {
    const int run = bits == 8 ? 2 : 8; /* so many products fit in 16 bits */
    int32x4_t sums[2 * VECTORS] = {{0}};
    ALL_STEPS_AT_ONCE
    for (int first = 0; first < 8; first += run) {
        int16x8_t narrow[2 * VECTORS] = {{0}};
        ALL_STEPS_AT_ONCE
        for (int word = first; word < first + run; word++) {
            ALL_STEPS_AT_ONCE
            for (int at = 0; at < 2 * VECTORS; at++)
                narrow[at] = add_products(narrow[at], weights->words[at / 2][word],
                                          input->levels + 4 * word, at % 2);
        }
        ALL_STEPS_AT_ONCE
        for (int at = 0; at < 2 * VECTORS; at++) sums[at] = vpadalq_s16(sums[at], narrow[at]);
    }
    ALL_STEPS_AT_ONCE
    for (int vector = 0; vector < VECTORS; vector++)
        dots[vector] = vcvtq_f32_s32(sums_of_pairs(sums[2 * vector], sums[2 * vector + 1]));
}
#endif

#endif
