/* The draws that fill large tensors, in vector code. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "twister.h"

enum { BATCH = 512, PAIRS = 8, BLOCK = 2 * PAIRS };

/* At most BATCH of them. */
static void next_units(twister *state, real *restrict out, int count) {
    uint32_t bits[2 * BATCH];
    next_words(state, bits, TF_IS_FLOAT ? count : 2 * count);
    for (int i = 0; i < count; i++)
        out[i] = TF_IS_FLOAT ? unit_float(bits[i]) : unit_double(bits[2 * i], bits[2 * i + 1]);
}

TF_ENTRY void draw_uniform(void *generator, real *out, int64_t count, double from, double to) {
    real low = from, high = to, span = high - low;
    for (; count > 0; count -= BATCH, out += BATCH) {
        int size = tf_min(count, BATCH);
        next_units(generator, out, size);
        for (int i = 0; i < size; i++) {
            /* A product of floats is exact in a double, so every processor rounds once. */
            real value = TF_WIDE_FMA((double)out[i], (double)span, (double)low);
            out[i] = value == high ? low : value;
        }
    }
}

/* Turns a block of uniform numbers into normal ones: the first half gives the radii. */
static void box_muller(real *block, real mean, real deviation) {
    real radii[PAIRS], cosines[PAIRS], sines[PAIRS];
    ONE_STEP_AT_A_TIME
    for (int i = 0; i < PAIRS; i++) {
        real square = -2 * real_log(1 - block[i]);
        radii[i] = TF_IS_FLOAT ? __builtin_sqrtf(square) : sqrt(square);
    }
    for (int i = 0; i < PAIRS; i++) {
        real angle = (real)(2 * PI) * block[PAIRS + i];
        double turns = tf_fraction(angle * (0.5 / PI)), mirrored = copysign(0.5, turns) - turns;
        cosines[i] = TF_IS_FLOAT ? tf_sin_of_turns(0.25 - fabs(turns)) : cos(angle);
        sines[i] =
            TF_IS_FLOAT ? tf_sin_of_turns(fabs(turns) > 0.25 ? mirrored : turns) : sin(angle);
    }
    for (int i = 0; i < PAIRS; i++) {
        block[i] = real_fma(radii[i] * cosines[i], deviation, mean);
        block[PAIRS + i] = real_fma(radii[i] * sines[i], deviation, mean);
    }
}

/* For at least a BLOCK of numbers. A last, partial block is drawn afresh, over the one before. */
TF_ENTRY void draw_normal_blocks(void *generator, real *out, int64_t count, double mean,
                                 double deviation) {
    for (int64_t first = 0; first < count; first += BATCH) {
        int size = tf_min(count - first, BATCH);
        next_units(generator, out + first, size);
        for (int at = 0; at + BLOCK <= size; at += BLOCK)
            box_muller(out + first + at, mean, deviation);
    }
    if (count % BLOCK == 0 || count < BLOCK) return;
    next_units(generator, out + count - BLOCK, BLOCK);
    box_muller(out + count - BLOCK, mean, deviation);
}

/* Each number is `value` with this chance, or else 0. */
TF_ENTRY void draw_mask(void *generator, real *out, int64_t count, double chance, double value) {
    uint32_t bits[2 * BATCH];
    for (; count > 0; count -= BATCH, out += BATCH) {
        int size = tf_min(count, BATCH);
        next_words(generator, bits, 2 * size);
        for (int i = 0; i < size; i++)
            out[i] = unit_double(bits[2 * i], bits[2 * i + 1]) < chance ? (real)value : 0;
    }
}

/* Returns whether a chance was out of range. */
TF_ENTRY int64_t draw_bernoulli(void *generator, real *out, int64_t count, const real *chances) {
    int is_invalid = 0;
    for (int64_t i = 0; i < count; i++) is_invalid |= !((chances[i] >= 0) & (chances[i] <= 1));
    if (is_invalid) return 1;
    for (; count > 0; count -= BATCH, out += BATCH, chances += BATCH) {
        int size = tf_min(count, BATCH);
        next_units(generator, out, size);
        for (int i = 0; i < size; i++) out[i] = out[i] < chances[i];
    }
    return 0;
}
