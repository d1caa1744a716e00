/* Depthwise convolution, forward, transposed and by the weights. A band of a few channels' planes
 * is transposed so that each pixel is one vector; then no stride or width wastes a lane. */
#include "lanes.h"
#include "precision.h"

#include "block_products.h"

#define LANES TF_LANES
#define PIXELS_AT_ONCE 8
#define TAPS_AT_ONCE 9
/* The larger side of a band, in pixels: with the smaller, it about fills the nearest caches. */
#define BAND_PIXELS 1024

typedef real pixel __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real))));

/* Through tap t, target o meets source (o * down + t * dilation - padding) / up, if that is whole.
 * A transposed convolution has `up` for its stride, and negates the dilation and the padding. */
typedef struct side {
    int64_t sources, targets, taps, down, up, dilation, padding;
} side;

typedef struct strides {
    int64_t image, channel, line, pixel;
} strides;

typedef struct geometry {
    int64_t images, channels;
    side vertical, horizontal;
    strides source, target;
} geometry;

typedef struct span {
    int64_t first, count;
} span;

typedef struct job {
    const tf_launch *launch;
    const geometry *shape;
    const real *source, *bias;
    real *target, *weights; /* [channel][tap]; one of the two is written */
    int64_t band_lines, bands, taps;
    span columns; /* of the source that are met, with its padding */
} job;

typedef struct scratch {
    pixel *source, *target, *weights, *chosen_weights;
    ptrdiff_t *tap_offsets, *source_offsets, *target_offsets;
} scratch;

/* The sources that some targets meet. */
static span reach(const side *side, int64_t first, int64_t count) {
    const int64_t width = (side->taps - 1) * side->dilation;
    const int64_t low = first * side->down + least(0, width) - side->padding;
    const int64_t high = (first + count - 1) * side->down + most(0, width) - side->padding;
    const int64_t start = tf_floor_div(low, side->up);
    return (span){start, tf_floor_div(high, side->up) - start + 1};
}

static scratch scratch_in(carver *memory, const job *job) {
    const int64_t lines = reach(&job->shape->vertical, 0, job->band_lines).count + 1;
    const int64_t targets = job->band_lines * job->shape->horizontal.targets;
    return (scratch){
        .source = carve(memory, lines * job->columns.count, sizeof(pixel)),
        .target = carve(memory, targets, sizeof(pixel)),
        .weights = carve(memory, job->taps, sizeof(pixel)),
        .chosen_weights = carve(memory, job->taps, sizeof(pixel)),
        .tap_offsets = carve(memory, job->taps, sizeof(ptrdiff_t)),
        .source_offsets = carve(memory, targets + PIXELS_AT_ONCE, sizeof(ptrdiff_t)),
        .target_offsets = carve(memory, targets + PIXELS_AT_ONCE, sizeof(ptrdiff_t)),
    };
}

/* Between a line of pixels and that line of each of some planes. */
TF_INLINE void move_line(pixel *pixels, real *planes, const strides *strides, int64_t channels,
                         int64_t count, int is_to_planes) {
    const int64_t apart = strides->channel, step = strides->pixel;
    if (channels == LANES && step == 1 && count >= 4) {
        for (int64_t next = 0; next < count; next += 4) {
            const int64_t at = quad_start(next, count);
            for (int lane = 0; lane < LANES; lane += 4) {
                real *dense = (real *)(pixels + at) + lane, *spread = planes + lane * apart + at;
                quad block[4];
                for (int row = 0; row < 4; row++)
                    block[row] = QUAD_AT(is_to_planes ? dense + row * LANES : spread + row * apart);
                transpose_quads(block);
                for (int row = 0; row < 4; row++)
                    QUAD_AT(is_to_planes ? spread + row * apart : dense + row * LANES) = block[row];
            }
        }
    } else if (channels == LANES && apart == 1) {
        for (int64_t at = 0; at < count; at++) {
            pixel *place = (pixel *)(planes + at * step);
            *(is_to_planes ? place : pixels + at) = *(is_to_planes ? pixels + at : place);
        }
    } else {
        for (int64_t at = 0; !is_to_planes && at < count; at++) pixels[at] = (pixel){0};
        for (int64_t lane = 0; lane < channels; lane++)
            for (int64_t at = 0; at < count; at++) {
                real *place = planes + lane * apart + at * step,
                     *own = (real *)(pixels + at) + lane;
                *(is_to_planes ? place : own) = *(is_to_planes ? own : place);
            }
    }
}

static void read_line(pixel *pixels, const real *planes, const strides *strides, int64_t channels,
                      int64_t count) {
    move_line(pixels, (real *)planes, strides, channels, count, 0);
}

static void write_line(const pixel *pixels, real *planes, const strides *strides, int64_t channels,
                       int64_t count) {
    move_line((pixel *)pixels, planes, strides, channels, count, 1);
}

/* A band of one image, for up to LANES channels. */
typedef struct band {
    int64_t image, channel, channels;
    span lines, source_lines;
} band;

