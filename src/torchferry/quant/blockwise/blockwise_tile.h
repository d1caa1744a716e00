/* The arithmetic of blockwise matmuls, compiled once for each way to multiply bytes.
 *
 * A block of weights is unpacked into registers, and every row of a band passes over it. The sums
 * wait in the first-level cache, since each is touched only once in 32 products.
 *
 * The header before this one defines:
 *   VECTORS, ROWS      how many vectors of columns, and rows, are multiplied at once
 *   ZERO_OF_BYTES      what `hold` adds to 8-bit weights
 *   held, hold()       those columns' levels, in registers; each vector's lie `apart` bytes on
 *   dot()              their products with one row or ROWS rows, as [row * VECTORS + vector]
 *   store_low_bytes()  the lowest byte of each lane
 *   widened()          a vector of bytes, as floats
 * A block's sum is exact, so all kernels that fuse their multiply-adds give the same bits. */
#ifndef TF_BLOCKWISE_TILE_H
#define TF_BLOCKWISE_TILE_H

#define PANEL_VECTORS (TF_PANEL / TF_LANES)
/* Where a vector is as wide as a panel, a tile spans several. */
#define PANELS ((VECTORS + PANEL_VECTORS - 1) / PANEL_VECTORS)
#define TILE_VECTORS (PANELS * PANEL_VECTORS)
#define CACHE_LINE 64
/* The processor's own prefetching stops at the end of each page. */
#define BYTES_AHEAD 1024

/* Of the bits of magnitudes, among which a NaN is the largest. */
TF_INLINE floats larger(floats a, floats b) {
    return CHOOSE((ints)a > (ints)b, a, b);
}
ACROSS_LANES(largest_magnitude, larger(a, b))

TF_INLINE floats magnitudes(floats numbers) {
    return (floats)((ints)numbers & 0x7FFFFFFF);
}

TF_INLINE floats neighbours(floats numbers) {
    floats swapped = numbers;
    ALL_STEPS_AT_ONCE
    for (int lane = 0; lane < TF_LANES; lane++) swapped[lane] = numbers[lane ^ 1];
    return swapped;
}

/* Against 8-bit weights, two neighbours never add up past 128: x86 sums their products in 16 bits.
 */
TF_INLINE float block_scale(const float *numbers, int bits) {
    floats reach = splat(0);
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < TF_BLOCK_DEPTH; at += TF_LANES) {
        const floats own = load(numbers + at) * (1.0f / 127);
        reach = larger(reach, magnitudes(own));
        if (bits == 8) reach = larger(reach, magnitudes(own + neighbours(own)));
    }
    return largest_magnitude(reach);
}

TF_INLINE void round_block(tf_levels *restrict out, const float *restrict numbers, int bits) {
    const floats rounder = splat(12582912.0f); /* adding 1.5 * 2^23 rounds to a whole number */
    const float scale = out->scale, inverse = scale >= 0x1p-126f ? 1 / scale : 0;
    floats sums = splat(0);
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < TF_BLOCK_DEPTH; at += TF_LANES) {
        const floats shifted = load(numbers + at) * inverse + rounder;
        store_low_bytes(out->levels + at, (ints)shifted);
        sums += shifted - rounder;
    }
    out->scale = scale < TF_INFINITY ? scale : TF_NAN;
    out->offset = sum_of_lanes(sums) * (bits == 8 ? -ZERO_OF_BYTES : -1.0f / 16);
}

/* In two loops, whose steps are short enough for the processor to overlap them. */
static TF_TARGET void quantize_blocks(tf_levels *out, int64_t stride, const float *row,
                                      int64_t count, int bits) {
    ONE_STEP_AT_A_TIME
    for (int64_t at = 0; at < count; at++)
        out[at * stride].scale = block_scale(row + at * TF_BLOCK_DEPTH, bits);
    ONE_STEP_AT_A_TIME
    for (int64_t at = 0; at < count; at++)
        round_block(out + at * stride, row + at * TF_BLOCK_DEPTH, bits);
}

static TF_TARGET void quantize(tf_levels *out, int64_t stride, const float *row, int64_t depth,
                               int bits) {
    const int64_t whole = depth / TF_BLOCK_DEPTH, rest = depth % TF_BLOCK_DEPTH;
    quantize_blocks(out, stride, row, whole, bits);
    if (!rest) return;
    float padded[TF_BLOCK_DEPTH] = {0};
    memcpy(padded, row + depth - rest, (size_t)rest * sizeof(float));
    quantize_blocks(out + whole * stride, stride, padded, 1, bits);
}

/* One block of VECTORS vectors of columns. */
typedef struct unpacked {
    held levels;
    floats steps[VECTORS], zeros[VECTORS];
} unpacked;

TF_INLINE unpacked unpack(const uint8_t *block, int column, int64_t panel_bytes, const int bits) {
    unpacked out = {.levels =
                        hold(block + 4 * column, PANELS > 1 ? panel_bytes : 4 * TF_LANES, bits)};
    const uint8_t *steps = block + 4 * bits * TF_PANEL + column;
    ALL_STEPS_AT_ONCE
    for (int vector = 0; vector < VECTORS; vector++, steps += PANELS > 1 ? panel_bytes : TF_LANES) {
        out.steps[vector] = widened(steps);
        if (bits == 4) out.zeros[vector] = widened(steps + TF_PANEL);
    }
    return out;
}

