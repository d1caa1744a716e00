/* Moves blocks between dense scratch and a matrix whose rows and columns each stand for several
 * strided dimensions, as a convolution's pixels and taps do. */
#ifndef TF_STRIDED_BLOCKS_H
#define TF_STRIDED_BLOCKS_H

#include "entry.h"
#include "quads.h"

/* The columns of a panel, which fill a cache line. */
#define PANEL ((int64_t)(TF_PANEL * sizeof(float) / sizeof(real)))
/* So many lines are read side by side, which the processor can still fetch ahead. */
#define LINES_AT_ONCE 16

/* Where some rows, or some columns, lie. Within a run, each is `step` after the one before. */
typedef struct places {
    const ptrdiff_t *offsets;
    int64_t count, step, first_run, run;
} places;

TF_INLINE places evenly_spaced(ptrdiff_t *offsets, int64_t count, int64_t step) {
    for (int64_t at = 0; at < count; at++) offsets[at] = (ptrdiff_t)(at * step);
    return (places){offsets, count, step, count, count};
}

#define FOR_EACH_RUN(places, start, end)                                                           \
    for (int64_t start = 0, end = least((places)->first_run, (places)->count); start < end;        \
         start = end, end = least(end + (places)->run, (places)->count))

/* Element `at` of line `line` is at first[at / width * panel_stride + line * stride + at % width]
 */
typedef struct dense {
    real *first;
    int64_t stride, width, panel_stride;
} dense;

TF_INLINE void copy_run(real *to, int64_t stride, const real *from, const ptrdiff_t *offsets,
                        int64_t lines, int64_t count, int64_t step) {
    if (step == 1 && count == PANEL) {
        for (int64_t line = 0; line < lines; line++, to += stride)
            __builtin_memcpy(to, from + offsets[line], PANEL * sizeof(real));
    } else if (step == 1 && count >= 8) {
        for (int64_t line = 0; line < lines; line++, to += stride) {
            const real *own = from + offsets[line];
            _Pragma("clang loop unroll(disable) vectorize(disable)") for (int64_t at = 0;
                                                                          at < count; at += 8) {
                const int64_t start = least(at, count - 8);
                __builtin_memcpy(to + start, own + start, 8 * sizeof(real));
            }
        }
    } else if (count >= 4) {
        for (int64_t at = 0; at < count; at += 4) {
            const int64_t start = quad_start(at, count);
            for (int64_t line = 0; line < lines; line++) {
                const real *own = from + offsets[line] + start * step;
                QUAD_AT(to + line * stride + start) =
                    step == 1 ? QUAD_AT(own) : EVERY_OTHER_AT(own);
            }
        }
    } else {
        for (int64_t at = 0; at < count; at++)
            for (int64_t line = 0; line < lines; line++)
                to[line * stride + at] = from[offsets[line] + at * step];
    }
}

/* For elements that are neighbours, or every other one. */
TF_INLINE void gather_along(dense to, const real *from, const places *lines, const places *elements,
                            int64_t step) {
    for (int64_t top = 0; top < lines->count; top += LINES_AT_ONCE) {
        const int64_t height = least(LINES_AT_ONCE, lines->count - top);
        real *panel = to.first + top * to.stride;
        int64_t panel_start = 0;
        FOR_EACH_RUN(elements, start, end) {
            for (int64_t at = start, count; at < end; at += count) {
                if (at == panel_start + to.width) panel_start = at, panel += to.panel_stride;
                count = least(end, panel_start + to.width) - at;
                copy_run(panel + at - panel_start, to.stride, from + elements->offsets[at],
                         lines->offsets + top, height, count, step);
            }
        }
    }
}

static void gather_singly(real *to, int64_t stride, const real *from, const ptrdiff_t *lines,
                          int64_t line_count, const ptrdiff_t *elements, int64_t count) {
    for (int64_t top = 0; top < line_count; top += LINES_AT_ONCE) {
        const int64_t bottom = least(top + LINES_AT_ONCE, line_count);
        for (int64_t at = 0; at < count; at++)
            for (int64_t line = top; line < bottom; line++)
                to[line * stride + at] = from[lines[line] + elements[at]];
    }
}

