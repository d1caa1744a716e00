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
    const tf_launch *launch;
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

/* `best` takes each element of `in` that wins, and `places`, unless null, takes `place` there. */
TF_INLINE void contest(real *best, int64_t *places, const real *in, int64_t place, int64_t count) {
    if (places) {
        INDEPENDENT
        for (int64_t one = 0; one < count; one++)
            places[one] ^= (places[one] ^ place) & -(int64_t)wins(in[one], best[one]);
    }
    INDEPENDENT
    for (int64_t one = 0; one < count; one++) {
        /* A plain choice would become a masked store, which is slow. */
        const real before = best[one];
        best[one] = real_max(before, in[one]) + (before != before ? before : (real)-0.0);
    }
}

/* So many channels stay in registers through a window. */
#define BLOCK (4 * REAL_LANES)

TF_INLINE void max_block(job all, line at, int64_t column, int64_t from, int64_t count,
                         int has_indices) {
    const span wide = at.wide[column];
    const int64_t start = column * all.channels + from;
    real best[BLOCK];
    int64_t places[BLOCK];
    for (int64_t one = 0; one < count; one++)
        best[one] = -TF_INFINITY, places[one] = row_start(&all.sizes, &at, 0, 0) + wide.start;
    FOR_PLACES {
        const real *in = at.in + place * all.channels + from;
        contest(best, has_indices ? places : NULL, in, place, count);
    }
    for (int64_t one = 0; one < count; one++) at.out[start + one] = best[one];
    for (int64_t one = 0; has_indices && one < count; one++) at.indices[start + one] = places[one];
}

static void max_lines(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        for (int64_t column = 0; column < all.sizes.out[2]; column++)
            for (int64_t from = 0; from < all.channels; from += BLOCK) {
                if (all.channels - from < BLOCK)
                    max_block(all, at, column, from, all.channels - from, at.indices != NULL);
                else if (at.indices)
                    max_block(all, at, column, from, BLOCK, 1);
                else
                    max_block(all, at, column, from, BLOCK, 0);
            }
    }
}

/* One window's maximum, from those of its columns and the starts of the rows that have them. */
TF_INLINE void max_across(job all, line at, int64_t column, const real *tallest,
                          const int64_t *rows) {
    const span wide = at.wide[column];
    const int64_t step = all.sizes.dilation[2], stop = wide.start + wide.count * step;
    real best = -TF_INFINITY;
    int has_nan = 0;
    ONE_STEP_AT_A_TIME
    for (int64_t one = wide.start; one < stop; one += step) {
        best = real_max(best, tallest[one]);
        has_nan |= tallest[one] != tallest[one];
    }
    at.out[column] = has_nan ? TF_NAN : best;
    if (!rows) return;
    uint64_t found =
        wide.count ? UINT64_MAX : (uint64_t)(row_start(&all.sizes, &at, 0, 0) + wide.start);
    ONE_STEP_AT_A_TIME
    for (int64_t one = wide.start; one < stop; one += step) {
        const uint64_t place = (uint64_t)(rows[one] + one) | -(uint64_t)(tallest[one] != best);
        found = place < found ? place : found;
    }
    if (has_nan) {
        FOR_PLACES found = at.in[place] != at.in[place] ? (uint64_t)place : found;
    }
    at.indices[column] = (int64_t)found;
}

/* With one channel: first down the columns, in vectors, and then across. Where windows lie close,
 * vectors also find the maximum of one of the usual width at every position. */
static void max_planes(const void *argument, int64_t first, int64_t end, int thread) {
    const job all = *(const job *)argument;
    const int64_t width = all.sizes.in[2], columns = all.sizes.out[2], step = all.sizes.dilation[2];
    const int slides = !all.indices && columns * REAL_LANES > width;
    int64_t *scratch = thread_scratch(all.launch, thread), *rows = all.indices ? scratch : NULL;
    real *tallest = (real *)(scratch + width), *slid = (real *)scratch;
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        const int64_t usual = slides ? at.wide[columns / 2].count : 0;
        for (int64_t one = 0; one < width; one++) tallest[one] = -TF_INFINITY;
        for (int64_t one = 0; rows && one < width; one++)
            rows[one] = row_start(&all.sizes, &at, 0, 0);
        FOR_ROWS contest(tallest, rows, at.in + row, row, width);
        if (usual) memcpy(slid, tallest, (size_t)width * sizeof *slid);
        for (int64_t tap = 1; tap < usual; tap++)
            contest(slid, NULL, tallest + tap * step, 0, width - tap * step);
        for (int64_t column = 0; column < columns; column++) {
            if (usual && at.wide[column].count == usual)
                at.out[column] = slid[at.wide[column].start];
            else
                max_across(all, at, column, tallest, rows);
        }
    }
}

TF_INLINE void average_block(job all, line at, int64_t column, int64_t from, int64_t count) {
    const span wide = at.wide[column];
    double totals[BLOCK] = {0};
    FOR_PLACES {
        const real *in = at.in + place * all.channels + from;
        for (int64_t one = 0; one < count; one++) totals[one] += in[one];
    }
    for (int64_t one = 0; one < count; one++)
        at.out[column * all.channels + from + one] = (real)totals[one] / divisor_of(&at, wide);
}

static void average_lines(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t number = first; number < end; number++) {
        const line at = line_at(&all, number);
        for (int64_t column = 0; column < all.sizes.out[2]; column++) {
            int64_t from = 0;
            if (all.channels == 1) average_block(all, at, column, from++, 1);
            for (; from + BLOCK <= all.channels; from += BLOCK)
                average_block(all, at, column, from, BLOCK);
            if (from < all.channels) average_block(all, at, column, from, all.channels - from);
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
    const job all = {*sizes, (const span *)(sizes + 1), volume_spans, channels, in, out, indices,
                     launch};
    const int64_t lines = sizes->out[0] * sizes->out[1];
    const int64_t cost = 4 * channels * (volume_of(sizes->in) + volume_of(sizes->out));
    if (kind == BACKWARD) {
        tf_share(launch, backward_volumes, &all, volumes, cost);
    } else if (kind == AVERAGE || channels > 1) {
        tf_share(launch, kind == AVERAGE ? average_lines : max_lines, &all, volumes * lines,
                 cost / lines);
    } else if (tf_reserve(launch, 0, sizes->in[2] * (int64_t)(sizeof(int64_t) + sizeof(real)))) {
        tf_share(launch, max_planes, &all, volumes * lines, cost / lines);
    }
}
