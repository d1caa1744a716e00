#include "elimination.h"

#include "vectors.h"

static void copy_lower_triangle(double *to, const double *from, int64_t size) {
    for (int64_t row = 0; row < size; row++) {
        copy_vector(to + row * size, from + row * size, row + 1);
        fill_vector(to + row * size + row + 1, 0, size - row - 1);
    }
}

void tf_cholesky(const double *matrix, double *factor, int32_t *info, int64_t size, double noise) {
    copy_lower_triangle(factor, matrix, size);
    *info = 0;
    for (int64_t step = 0; step < size; step++) {
        double *top = factor + step * size;
        double taken = dot_product(top, top, step);
        top[step] -= taken;
        if (!(top[step] > noise * taken)) {
            *info = (int32_t)(step + 1);
            return;
        }
        top[step] = __builtin_sqrt(top[step]);
        for (int64_t below = step + 1; below < size; below++) {
            double *row = factor + below * size;
            row[step] = (row[step] - dot_product(row, top, step)) / top[step];
        }
    }
}

void tf_substitute(const double *triangle, const double *target, double *solution, int64_t size,
                   int64_t columns, int is_upper, int has_unit_diagonal) {
    copy_vector(solution, target, size * columns);
    for (int64_t solved = 0; solved < size; solved++) {
        int64_t row = is_upper ? size - 1 - solved : solved, first = is_upper ? row + 1 : 0;
        const double *weights = triangle + row * size;
        double *unknowns = solution + row * columns;
        if (columns == 1)
            *unknowns -= dot_product(weights + first, solution + first, solved);
        else
            for (int64_t known = first; known < first + solved; known++)
                add_multiple(unknowns, -weights[known], solution + known * columns, columns);
        if (!has_unit_diagonal) divide_vector(unknowns, weights[row], columns);
    }
}

/* The first row from `first` on that is largest in a column. */
static int64_t largest_row(const double *column, int64_t stride, int64_t first, int64_t end) {
    int64_t best = first;
    for (int64_t row = first + 1; row < end; row++)
        if (__builtin_fabs(column[row * stride]) > __builtin_fabs(column[best * stride]))
            best = row;
    return best;
}

static int is_noise(const double *factors, int64_t columns, int64_t row, int64_t step,
                    double noise) {
    double cancelled = 0, size = __builtin_fabs(factors[row * columns + step]);
    for (int64_t i = 0; i < step; i++)
        cancelled += __builtin_fabs(factors[row * columns + i] * factors[i * columns + step]);
    return size != 0 && size <= noise * cancelled && __builtin_isfinite(size);
}

void tf_lu_factor(const double *matrix, double *factors, int32_t *pivots, int32_t *info,
                  int64_t rows, int64_t columns, double noise) {
    copy_vector(factors, matrix, rows * columns);
    *info = 0;
    for (int64_t step = 0; step < rows && step < columns; step++) {
        int64_t chosen = largest_row(factors + step, columns, step, rows);
        while (is_noise(factors, columns, chosen, step, noise)) {
            factors[chosen * columns + step] = 0;
            chosen = largest_row(factors + step, columns, step, rows);
        }
        double *top = factors + step * columns;
        pivots[step] = (int32_t)(chosen + 1);
        swap_vectors(top, factors + chosen * columns, columns);
        if (top[step] == 0 && !*info) *info = (int32_t)(step + 1);
        for (int64_t below = step + 1; below < rows; below++) {
            double *row = factors + below * columns;
            if (top[step] != 0) row[step] /= top[step];
            add_multiple(row + step + 1, -row[step], top + step + 1, columns - step - 1);
        }
    }
}

void tf_row_order(const int32_t *pivots, int64_t *sources, int64_t *places, int64_t swaps,
                  int64_t rows) {
    for (int64_t row = 0; row < rows; row++) sources[row] = row;
    for (int64_t row = 0; row < swaps && row < rows; row++) {
        int64_t other = (int64_t)pivots[row] - 1, kept = sources[row];
        if (other < 0 || other >= rows) continue; /* a check before this call reports it */
        sources[row] = sources[other];
        sources[other] = kept;
    }
    for (int64_t row = 0; row < rows; row++) places[sources[row]] = row;
}

/* An element of a symmetric matrix that is held in its lower triangle. */
static double *element(double *lower, int64_t size, int64_t i, int64_t j) {
    return i > j ? lower + i * size + j : lower + j * size + i;
}

/* Renumbers two unknowns in the part that is yet to be eliminated. */
static void swap_unknowns(double *lower, int64_t size, int64_t step, int64_t one, int64_t other) {
    for (int64_t i = step; i < size; i++)
        if (i != one && i != other)
            swap_vectors(element(lower, size, i, one), element(lower, size, i, other), 1);
    swap_vectors(element(lower, size, one, one), element(lower, size, other, other), 1);
}

