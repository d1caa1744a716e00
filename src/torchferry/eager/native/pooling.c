/* Pooling of [volumes][depth][height][width][channels]. With channels first, each channel is a
 * volume of its own. Python says where the windows lie, so that one kernel serves regular,
 * adaptive and fractional pooling. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

/* A window along one axis. Its `count` elements are all inside the input. */
typedef struct span {
    int64_t start, count, divisor;
} span;

/* Each has depth, height and width. */
typedef struct geometry {
    int64_t in[3], out[3], dilation[3];
} geometry;

typedef struct job {
    geometry sizes;
    const span *spans;    /* for each depth, then each height, then each width of the output */
    int64_t volume_spans; /* from one volume's to the next's; zero if they share them */
    int64_t channels;
    real *in, *out; /* going backward, their gradients */
    int64_t *indices;
} job;

TF_INLINE int64_t volume_of(const int64_t *sizes) {
    return sizes[0] * sizes[1] * sizes[2];
}

/* One line of the output, with its windows' depths and heights. */
typedef struct line {
    span deep, high;
    const span *wide;
    real *in, *out;
    int64_t *indices;
} line;

TF_INLINE line line_at(const job *all, int64_t number) {
    const int64_t *out = all->sizes.out, volume = number / (out[0] * out[1]);
    const int64_t start = number * out[2] * all->channels;
    const span *spans = all->spans + volume * all->volume_spans;
    return (line){spans[number / out[1] % out[0]],
                  spans[out[0] + number % out[1]],
                  spans + out[0] + out[1],
                  all->in + volume * volume_of(all->sizes.in) * all->channels,
                  all->out + start,
                  all->indices ? all->indices + start : NULL};
}

TF_INLINE int64_t row_start(const geometry *sizes, const line *at, int64_t deep, int64_t high) {
    const int64_t depth = at->deep.start + deep * sizes->dilation[0];
    return (depth * sizes->in[1] + at->high.start + high * sizes->dilation[1]) * sizes->in[2];
}

/* `row` runs over the starts of the input's rows that the line reads. */
#define FOR_ROWS                                                                                   \
    for (int64_t deep = 0; deep < at.deep.count; deep++)                                           \
        for (int64_t high = 0, row;                                                                \
             high < at.high.count && (row = row_start(&all.sizes, &at, deep, high), 1); high++)

/* `place` runs over the positions in the volume that one window reads. */
#define FOR_PLACES                                                                                 \
    FOR_ROWS                                                                                       \
    for (int64_t left = wide.count, place = row + wide.start; left;                                \
         left--, place += all.sizes.dilation[2])

/* The first of equal elements wins, and the last NaN. */
TF_INLINE int wins(real value, real best) {
    return (value > best) | (value != value);
}

TF_INLINE real divisor_of(const line *at, span wide) {
    return (real)(at->deep.divisor * at->high.divisor * wide.divisor);
}

static void max_lines(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t channels = all.channels;
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        for (int64_t column = 0; column < all.sizes.out[2]; column++) {
            const span wide = at.wide[column];
            real *best = at.out + column * channels;
            int64_t *found = at.indices ? at.indices + column * channels : NULL;
            for (int64_t one = 0; one < channels; one++) best[one] = -TF_INFINITY;
            for (int64_t one = 0; found && one < channels; one++)
                found[one] = row_start(&all.sizes, &at, 0, 0) + wide.start;
            FOR_PLACES {
                const real *in = at.in + place * channels;
                if (found) {
                    INDEPENDENT
                    for (int64_t one = 0; one < channels; one++) {
                        const int64_t before = found[one];
                        found[one] =
                            before ^ ((before ^ place) & -(int64_t)wins(in[one], best[one]));
                    }
                }
                INDEPENDENT
                for (int64_t one = 0; one < channels; one++) {
                    const real value = in[one], before = best[one];
                    best[one] = wins(value, before) ? value : before;
                }
            }
        }
    }
}

/* With one channel: first down the columns, in vectors, and then across what is left. */
typedef struct columns_job {
    job all;
    const tf_launch *launch;
} columns_job;

