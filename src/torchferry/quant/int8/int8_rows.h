/* Quantizing a row and rescaling sums, compiled once per instruction set. Nothing here is fused or
 * reordered, so all give the same bits. The including file defines LOWEST_LEVEL. */
#ifndef TF_INT8_ROWS_H
#define TF_INT8_ROWS_H

#include "int8.h"
#include "lanes.h"

/* On bits, since that is vectorised, and since a NaN then counts as the farthest of all. */
static TF_TARGET tf_range widen_range(tf_range range, const float *row, int64_t count) {
    int32_t highest = range.highest;
    uint32_t lowest = range.lowest;
    for (int64_t at = 0; at < count; at++) {
        uint32_t bits = tf_bits(row[at]);
        highest = (int32_t)bits > highest ? (int32_t)bits : highest;
        lowest = bits > lowest ? bits : lowest;
    }
    return (tf_range){highest, lowest};
}

static TF_TARGET void quantize(tf_record *record, tf_range range, const float *restrict row,
                               int64_t count) {
    const float rounder = 12582912.0f; /* adding 1.5 * 2^23 rounds to a whole number */
    float lowest = tf_from_bits(range.lowest);
    float scale = tf_from_bits((uint32_t)range.highest) / 255 - lowest / 255;
    int is_usable = scale >= 0x1p-126f && scale < TF_INFINITY;
    float inverse = is_usable ? 1 / scale : 0,
          zero = is_usable ? rounder - lowest * inverse : rounder;
    record->scale = scale < TF_INFINITY ? scale : TF_NAN;
    record->zero = (int32_t)(tf_bits(zero) - tf_bits(rounder)) + LOWEST_LEVEL;

    uint8_t *restrict levels = (uint8_t *)(record + 1);
    if (!row) {
        memset(levels, record->zero, (size_t)count);
        return;
    }
    for (int64_t at = 0; at < count; at++) {
        int32_t level = (int32_t)(tf_bits(row[at] * inverse + zero) - tf_bits(rounder));
        levels[at] = (uint8_t)((level < 0 ? 0 : level > 255 ? 255 : level) + LOWEST_LEVEL);
    }
}

/* `panel` points at these columns' scales, which their sums of weights follow. */
TF_INLINE floats rescaled(ints dots, const tf_record *record, const float *panel) {
    words centred = (words)dots - *(const words *)(panel + TF_PANEL) * (uint32_t)record->zero;
    return __builtin_convertvector((ints)centred, floats) * *(const floats *)panel * record->scale;
}

#endif