static band band_of(const job *job, int64_t image, int64_t group, int64_t index) {
    const geometry *shape = job->shape;
    const int64_t top = index * job->band_lines;
    const int64_t lines = least(job->band_lines, shape->vertical.targets - top);
    return (band){image,
                  group * LANES,
                  least(LANES, shape->channels - group * LANES),
                  {top, lines},
                  reach(&shape->vertical, top, lines)};
}

static int64_t line_offset(const strides *strides, const band *band, int64_t line) {
    return band->image * strides->image + band->channel * strides->channel + line * strides->line;
}

/* The padding at the sides is never written, so it stays as cleared_scratch left it. */
static void read_source(const job *job, const band *band, pixel *to) {
    const geometry *shape = job->shape;
    const span columns = job->columns;
    const int64_t left = most(0, columns.first);
    const int64_t right = least(shape->horizontal.sources, columns.first + columns.count);
    for (int64_t at = 0; at < band->source_lines.count && left < right; at++, to += columns.count) {
        const int64_t line = band->source_lines.first + at;
        if (line < 0 || line >= shape->vertical.sources) {
            memset(to, 0, (size_t)columns.count * sizeof(pixel));
            continue;
        }
        const int64_t offset = line_offset(&shape->source, band, line) + left * shape->source.pixel;
        read_line(to + left - columns.first, job->source + offset, &shape->source, band->channels,
                  right - left);
    }
}

static scratch cleared_scratch(const job *job, int thread) {
    const scratch own = scratch_in(&(carver){(uintptr_t)thread_scratch(job->launch, thread)}, job);
    memset(own.source, 0, (size_t)(own.target - own.source) * sizeof(pixel));
    return own;
}

/* The targets of a band that are `up` apart, from one corner. They all use the same taps. */
typedef struct phase {
    int64_t taps, targets;
} phase;

/* Whether a tap joins a target to a source, and if so to which. */
TF_INLINE int meets(const side *side, int64_t target, int64_t tap, int64_t *source) {
    const int64_t scaled = target * side->down + tap * side->dilation - side->padding;
    *source = side->up == 1 ? scaled : scaled / side->up;
    return *source * side->up == scaled;
}

static phase plan_phase(const job *job, const scratch *own, const band *band, int64_t top,
                        int64_t left) {
    const side *vertical = &job->shape->vertical, *horizontal = &job->shape->horizontal;
    const int64_t pitch = job->columns.count;
    phase phase = {0, 0};
    for (int64_t down = 0, line, column; down < vertical->taps; down++) {
        if (!meets(vertical, band->lines.first + top, down, &line)) continue;
        for (int64_t across = 0; across < horizontal->taps; across++) {
            if (!meets(horizontal, left, across, &column)) continue;
            own->chosen_weights[phase.taps] = own->weights[down * horizontal->taps + across];
            own->tap_offsets[phase.taps++] =
                (ptrdiff_t)(((line - band->source_lines.first) * pitch + column -
                             job->columns.first) *
                            LANES);
        }
    }
    const int64_t width = parts(horizontal->targets - left, horizontal->up);
    const int64_t down = horizontal->down, up = horizontal->up;
    for (int64_t line = top, source = 0; line < band->lines.count; line += vertical->up) {
        ptrdiff_t *sources = own->source_offsets + phase.targets;
        ptrdiff_t *targets = own->target_offsets + phase.targets;
        const int64_t target = line * horizontal->targets + left;
        for (int64_t at = 0; at < width; at++) {
            sources[at] = (ptrdiff_t)(source + at * down);
            targets[at] = (ptrdiff_t)(target + at * up);
        }
        phase.targets += width;
        source += vertical->down * pitch;
    }
    for (int64_t at = phase.targets; at % PIXELS_AT_ONCE; at++) {
        own->source_offsets[at] = own->source_offsets[0];
        own->target_offsets[at] = own->target_offsets[0];
    }
    return phase;
}

static void correlate(const scratch *given, phase phase, const pixel *bias) {
    const scratch own = *given;
    for (int64_t first = 0; first < phase.targets; first += PIXELS_AT_ONCE) {
        const real *sources[PIXELS_AT_ONCE];
        pixel sums[PIXELS_AT_ONCE];
        for (int at = 0; at < PIXELS_AT_ONCE; at++) {
            sources[at] = (const real *)(own.source + own.source_offsets[first + at]);
            sums[at] = *bias;
        }
        ONE_STEP_AT_A_TIME
        for (int64_t tap = 0; tap < phase.taps; tap++)
            for (int at = 0; at < PIXELS_AT_ONCE; at++)
                sums[at] +=
                    own.chosen_weights[tap] * *(const pixel *)(sources[at] + own.tap_offsets[tap]);
        for (int at = 0; at < PIXELS_AT_ONCE; at++)
            own.target[own.target_offsets[first + at]] = sums[at];
    }
}

