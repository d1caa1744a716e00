/* The sliding tile. It is compiled for each instruction set and each geometry that a model has. */
#include "sliding.h"

#ifdef __aarch64__
#define VECTORS 2 /* which one instruction loads */
/* Else the compiler loads all pixels first, and runs out of registers. */
#define SETTLE(sums) __asm__ volatile("" : "+w"(sums[0]), "+w"(sums[1])::"memory")
#else
#define VECTORS 1
#define SETTLE(sums) (void)0
#endif
#define MOST_TAPS 7
#define EACH(index, count) ALL_STEPS_AT_ONCE for (int index = 0; index < count; index++)

typedef floats tile_sums[TF_MOST_SLIDE_WIDTH][VECTORS];

TF_INLINE void add_line(tile_sums sums, const float *const *pixels, int64_t at,
                        const float *weights, int64_t channels, int kernel_width, int stride,
                        int width) {
    floats factors[MOST_TAPS][VECTORS];
    EACH(tap, kernel_width)
    EACH(v, VECTORS) factors[tap][v] = load(weights + tap * channels + v * TF_LANES);
    EACH(pixel, (width - 1) * stride + kernel_width) EACH(v, VECTORS) {
        const floats value = load(pixels[pixel] + at + v * TF_LANES);
        EACH(tap, kernel_width) {
            const int x = (pixel - tap) / stride;
            if (pixel < tap || x * stride != pixel - tap || x >= width) continue;
            sums[x][v] = multiply_add(value, factors[tap][v], sums[x][v]);
            if (v == VECTORS - 1) SETTLE(sums[x]);
        }
    }
}

TF_INLINE void slide(const tf_slide *given, int kernel_width, int stride, int width) {
    const tf_slide line = *given;
    const floats low = splat(line.low), high = splat(line.high);
    ONE_STEP_AT_A_TIME
    for (int64_t left = 0; left < line.count; left += width) {
        ONE_STEP_AT_A_TIME
        for (int64_t next = 0; next < line.channels; next += VECTORS * TF_LANES) {
            /* The last channels overlap those before them, so that their vectors are whole. */
            const int64_t at = tf_min(next, line.channels - VECTORS * TF_LANES);
            const float *const *pixels = line.pixels + left * stride;
            const float *weights = line.weights + at;
            tile_sums sums;
            EACH(x, width) EACH(v, VECTORS) sums[x][v] = load(line.bias + at + v * TF_LANES);
            ONE_STEP_AT_A_TIME
            for (int64_t down = line.kernel_height; down; down--, pixels += line.reach) {
                add_line(sums, pixels, at, weights, line.channels, kernel_width, stride, width);
                weights += kernel_width * line.channels;
            }
            EACH(x, width) EACH(v, VECTORS) {
                if (x >= line.count - left) continue;
                const int64_t place = (left + x) * line.out_stride + at + v * TF_LANES;
                if (line.residual) sums[x][v] += load(line.residual + place);
                store(line.out + place, clamped(sums[x][v], low, high));
            }
        }
    }
}