static void max_planes(const void *argument, int64_t first, int64_t end, int thread) {
    const job all = ((const columns_job *)argument)->all;
    const int64_t width = all.sizes.in[2], step = all.sizes.dilation[2];
    int64_t *places = thread_scratch(((const columns_job *)argument)->launch, thread);
    real *tallest = (real *)(places + width);
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        const int64_t top = row_start(&all.sizes, &at, 0, 0);
        for (int64_t one = 0; one < width; one++) tallest[one] = -TF_INFINITY;
        for (int64_t one = 0; at.indices && one < width; one++) places[one] = top;
        FOR_ROWS {
            const real *in = at.in + row;
            if (at.indices) {
                INDEPENDENT
                for (int64_t one = 0; one < width; one++)
                    places[one] ^= (places[one] ^ row) & -(int64_t)wins(in[one], tallest[one]);
            }
            INDEPENDENT
            for (int64_t one = 0; one < width; one++) {
                const real value = in[one], before = tallest[one];
                tallest[one] = wins(value, before) ? value : before;
            }
        }
        for (int64_t column = 0; column < all.sizes.out[2]; column++) {
            const span wide = at.wide[column];
            const int64_t stop = wide.start + wide.count * step;
            real best = -TF_INFINITY;
            int has_nan = 0;
            ONE_STEP_AT_A_TIME
            for (int64_t one = wide.start; one < stop; one += step) {
                best = best > tallest[one] ? best : tallest[one];
                has_nan |= tallest[one] != tallest[one];
            }
            at.out[column] = has_nan ? TF_NAN : best;
            if (!at.indices) continue;
            uint64_t found = wide.count ? UINT64_MAX : (uint64_t)(top + wide.start);
            ONE_STEP_AT_A_TIME
            for (int64_t one = wide.start; one < stop; one += step) {
                const uint64_t place =
                    (uint64_t)(places[one] + one) | -(uint64_t)(tallest[one] != best);
                found = place < found ? place : found;
            }
            if (has_nan) {
                FOR_PLACES found = at.in[place] != at.in[place] ? (uint64_t)place : found;
            }
            at.indices[column] = (int64_t)found;
        }
    }
}

static void average_lines(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t channels = all.channels;
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        for (int64_t column = 0; column < all.sizes.out[2]; column++) {
            const span wide = at.wide[column];
            const real divisor = divisor_of(&at, wide);
            real *out = at.out + column * channels;
            if (channels == 1) {
                double total = 0;
                if (wide.count >= 2 * REAL_LANES) {
                    FOR_ROWS {
                        const real *in = at.in + row + wide.start;
                        ADD_UP(wide.count, total, in[at]);
                    }
                } else {
                    FOR_PLACES total += at.in[place];
                }
                *out = (real)total / divisor;
                continue;
            }
            for (int64_t from = 0; from < channels; from += 64) {
                const int64_t count = least(64, channels - from);
                double totals[64] = {0};
                FOR_PLACES
                for (int64_t one = 0; one < count; one++)
                    totals[one] += at.in[place * channels + from + one];
                for (int64_t one = 0; one < count; one++)
                    out[from + one] = (real)totals[one] / divisor;
            }
        }
    }
}

/* Windows may overlap, so each volume's gradient has one thread. */
static void backward_volumes(const void *argument, int64_t first, int64_t end,
                             TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t channels = all.channels, lines = all.sizes.out[0] * all.sizes.out[1];
    const int64_t places = volume_of(all.sizes.in), results = volume_of(all.sizes.out);
    for (int64_t volume = first; volume < end; volume++) {
        real *in = all.in + volume * places * channels;
        memset(in, 0, (size_t)(places * channels) * sizeof *in);
        if (all.indices) {
            const int64_t start = volume * results * channels;
            for (int64_t from = start; from < start + results * channels; from += channels)
                ONE_STEP_AT_A_TIME for (int64_t one = 0; one < channels; one++) {
                    /* A window with nothing in it has an index, which may be out of range. */
                    const int64_t place = all.indices[from + one];
                    if ((uint64_t)place < (uint64_t)places)
                        in[place * channels + one] += all.out[from + one];
                }
            continue;
        }
        for (int64_t number = volume * lines; number < (volume + 1) * lines; number++) {
            const line at = line_at(&all, number);
            for (int64_t column = 0; column < all.sizes.out[2]; column++) {
                const span wide = at.wide[column];
                const real divisor = divisor_of(&at, wide), *grad = at.out + column * channels;
                if (channels == 1) {
                    const real share = *grad / divisor;
                    FOR_ROWS
                    for (int64_t one = 0; one < wide.count; one++)
                        in[row + wide.start + one] += share;
                    continue;
                }
                FOR_PLACES
                INDEPENDENT for (int64_t one = 0; one < channels; one++)
                    in[place * channels + one] += grad[one] / divisor;
            }
        }
    }
}

enum { AVERAGE, MAXIMUM, BACKWARD };

/* `table` has the geometry and then the spans. BACKWARD writes `in` from `out`, and is the
 * maximum's if there are indices. An average has no dilation. */
TF_ENTRY void pool(tf_launch *launch, int64_t kind, real *in, real *out, int64_t *indices,
                   const int64_t *table, int64_t volume_spans, int64_t volumes, int64_t channels) {
    const geometry *sizes = (const geometry *)table;
    const job all = {*sizes, (const span *)(sizes + 1), volume_spans, channels, in, out, indices};
    const int64_t lines = sizes->out[0] * sizes->out[1];
    const int64_t cost = 4 * channels * (volume_of(sizes->in) + volume_of(sizes->out));
    if (kind == BACKWARD) {
        tf_share(launch, backward_volumes, &all, volumes, cost);
    } else if (kind == AVERAGE || channels > 1) {
        tf_share(launch, kind == AVERAGE ? average_lines : max_lines, &all, volumes * lines,
                 cost / lines);
    } else if (tf_reserve(launch, 0, sizes->in[2] * (int64_t)(sizeof(int64_t) + sizeof(real)))) {
        tf_share(launch, max_planes, &(columns_job){all, launch}, volumes * lines, cost / lines);
    }
}
