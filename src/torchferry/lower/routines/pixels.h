/* Resizing pictures of bytes, from RGB or RGBA to RGB. Weights are in units of 2^-bits. */
#ifndef TF_PIXELS_H
#define TF_PIXELS_H

#include <stdint.h>

/* Resamples a row of `width` pixels to `length`. Output i is the sum of counts[i] pixels from
 * first[i] on, by row i of the weights, whose rows are `taps` long. */
void tf_resize_across(const int64_t *first, const int64_t *counts, const int32_t *weights,
                      const uint8_t *row, uint8_t *out, int64_t width, int64_t channels,
                      int64_t length, int64_t taps, int bits, int ignores_alpha);

/* One row of output: the weighted sum of *count rows of the picture, from row *first on. */
void tf_resize_down(const uint8_t *picture, const int64_t *first, const int64_t *count,
                    const int32_t *weights, uint8_t *out, int64_t width, int64_t channels, int bits,
                    int ignores_alpha);

#endif
