#include "gpu_samples.h"

#ifdef TF_HAS_GPU

#include "arguments.h"
#define TF_TARGET
#define TF_FMA(a, b, c) ((a) * (b) + (c))
#include "halves.h"

#define NUDGE 0x1p-17f
#define INTEGER_CHOICES 7
/* In an integer result, it shows what a shader has failed to write. */
#define UNWRITTEN 0x55
/* Numbers this small have too few digits for a tolerance. */
#define NEGLIGIBLE 1e-42f

static int is_float(const tf_gpu_tensor *tensor) {
    return tensor->dtype == TF_FLOAT32 || tensor->dtype == TF_FLOAT16 ||
           tensor->dtype == TF_BFLOAT16;
}

static float draw_float(const tf_gpu_draw *draw, uint64_t at) {
    const float number = draw->low + (draw->high - draw->low) * tf_random_unitf(draw->key, at);
    if (!draw->nudge) return number;
    /* Nudges come in opposite pairs. */
    const uint64_t way = (uint64_t)draw->nudge - 1;
    const int is_up = (tf_random_bits(draw->key + 1 + way / 2, at) ^ way) & 1;
    return number * (is_up ? 1 + NUDGE : 1 - NUDGE);
}

/* Small, since it may be an index. */
static int64_t draw_integer(const tf_gpu_tensor *tensor, const tf_gpu_draw *draw, uint64_t at) {
    if (tensor->first_position >= 0) return tensor->first_position + (int64_t)at;
    if (tensor->is_written) return UNWRITTEN;
    const uint64_t bits = tf_random_bits(draw->key, at) >> 8;
    if (tensor->dtype == TF_BOOL) return draw->low > 0 ? bits % 8 != 0 : bits & 1;
    return (int64_t)(bits % INTEGER_CHOICES) + (draw->low > 0 ? 1 : -1);
}

void tf_gpu_fill(const tf_gpu_tensor *tensor, const tf_gpu_draw *draw, void *elements) {
    const size_t width = (size_t)tf_dtype_bytes(tensor->dtype);
    for (uint64_t at = 0; at < (uint64_t)tensor->drawn; at++) {
        if (tensor->dtype == TF_FLOAT32) {
            ((float *)elements)[at] = draw_float(draw, at);
        } else if (tensor->dtype == TF_FLOAT16) {
            ((uint16_t *)elements)[at] = tf_to_float16(draw_float(draw, at));
        } else if (tensor->dtype == TF_BFLOAT16) {
            ((uint16_t *)elements)[at] = tf_to_bfloat16(draw_float(draw, at));
        } else {
            const int64_t number = draw_integer(tensor, draw, at);
            memcpy((char *)elements + at * width, &number, width);
        }
    }
}

static float float_at(const tf_gpu_tensor *tensor, const void *elements, int64_t at) {
    if (tensor->dtype == TF_FLOAT32) return ((const float *)elements)[at];
    const uint16_t half = ((const uint16_t *)elements)[at];
    return tensor->dtype == TF_FLOAT16 ? tf_from_float16(half) : tf_from_bfloat16(half);
}

static float slack_of(const tf_gpu_tensor *tensor, float tolerance, const void *expected) {
    float largest = 0;
    for (int64_t at = 0; is_float(tensor) && at < tensor->compared; at++) {
        const float size = __builtin_fabsf(float_at(tensor, expected, at));
        if (size > largest && size < TF_INFINITY) largest = size;
    }
    return largest * tolerance + NEGLIGIBLE;
}

static int agree(const tf_gpu_tensor *tensor, float slack, const void *left, const void *right,
                 int64_t at) {
    if (is_float(tensor)) {
        const float one = float_at(tensor, left, at), other = float_at(tensor, right, at);
        return one == other || __builtin_fabsf(one - other) <= slack ||
               (one != one && other != other);
    }
    const int64_t width = tf_dtype_bytes(tensor->dtype);
    for (int64_t byte = at * width; byte < (at + 1) * width; byte++)
        if (((const char *)left)[byte] != ((const char *)right)[byte]) return 0;
    return 1;
}

int tf_gpu_agree(const tf_gpu_tensor *tensor, float tolerance, const void *expected,
                 const void *found) {
    const float slack = slack_of(tensor, tolerance, expected);
    for (int64_t at = 0; at < tensor->compared; at++)
        if (!agree(tensor, slack, expected, found, at)) return 0;
    return 1;
}

void tf_gpu_forgive(const tf_gpu_tensor *tensor, float tolerance, const void *expected,
                    const void *nudged, void *found) {
    const float slack = slack_of(tensor, tolerance, expected);
    const int64_t width = tf_dtype_bytes(tensor->dtype);
    for (int64_t at = 0; at < tensor->compared; at++)
        if (!agree(tensor, slack / 2, expected, nudged, at))
            memcpy((char *)found + at * width, (const char *)expected + at * width, (size_t)width);
}

#endif