static void convolve_bands(const void *argument, int64_t first, int64_t end, int thread) {
    const job *job = argument;
    const geometry *shape = job->shape;
    const scratch own = cleared_scratch(job, thread);
    const int64_t groups = parts(shape->channels, LANES), width = shape->horizontal.targets;
    for (int64_t task = first; task < end; task++) {
        const band band =
            band_of(job, task / job->bands / groups, task / job->bands % groups, task % job->bands);
        pixel bias = {0};
        if (job->bias)
            read_line(&bias, job->bias + band.channel, &(strides){.channel = 1}, band.channels, 1);
        read_line(own.weights, job->weights + band.channel * job->taps,
                  &(strides){.channel = job->taps, .pixel = 1}, band.channels, job->taps);
        read_source(job, &band, own.source);
        for (int64_t top = 0; top < least(shape->vertical.up, band.lines.count); top++)
            for (int64_t left = 0; left < least(shape->horizontal.up, width); left++)
                correlate(&own, plan_phase(job, &own, &band, top, left), &bias);
        for (int64_t line = 0; line < band.lines.count; line++)
            write_line(own.target + line * width,
                       job->target + line_offset(&shape->target, &band, band.lines.first + line),
                       &shape->target, band.channels, width);
    }
}

/* Adds each tap's products of sources and targets to its weight. */
static void add_to_weights(const scratch *given, phase phase) {
    const scratch own = *given;
    for (int64_t first = 0; first < phase.taps; first += TAPS_AT_ONCE) {
        const real *sources[TAPS_AT_ONCE];
        pixel sums[TAPS_AT_ONCE] = {0};
        for (int at = 0; at < TAPS_AT_ONCE; at++)
            sources[at] =
                (const real *)own.source + own.tap_offsets[least(first + at, phase.taps - 1)];
        ONE_STEP_AT_A_TIME
        for (int64_t target = 0; target < phase.targets; target++) {
            const ptrdiff_t offset = own.source_offsets[target] * LANES;
            for (int at = 0; at < TAPS_AT_ONCE; at++)
                sums[at] += own.target[target] * *(const pixel *)(sources[at] + offset);
        }
        for (int at = 0; at < TAPS_AT_ONCE; at++)
            if (first + at < phase.taps) own.weights[first + at] += sums[at];
    }
}

static void weigh_groups(const void *argument, int64_t first, int64_t end, int thread) {
    const job *job = argument;
    const geometry *shape = job->shape;
    const scratch own = cleared_scratch(job, thread);
    const int64_t width = shape->horizontal.targets;
    for (int64_t group = first; group < end; group++) {
        memset(own.weights, 0, (size_t)job->taps * sizeof(pixel));
        for (int64_t index = 0; index < shape->images * job->bands; index++) {
            const band band = band_of(job, index / job->bands, group, index % job->bands);
            read_source(job, &band, own.source);
            for (int64_t line = 0; line < band.lines.count; line++)
                read_line(own.target + line * width,
                          job->target + line_offset(&shape->target, &band, band.lines.first + line),
                          &shape->target, band.channels, width);
            add_to_weights(&own, plan_phase(job, &own, &band, 0, 0));
        }
        write_line(own.weights, job->weights + group * LANES * job->taps,
                   &(strides){.channel = job->taps, .pixel = 1},
                   least(LANES, shape->channels - group * LANES), job->taps);
    }
}

/* Returns 0 if there is no memory. */
static int prepare(tf_launch *launch, job *job, const int64_t *words) {
    const geometry *shape = job->shape = (const geometry *)words;
    const side *vertical = &shape->vertical, *horizontal = &shape->horizontal;
    job->launch = launch;
    job->taps = vertical->taps * horizontal->taps;
    job->columns = reach(horizontal, 0, horizontal->targets);
    const int64_t pixels = most(horizontal->targets, job->columns.count * vertical->down);
    /* Neighbouring bands both read the lines between them, which must stay the smaller part. */
    const int64_t shared_lines = reach(vertical, 0, 1).count / vertical->down;
    job->bands = parts(vertical->targets, most(1 + BAND_PIXELS / pixels, 4 * shared_lines));
    job->band_lines = parts(vertical->targets, job->bands);
    job->bands = parts(vertical->targets, job->band_lines);
    carver size = {0};
    scratch_in(&size, job);
    return tf_reserve(launch, 0, (int64_t)size.next) != NULL;
}

static int64_t band_cost(const job *job) {
    return job->band_lines * job->shape->horizontal.targets * (job->taps + LANES);
}

TF_ENTRY void depthwise(tf_launch *launch, const real *source, const real *weights,
                        const real *bias, real *target, const int64_t *geometry) {
    job job = {.source = source, .bias = bias, .target = target, .weights = (real *)weights};
    if (!prepare(launch, &job, geometry)) return;
    const int64_t planes = job.shape->images * parts(job.shape->channels, LANES);
    tf_share(launch, convolve_bands, &job, planes * job.bands, band_cost(&job));
}

TF_ENTRY void depthwise_weights(tf_launch *launch, const real *source, const real *target,
                                real *weights, const int64_t *geometry) {
    job job = {.source = source, .target = (real *)target, .weights = weights};
    if (!prepare(launch, &job, geometry)) return;
    tf_share(launch, weigh_groups, &job, parts(job.shape->channels, LANES),
             job.shape->images * job.bands * band_cost(&job));
}