/* Four elements of each line, for lines that are neighbours, or every other one. */
TF_INLINE void transpose_four(real *to, int64_t stride, const real *from, const places *lines,
                              const ptrdiff_t *elements, int64_t step) {
    const real *sources[] = {from + elements[0], from + elements[1], from + elements[2],
                             from + elements[3]};
    FOR_EACH_RUN(lines, start, end) {
        const ptrdiff_t offset = lines->offsets[start];
        if (end - start < 4) {
            for (int64_t line = start; line < end; line++)
                for (int at = 0; at < 4; at++)
                    to[line * stride + at] = sources[at][offset + (line - start) * step];
            continue;
        }
        for (int64_t next = 0; next < end - start; next += 4) {
            const int64_t line = quad_start(next, end - start);
            quad block[4];
            for (int at = 0; at < 4; at++) {
                const real *own = sources[at] + offset + line * step;
                block[at] = step == 1 ? QUAD_AT(own) : EVERY_OTHER_AT(own);
            }
            transpose_quads(block);
            for (int at = 0; at < 4; at++) QUAD_AT(to + (start + line + at) * stride) = block[at];
        }
    }
}

enum route { ALONG, ACROSS, SINGLY };

TF_INLINE enum route route_for(int64_t line_step, int64_t line_run, int64_t step, int64_t run) {
    for (int64_t near = 1; near <= 2; near++) {
        if (step == near && run >= 4) return ALONG;
        if (line_step == near && line_run >= 4) return ACROSS;
    }
    return SINGLY;
}

static void gather(dense to, const real *from, const places *lines, const places *elements) {
    const enum route route = route_for(lines->step, lines->run, elements->step, elements->run);
    if (route == ALONG && elements->step == 1) return gather_along(to, from, lines, elements, 1);
    if (route == ALONG) return gather_along(to, from, lines, elements, 2);
    for (int64_t start = 0; start < elements->count; start += to.width) {
        const int64_t count = least(to.width, elements->count - start);
        const ptrdiff_t *offsets = elements->offsets + start;
        if (route == SINGLY || count < 4) {
            gather_singly(to.first, to.stride, from, lines->offsets, lines->count, offsets, count);
        } else {
            for (int64_t next = 0; next < count; next += 4) {
                const int64_t at = quad_start(next, count);
                if (lines->step == 1)
                    transpose_four(to.first + at, to.stride, from, lines, offsets + at, 1);
                else
                    transpose_four(to.first + at, to.stride, from, lines, offsets + at, 2);
            }
        }
        to.first += to.panel_stride;
    }
}

TF_INLINE void gather_rows(real *to, int64_t stride, const real *from, const places *rows,
                           const places *columns) {
    gather((dense){to, stride, columns->count, 0}, from, rows, columns);
}

/* As [panel][row][PANEL], with zeros after the last column. */
TF_INLINE void gather_panels(real *to, const real *from, const places *rows,
                             const places *columns) {
    const int64_t size = rows->count * PANEL;
    if (columns->count % PANEL)
        memset(to + columns->count / PANEL * size, 0, (size_t)size * sizeof(real));
    gather((dense){to, PANEL, PANEL, size}, from, rows, columns);
}

TF_INLINE void put_run(real *to, const real *from, int64_t count, int adds) {
    int64_t at = 0;
    ONE_STEP_AT_A_TIME
    for (; at + REAL_LANES <= count; at += REAL_LANES) {
        const reals value = *(const reals *)(from + at);
        *(reals *)(to + at) = adds ? *(reals *)(to + at) + value : value;
    }
    ALL_STEPS_AT_ONCE
    for (int lane = 0; lane < REAL_LANES - 1; lane++)
        if (at + lane < count) to[at + lane] = from[at + lane] + (adds ? to[at + lane] : -(real)0);
}

TF_INLINE void put_rows(real *to, const places *rows, const places *columns, const real *from,
                        int64_t stride, int adds) {
    const int has_runs = columns->step == 1 && least(columns->run, columns->count) >= 4;
    if (!has_runs && (rows->step == 1 || columns->count < 4) && columns->step != 2) {
        for (int64_t column = 0; column < columns->count; column++)
            for (int64_t row = 0; row < rows->count; row++) {
                real *place = to + columns->offsets[column] + rows->offsets[row];
                *place = from[row * stride + column] + (adds ? *place : -(real)0);
            }
        return;
    }
    for (int64_t row = 0; row < rows->count; row++, from += stride) {
        real *line = to + rows->offsets[row];
        if (has_runs) {
            FOR_EACH_RUN(columns, start, end) {
                put_run(line + columns->offsets[start], from + start, end - start, adds);
            }
            continue;
        }
        for (int64_t column = 0; column < columns->count; column++) {
            real *place = line + columns->offsets[column];
            *place = from[column] + (adds ? *place : -(real)0);
        }
    }
}

/* When it adds, places may coincide. */
static void scatter(real *to, const places *rows, const places *columns, const real *from,
                    int64_t stride, int adds) {
    if (adds)
        put_rows(to, rows, columns, from, stride, 1);
    else
        put_rows(to, rows, columns, from, stride, 0);
}

#endif