/* The unknown to swap in, and whether it is to share a 2 by 2 block with that of `step`. */
static int64_t choose_pivot(double *lower, int64_t size, int64_t step, int *is_block) {
    const double threshold = 0.6403882032022076; /* (1 + sqrt(17)) / 8 minimises growth */
    *is_block = 0;
    if (step + 1 == size) return step;
    int64_t rival = largest_row(lower + step, size, step + 1, size);
    double own = __builtin_fabs(lower[step * size + step]);
    double coupling = __builtin_fabs(lower[rival * size + step]), widest = 0;
    if (!(own < threshold * coupling)) return step;
    for (int64_t i = step; i < size; i++) {
        double magnitude = __builtin_fabs(*element(lower, size, i, rival));
        if (i != rival && magnitude > widest) widest = magnitude;
    }
    if (own >= threshold * coupling * (coupling / widest)) return step;
    *is_block = __builtin_fabs(lower[rival * size + rival]) < threshold * widest;
    return rival;
}

/* In place, for the block whose corner is given. Its largest element is off the diagonal. */
static void solve_block(const double *corner, int64_t size, double *first, double *second) {
    double coupling = corner[size], top = corner[0] / coupling;
    double bottom = corner[size + 1] / coupling, determinant = top * bottom - 1;
    double x = *first / coupling, y = *second / coupling;
    *first = (bottom * x - y) / determinant;
    *second = (top * y - x) / determinant;
}

/* From the last row up, so that the rows above still hold their columns undivided. */
static void eliminate(double *lower, int64_t size, int64_t step, int is_block) {
    const double *corner = lower + step * size + step;
    for (int64_t below = size - 1; below > step + is_block; below--) {
        double *row = lower + below * size, first = row[step], second = row[step + is_block];
        if (is_block)
            solve_block(corner, size, &first, &second);
        else
            first /= *corner;
        for (int64_t column = step + is_block + 1; column <= below; column++) {
            const double *mirrored = lower + column * size + step;
            row[column] -= first * mirrored[0] + (is_block ? second * mirrored[1] : 0);
        }
        row[step] = first;
        if (is_block) row[step + 1] = second;
    }
}

void tf_ldl_factor(const double *matrix, double *factors, int32_t *pivots, int32_t *info,
                   int64_t size) {
    copy_lower_triangle(factors, matrix, size);
    *info = 0;
    int is_block;
    for (int64_t step = 0; step < size; step += 1 + is_block) {
        int64_t chosen = choose_pivot(factors, size, step, &is_block);
        swap_unknowns(factors, size, step, step + is_block, chosen);
        pivots[step] = pivots[step + is_block] = (int32_t)(is_block ? -chosen - 1 : chosen + 1);
        if (is_block || __builtin_fabs(factors[step * size + step]) > 0)
            eliminate(factors, size, step, is_block);
        else if (!*info)
            *info = (int32_t)(step + 1);
    }
}

static int32_t first_bad_pivot(const int64_t *pivots, int64_t size) {
    for (int64_t step = 0; step < size; step++) {
        int64_t pivot = pivots[step];
        if (pivot == 0 || pivot > size || pivot < -size) return (int32_t)(step + 1);
        if (pivot < 0 && (++step == size || pivots[step] != pivot)) return (int32_t)step;
    }
    return 0;
}

void tf_ldl_solve(const double *factors, const int64_t *pivots, const double *target,
                  double *solution, int32_t *info, int64_t size, int64_t columns) {
    copy_vector(solution, target, size * columns);
    if ((*info = first_bad_pivot(pivots, size))) return;
    for (int64_t step = 0, last; step < size; step = last + 1) {
        last = step + (pivots[step] < 0);
        int64_t chosen = (last > step ? -pivots[step] : pivots[step]) - 1;
        const double *corner = factors + step * size + step;
        double *top = solution + step * columns;
        swap_vectors(solution + last * columns, solution + chosen * columns, columns);
        for (int64_t row = last + 1; row < size; row++)
            for (int64_t known = step; known <= last; known++)
                add_multiple(solution + row * columns, -factors[row * size + known],
                             solution + known * columns, columns);
        if (last == step)
            divide_vector(top, *corner, columns);
        else
            for (int64_t i = 0; i < columns; i++)
                solve_block(corner, size, top + i, top + columns + i);
    }
    for (int64_t last = size - 1, step; last >= 0; last = step - 1) {
        step = last - (pivots[last] < 0);
        int64_t chosen = (last > step ? -pivots[last] : pivots[last]) - 1;
        for (int64_t known = last + 1; known < size; known++)
            for (int64_t row = step; row <= last; row++)
                add_multiple(solution + row * columns, -factors[known * size + row],
                             solution + known * columns, columns);
        swap_vectors(solution + last * columns, solution + chosen * columns, columns);
    }
}
