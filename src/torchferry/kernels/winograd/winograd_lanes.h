/* The transforms, compiled once per instruction set. They evaluate and interpolate polynomials at
 * 0, +-NEAR, +-FAR and infinity, which loses fewer digits than the textbook's +-1 and +-2. */
#include "winograd.h"

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
/* One over the product of a point's distances from the other finite ones. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

TF_INLINE floats plus(floats sum, float factor, floats term) {
    return multiply_add(splat(factor), term, sum);
}

TF_INLINE void spread_six(const floats *in, floats *out) {
    floats near_even = plus(in[4], -FAR2, in[2]), near_odd = plus(in[3], -FAR2, in[1]);
    floats far_even = plus(in[4], -NEAR2, in[2]), far_odd = plus(in[3], -NEAR2, in[1]);
    out[0] = plus(plus(in[4], -(NEAR2 + FAR2), in[2]), NEAR2 * FAR2, in[0]);
    out[1] = plus(near_even, NEAR, near_odd);
    out[2] = plus(near_even, -NEAR, near_odd);
    out[3] = plus(far_even, FAR, far_odd);
    out[4] = plus(far_even, -FAR, far_odd);
    out[5] = plus(plus(in[5], -(NEAR2 + FAR2), in[3]), NEAR2 * FAR2, in[1]);
}

TF_INLINE void spread_three(const floats *in, floats *out) {
    floats near_even = plus(in[0], NEAR2, in[2]), far_even = plus(in[0], FAR2, in[2]);
    out[0] = in[0];
    out[1] = plus(near_even, NEAR, in[1]);
    out[2] = plus(near_even, -NEAR, in[1]);
    out[3] = plus(far_even, FAR, in[1]);
    out[4] = plus(far_even, -FAR, in[1]);
    out[5] = in[2];
}

TF_INLINE void gather_six(const floats *in, floats *out) {
    floats near_even = (in[1] + in[2]) * AT_NEAR, near_odd = (in[1] - in[2]) * (AT_NEAR * NEAR);
    floats far_even = in[3] + in[4], far_odd = in[3] - in[4];
    out[0] = plus(plus(near_even, AT_FAR, far_even), AT_ZERO, in[0]);
    out[1] = plus(near_odd, AT_FAR * FAR, far_odd);
    out[2] = plus(near_even * NEAR2, AT_FAR * FAR2, far_even);
    out[3] = plus(plus(in[5], NEAR2, near_odd), AT_FAR * FAR * FAR2, far_odd);
}

#define EACH(index, count) ALL_STEPS_AT_ONCE for (int index = 0; index < count; index++)
/* Else the compiler works out 36 addresses ahead of the loop, and spills them. */
#define STEP_ON(pointer, stride) __asm__("" : "=r"(pointer) : "0"(pointer + (stride)))

static TF_TARGET void spread_input(const float *const *pixels, int64_t first_channel, int64_t count,
                                   float *points, int64_t stride) {
    ONE_STEP_AT_A_TIME
    for (int64_t at = 0; at < count; at += TF_LANES) {
        floats columns[6][6], in[6], out[6];
        EACH(x, 6) {
            EACH(y, 6) in[y] = load(pixels[y * 6 + x] + first_channel + at);
            spread_six(in, columns[x]);
        }
        float *to = points + at;
        EACH(y, 6) {
            EACH(x, 6) in[x] = columns[x][y];
            spread_six(in, out);
            EACH(x, 6) {
                store(to, out[x]);
                STEP_ON(to, stride);
            }
        }
    }
}

static TF_TARGET void spread_weights(const float *taps, int64_t tap_stride, int64_t count,
                                     float *points, int64_t stride) {
    ONE_STEP_AT_A_TIME
    for (int64_t at = 0; at < count; at += TF_LANES) {
        floats columns[3][6], in[3], out[6];
        EACH(x, 3) {
            EACH(y, 3) in[y] = load(taps + (y * 3 + x) * tap_stride + at);
            spread_three(in, columns[x]);
        }
        float *to = points + at;
        EACH(y, 6) {
            EACH(x, 3) in[x] = columns[x][y];
            spread_three(in, out);
            EACH(x, 6) {
                store(to, out[x]);
                STEP_ON(to, stride);
            }
        }
    }
}

