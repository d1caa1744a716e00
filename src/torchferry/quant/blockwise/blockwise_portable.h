/* Plain C. Floats hold a block's sums exactly, and more processors multiply them quickly. */
#ifndef TF_BLOCKWISE_PORTABLE_H
#define TF_BLOCKWISE_PORTABLE_H

#define VECTORS 4
#define ROWS 1
#define ZERO_OF_BYTES 0

typedef struct held {
    floats levels[TF_BLOCK_DEPTH][VECTORS];
} held;

TF_INLINE floats widened(const uint8_t *bytes) {
    return (floats){bytes[0], bytes[1], bytes[2], bytes[3]};
}

TF_INLINE void store_low_bytes(int8_t *to, ints lanes) {
    for (int lane = 0; lane < TF_LANES; lane++) to[lane] = (int8_t)lanes[lane];
}

TF_INLINE held hold(const uint8_t *columns, int64_t apart, const int bits) {
    held out;
    ONE_STEP_AT_A_TIME
    for (int word = 0; word < 8; word++) {
        for (int vector = 0; vector < VECTORS; vector++) {
            words stored = *(const words *)(columns + word % bits * 4 * TF_PANEL + vector * apart);
            if (bits == 4) stored = stored >> word / 4 * 4 & 0x0F0F0F0F;
            for (int byte = 0; byte < 4; byte++)
                out.levels[4 * word + byte][vector] =
                    __builtin_convertvector((ints)(stored << (24 - 8 * byte)) >> 24, floats);
        }
    }
    return out;
}

TF_INLINE void dot(floats *dots, const held *weights, const tf_levels *input,
                   TF_UNUSED const int rows, TF_UNUSED const int bits) {
    for (int vector = 0; vector < VECTORS; vector++) dots[vector] = splat(0);
    ONE_STEP_AT_A_TIME
    for (int at = 0; at < TF_BLOCK_DEPTH; at++)
        for (int vector = 0; vector < VECTORS; vector++)
            dots[vector] += weights->levels[at][vector] * (float)input->levels[at];
}

#endif