/* Only the first `vectors` are wanted: the compiler drops the work for the others. */
TF_INLINE void add_rows(floats *restrict sums, const tf_levels *input, const unpacked *weights,
                        const int rows, const int vectors, const int bits) {
    floats dots[ROWS * VECTORS];
    dot(dots, &weights->levels, input, rows, bits);
    ALL_STEPS_AT_ONCE
    for (int at = 0; at < rows * vectors; at++) {
        const int row = at / vectors, vector = at % vectors;
        floats term = dots[row * VECTORS + vector], *sum = sums + row * TILE_VECTORS + vector;
        if (bits == 4)
            term = multiply_add(weights->zeros[vector], splat(input[row].offset), term);
        else if (ZERO_OF_BYTES)
            term += splat(input[row].offset);
        *sum = multiply_add(term * weights->steps[vector], splat(input[row].scale), *sum);
    }
}

TF_INLINE void fetch_ahead(const uint8_t *block, const int bits) {
    const int bytes = TF_BLOCK_BYTES(bits); /* gcc will not unroll a loop with ?: in its test */
    ALL_STEPS_AT_ONCE
    for (int line = 0; line < bytes; line += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)block + BYTES_AHEAD + line));
}

/* Adds one block's products to every row's sums. */
TF_INLINE void add_block(floats *restrict sums, const tf_levels *input, int64_t rows,
                         const uint8_t *block, int64_t panel_bytes, const int panels,
                         const int bits) {
    const int vectors = PANELS > 1 ? panels : VECTORS;
    ALL_STEPS_AT_ONCE
    for (int panel = 0; panel < panels; panel++) fetch_ahead(block + panel * panel_bytes, bits);
    ALL_STEPS_AT_ONCE
    for (int vector = 0; vector < PANEL_VECTORS; vector += VECTORS) {
        const unpacked weights = unpack(block, vector * TF_LANES, panel_bytes, bits);
        int64_t row = 0;
        ONE_STEP_AT_A_TIME
        for (; row + ROWS <= rows; row += ROWS)
            add_rows(sums + row * TILE_VECTORS + vector, input + row, &weights, ROWS, vectors,
                     bits);
        ONE_STEP_AT_A_TIME
        for (; ROWS > 1 && row < rows; row++)
            add_rows(sums + row * TILE_VECTORS + vector, input + row, &weights, 1, vectors, bits);
    }
}

/* The first `count` numbers, if there are fewer than a vector holds. */
TF_INLINE floats load_some(const float *from, int64_t count) {
    if (count >= TF_LANES) return load(from);
    float some[TF_LANES] = {0};
    memcpy(some, from, (size_t)count * sizeof(float));
    return load(some);
}

static TF_TARGET void store_band(const floats *sums, const tf_band *band) {
    const floats low = splat(band->low), high = splat(band->high);
    for (int64_t column = 0; column < band->columns; column += TF_LANES, sums++) {
        const int64_t count = band->columns - column;
        const floats scale = load(band->scales + column);
        const floats bias = band->bias ? load_some(band->bias + column, count) : splat(0);
        for (int64_t row = 0, at = column; row < band->rows; row++, at += band->out_stride) {
            floats value = sums[row * TILE_VECTORS] * scale + bias;
            if (band->residual) value += load_some(band->residual + at, count);
            value = clamped(value, low, high);
            if (count >= TF_LANES) {
                store(band->out + at, value);
            } else {
                const floats some = value;
                memcpy(band->out + at, &some, (size_t)count * sizeof(float));
            }
        }
    }
}

TF_INLINE void sum_band(floats *restrict sums, const tf_band *band, const int bits) {
    const int64_t rows = band->rows;
    /* A last panel with none beside it is multiplied twice. */
    const int64_t panel_bytes = band->columns > TF_PANEL ? band->blocks * TF_BLOCK_BYTES(bits) : 0;
    const tf_levels *input = band->input;
    const uint8_t *block = band->weights;
    ONE_STEP_AT_A_TIME
    for (int64_t left = band->blocks; left; left--, input += rows, block += TF_BLOCK_BYTES(bits))
        add_block(sums, input, rows, block, panel_bytes, PANELS, bits);
}

static TF_TARGET void multiply(const tf_band *band) {
    _Alignas(CACHE_LINE) floats sums[TF_BAND_ROWS * TILE_VECTORS];
    for (int64_t at = 0; at < band->rows * TILE_VECTORS; at++) sums[at] = splat(0);
    if (band->bits == 8)
        sum_band(sums, band, 8);
    else
        sum_band(sums, band, 4);
    store_band(sums, band);
}

TF_INLINE void sum_row(floats *restrict sums, const tf_band *bands, int64_t count, const int bits) {
    ONE_STEP_AT_A_TIME
    for (int64_t block = 0; block < bands->blocks; block++) {
        ONE_STEP_AT_A_TIME
        for (int64_t at = 0; at < count; at++)
            add_block(sums + at * PANEL_VECTORS, bands->input + block, 1,
                      bands[at].weights + block * TF_BLOCK_BYTES(bits), 0, 1, bits);
    }
}

static TF_TARGET void multiply_row(const tf_band *bands, int64_t count) {
#ifdef FOR_LONE_ROWS
    FOR_LONE_ROWS.multiply_row(bands, count);
#else
    _Alignas(CACHE_LINE) floats sums[TF_STREAMS * PANEL_VECTORS] = {{0}};
    if (bands->bits == 8)
        sum_row(sums, bands, count, 8);
    else
        sum_row(sums, bands, count, 4);
    for (int64_t at = 0; at < count; at++) store_band(sums + at * PANEL_VECTORS, bands + at);
#endif
}

#endif
