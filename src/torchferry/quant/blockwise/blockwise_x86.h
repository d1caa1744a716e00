/* AVX2, or AVX-512 if the including file defines WITH_VNNI. Both want one side unsigned, so the
 * weights are. */
#ifndef TF_BLOCKWISE_X86_H
#define TF_BLOCKWISE_X86_H

#define ZERO_OF_BYTES 128
#ifdef WITH_VNNI
/* A broadcast costs as much as two products, so it has to serve two panels. */
#define VECTORS 2
#define ROWS 4
#define X86(name) _mm512_##name
#define LOAD_BYTES _mm_loadu_si128
#define IN_A_REGISTER(value) __asm__("" : "+v"(value))
typedef __m512i integers;
#else
#define VECTORS 1
#define ROWS 2
#define X86(name) _mm256_##name
#define LOAD_BYTES _mm_loadl_epi64
#define IN_A_REGISTER(value) __asm__("" : "+x"(value))
typedef __m256i integers;
#endif

typedef struct held {
    integers words[VECTORS][8];
} held;

TF_INLINE floats widened(const uint8_t *bytes) {
    return X86(cvtepi32_ps)(X86(cvtepu8_epi32)(LOAD_BYTES((const void *)bytes)));
}

TF_INLINE void store_low_bytes(int8_t *to, ints lanes) {
#ifdef WITH_VNNI
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((integers)lanes));
#else
    const integers fours = _mm256_shuffle_epi8((integers)lanes, _mm256_set1_epi32(0x0C080400));
    _mm_storel_epi64((void *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(fours),
                                                    _mm256_extracti128_si256(fours, 1)));
#endif
}

TF_INLINE held hold(const uint8_t *columns, int64_t apart, const int bits) {
    held out;
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < VECTORS * 8; at++) {
        const int vector = at / 8, word = at % 8;
        words stored = *(const words *)(columns + vector * apart + word % bits * 4 * TF_PANEL);
        out.words[vector][word] =
            (integers)(bits == 8 ? stored ^ 0x80808080 : stored >> word / 4 * 4 & 0x0F0F0F0F);
    }
    return out;
}

#ifdef WITH_VNNI
#define SUMS_ARE_NARROW(bits) 0
TF_INLINE integers add_products(integers sums, integers weights, integers four,
                                TF_UNUSED const int bits) {
    return X86(dpbusd_epi32)(sums, weights, four);
}
#else
/* Sixteen products with nibbles still fit in 16 bits. */
#define SUMS_ARE_NARROW(bits) ((bits) == 4)
TF_INLINE integers add_products(integers sums, integers weights, integers four, const int bits) {
    const integers pairs = X86(maddubs_epi16)(weights, four);
    return SUMS_ARE_NARROW(bits) ? X86(add_epi16)(sums, pairs)
                                 : X86(add_epi32)(sums, X86(madd_epi16)(pairs, X86(set1_epi16)(1)));
}
#endif

TF_INLINE void dot(floats *dots, const held *weights, const tf_levels *input, const int rows,
                   const int bits) {
    integers sums[ROWS * VECTORS] = {{0}};
    ALL_STEPS_AT_ONCE
    for (int word = 0; word < 8; word++) {
        ALL_STEPS_AT_ONCE
        for (int at = 0; at < rows * VECTORS; at++) {
            const integers four =
                (integers)splat(((const float *)input[at / VECTORS].levels)[word]);
            integers sum = add_products(sums[at], weights->words[at % VECTORS][word], four, bits);
            IN_A_REGISTER(sum); /* else the compiler regroups the sums, and runs out of registers */
            sums[at] = sum;
        }
    }
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < rows * VECTORS; at++)
        dots[at] = X86(cvtepi32_ps)(
            SUMS_ARE_NARROW(bits) ? X86(madd_epi16)(sums[at], X86(set1_epi16)(1)) : sums[at]);
}

#endif
