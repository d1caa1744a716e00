#include "pixels.h"

enum { RUN = 128 }; /* pixels whose totals are kept at once */

static int is_opaque(const uint8_t *rgba, int64_t width) {
    uint8_t all = 255;
    for (int64_t x = 0; x < width; x++) all &= rgba[4 * x + 3];
    return all == 255;
}

static int32_t over_white(uint32_t level, uint32_t alpha) {
    return (int32_t)((level * alpha + 255 * (255 - alpha) + 127) / 255);
}

static void store_pixel(uint8_t *out, const int32_t *totals, int bits) {
    for (int c = 0; c < 3; c++) {
        const int32_t level = totals[c] < 0 ? 0 : totals[c] >> bits;
        out[c] = (uint8_t)(level > 255 ? 255 : level);
    }
}

void tf_resize_across(const int64_t *first, const int64_t *counts, const int32_t *weights,
                      const uint8_t *row, uint8_t *out, int64_t width, int64_t channels,
                      int64_t length, int64_t taps, int bits, int ignores_alpha) {
    const int blends = channels == 4 && !ignores_alpha && !is_opaque(row, width);
    const int32_t half = 1 << (bits - 1);
    for (int64_t i = 0; i < length; i++, weights += taps) {
        const uint8_t *pixel = row + first[i] * channels;
        int32_t totals[3] = {half, half, half};
        if (blends) {
            for (int64_t t = 0; t < counts[i]; t++, pixel += channels)
                for (int c = 0; c < 3; c++)
                    totals[c] += over_white(pixel[c], pixel[3]) * weights[t];
        } else {
            for (int64_t t = 0; t < counts[i]; t++, pixel += channels)
                for (int c = 0; c < 3; c++) totals[c] += pixel[c] * weights[t];
        }
        store_pixel(out + 3 * i, totals, bits);
    }
}

void tf_resize_down(const uint8_t *picture, const int64_t *first, const int64_t *count,
                    const int32_t *weights, uint8_t *out, int64_t width, int64_t channels, int bits,
                    int ignores_alpha) {
    for (int64_t left = 0; left < width; left += RUN) {
        const int64_t run = width - left < RUN ? width - left : RUN;
        int32_t totals[4 * RUN];
        for (int64_t i = 0; i < run * channels; i++) totals[i] = 1 << (bits - 1);
        for (int64_t t = 0; t < *count; t++) {
            const uint8_t *levels = picture + ((*first + t) * width + left) * channels;
            const int32_t weight = weights[t];
            if (channels == 4 && !ignores_alpha && !is_opaque(levels, run)) {
                for (int64_t i = 0; i < run * 4; i++)
                    totals[i] += over_white(levels[i], levels[i | 3]) * weight;
            } else {
                for (int64_t i = 0; i < run * channels; i++) totals[i] += levels[i] * weight;
            }
        }
        for (int64_t x = 0; x < run; x++)
            store_pixel(out + 3 * (left + x), totals + x * channels, bits);
    }
}