/* A magnitude's bits are an integer that grows by OCTAVE as it doubles. A NaN's are the largest. */
#define OCTAVE (1 << 23)
#define NOT_FINITE (255 * OCTAVE)
/* The largest output may have this many octaves over another, and a point this many more. */
#define OUTPUT_RANGE 8
#define POINT_RANGE 4
/* Chance alone seldom costs one column this many octaves, or a quarter of them two. */
#define MOST_LOST 12

TF_INLINE ints magnitude(floats value) {
    return (ints)value & INT32_MAX;
}
TF_INLINE ints larger(ints a, ints b) {
    return (ints)CHOOSE(a > b, a, b);
}
TF_INLINE ints smaller(ints a, ints b) {
    return (ints)CHOOSE(a < b, a, b);
}

/* By how many octaves, in all, each column's outputs fall short of `bar`. The bias is added to
 * them, and so hides an error that is small beside it. */
TF_INLINE ints octaves_lost(ints sizes[4][4], ints bar, ints bias, const tf_patch *patch) {
    const ints lowest = larger(bias, bar - (MOST_LOST + 1) * OCTAVE);
    words kept = {0};
    EACH(y, 4) EACH(x, 4) {
        if (x < patch->width && y < patch->height)
            kept += (words)smaller(larger(sizes[y][x], lowest), bar);
    }
    return (ints)((words)bar * (uint32_t)(patch->width * patch->height) - kept);
}

/* Every output's rounding error follows the largest numbers of its tile. So the tile is spoilt if
 * outputs are far smaller than those: a few in many columns, or many in one. */
static TF_TARGET int gather(const float *points, int64_t stride, const tf_patch *given) {
    const tf_patch patch = *given;
    const floats low = splat(patch.low), high = splat(patch.high);
    floats lost_in_all = {0};
    ints is_spoilt = {0};
    ONE_STEP_AT_A_TIME
    for (int64_t at = 0; at < patch.columns; at += TF_LANES) {
        floats lines[6][4], in[6], out[4];
        ints sizes[4][4], largest = {0};
        const floats bias = patch.bias ? load(patch.bias + at) : splat(0);
        const float *from = points + at;
        EACH(y, 6) {
            EACH(x, 6) {
                in[x] = load(from);
                STEP_ON(from, stride);
                /* Each input that is shared among outputs shows in one of these five points, even
                 * where the filter's taps on it are zero. */
                if ((y == 1 && (x < 2 || x == 5)) || (x == 1 && (y == 0 || y == 5)))
                    largest = larger(largest, magnitude(in[x]));
            }
            gather_six(in, lines[y]);
        }
        largest -= POINT_RANGE * OCTAVE;
        EACH(x, 4) {
            EACH(y, 6) in[y] = lines[y][x];
            gather_six(in, out);
            EACH(y, 4) {
                largest = larger(largest, sizes[y][x] = magnitude(out[y]));
                if (x >= patch.width || y >= patch.height) continue;
                int64_t place = y * patch.line_stride + x * patch.pixel_stride + at;
                floats sum = out[y] + bias;
                if (patch.residual) sum += load(patch.residual + place);
                store(patch.out + place, clamped(sum, low, high));
            }
        }
        const ints bar = largest - OUTPUT_RANGE * OCTAVE;
        const ints lost = octaves_lost(sizes, bar, magnitude(bias), &patch);
        is_spoilt |= (largest >= NOT_FINITE) | (lost > MOST_LOST * OCTAVE);
        lost_in_all += at_most(splat(2), __builtin_convertvector(lost, floats) * (1.0f / OCTAVE));
    }
    return sum_of_lanes(CHOOSE(is_spoilt, splat(TF_INFINITY), lost_in_all)) * 2 <=
           (float)patch.columns;
}

const tf_transforms TF_OF_ISA(tf_transforms) = {spread_input, spread_weights, gather};
