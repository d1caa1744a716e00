#include "fourier.h"

#include "libm.h"

enum { LARGEST_RADIX = 31 };

typedef double pair __attribute__((vector_size(16), aligned(8)));

static inline pair conjugate(pair z) {
    return z * (pair){1, -1};
}

static inline pair times_minus_i(pair z) {
    return (pair){z[1], -z[0]};
}

static inline pair times(pair z, pair factor) {
    return z * factor[0] - times_minus_i(z) * factor[1];
}

/* From the nearest quarter turn, so that those are exact. */
static pair root_of_unity(int64_t power, int64_t length) {
    int64_t quarters = (8 * power + length) / (2 * length);
    double angle = 1.5707963267948966 * (double)(4 * power - quarters * length) / (double)length;
    pair root = {cos(angle), -sin(angle)};
    for (; quarters > 0; quarters--) root = times_minus_i(root);
    return root;
}

void tf_roots_of_unity(double *roots, int64_t count, int64_t length) {
    pair *powers = (pair *)roots;
    for (int64_t i = 0; i < count; i++)
        powers[i] = 2 * i > length ? conjugate(powers[length - i]) : root_of_unity(i, length);
}

/* 0 if the length has no small factor. */
static int next_radix(int64_t length) {
    if (length % 4 == 0) return 4;
    if (length % 2 == 0) return 2;
    for (int radix = 3; radix <= LARGEST_RADIX; radix += 2)
        if (length % radix == 0) return radix;
    return 0;
}

/* -1 if the length has a large prime factor. */
static int count_passes(int64_t length) {
    int passes = 0;
    for (int radix; length > 1; length /= radix, passes++)
        if (!(radix = next_radix(length))) return -1;
    return passes;
}

/* A transform of 2, 4 or an odd number of points, whose roots lie `spacing` apart. */
static inline __attribute__((always_inline)) void butterfly(const pair *x, pair *y, int radix,
                                                            const pair *roots, int64_t spacing) {
    if (radix == 2) {
        y[0] = x[0] + x[1], y[1] = x[0] - x[1];
        return;
    }
    if (radix == 4) {
        pair even = x[0] + x[2], odd = x[1] + x[3];
        pair even_gap = x[0] - x[2], odd_gap = times_minus_i(x[1] - x[3]);
        y[0] = even + odd, y[1] = even_gap + odd_gap, y[2] = even - odd, y[3] = even_gap - odd_gap;
        return;
    }
    /* Points j and radix - j have conjugate roots, and so have the bins k and radix - k. */
    y[0] = x[0];
    for (int k = 1; 2 * k < radix; k++) {
        pair cosines = x[0], sines = {0, 0};
        for (int j = 1; 2 * j < radix; j++) {
            pair root = roots[j * k % radix * spacing];
            cosines += (x[j] + x[radix - j]) * root[0];
            sines += (x[j] - x[radix - j]) * root[1];
        }
        y[0] += x[k] + x[radix - k];
        y[k] = cosines - times_minus_i(sines), y[radix - k] = cosines + times_minus_i(sines);
    }
}

/* Splits each of `stride` interleaved transforms into `radix` that are `rest` long. */
static inline __attribute__((always_inline)) void split(const pair *restrict from,
                                                        pair *restrict to,
                                                        const pair *restrict roots, int radix,
                                                        int64_t stride, int64_t rest) {
    int64_t spacing = stride * rest;
    for (int64_t point = 0; point < rest; point++)
        for (int64_t lane = 0; lane < stride; lane++) {
            pair x[LARGEST_RADIX], y[LARGEST_RADIX], *bins = to + point * radix * stride + lane;
            for (int j = 0; j < radix; j++) x[j] = from[point * stride + lane + j * spacing];
            butterfly(x, y, radix, roots, spacing);
            bins[0] = y[0];
            for (int k = 1; k < radix; k++)
                bins[k * stride] = point ? times(y[k], roots[point * k * stride]) : y[k];
        }
}

/* Stockham's order, which needs no reordering: each pass goes from one buffer to the other, and
 * the first writes to `first`. Returns where the last one wrote. `from` may be `second`. */
static const pair *run_passes(const pair *from, pair *first, pair *second, const pair *roots,
                              int64_t length) {
    for (int64_t stride = 1, rest = length; rest > 1;) {
        int radix = next_radix(rest);
        pair *to = first;
        rest /= radix;
        switch (radix) { /* so that the common ones are unrolled */
        case 2:
            split(from, to, roots, 2, stride, rest);
            break;
        case 3:
            split(from, to, roots, 3, stride, rest);
            break;
        case 4:
            split(from, to, roots, 4, stride, rest);
            break;
        case 5:
            split(from, to, roots, 5, stride, rest);
            break;
        default:
            split(from, to, roots, radix, stride, rest);
        }
        from = to, first = second, second = to;
        stride *= radix;
    }
    return from;
}

/* Bluestein: as 2jk = j^2 + k^2 - (k - j)^2, any transform is a convolution with a chirp, and that
 * can be padded to a power of two. Its plan holds the roots for the padded length, the filter's
 * spectrum, the chirp, and room to compute that spectrum. */
static int64_t padded_length(int64_t length) {
    int64_t padded = 1;
    while (padded < 2 * length - 1) padded *= 2;
    return padded;
}

void tf_fourier_plan(double *plan, int64_t length) {
    if (count_passes(length) >= 0) {
        tf_roots_of_unity(plan, length, length);
        return;
    }
    int64_t padded = padded_length(length);
    pair *roots = (pair *)plan, *filter = roots + padded, *chirp = filter + padded;
    tf_roots_of_unity(plan, padded, padded);
    for (int64_t i = 0; i < padded; i++) filter[i] = (pair){0, 0};
    for (int64_t i = 0; i < length; i++) {
        chirp[i] = root_of_unity(i * i % (2 * length), 2 * length);
        filter[i] = filter[(padded - i) % padded] = conjugate(chirp[i]);
    }
    const pair *spectrum = run_passes(filter, chirp + length, filter, roots, padded);
    for (int64_t i = 0; i < padded; i++) filter[i] = spectrum[i] / (double)padded;
}

static void convolve_with_chirp(const pair *signal, const pair *roots, pair *spectrum, pair *work,
                                int64_t length) {
    int64_t padded = padded_length(length);
    const pair *filter = roots + padded, *chirp = filter + padded;
    for (int64_t i = 0; i < padded; i++)
        work[i] = i < length ? times(signal[i], chirp[i]) : (pair){0, 0};
    const pair *done = run_passes(work, work + padded, work, roots, padded);
    /* Between two conjugations, the forward transform is the inverse. */
    for (int64_t i = 0; i < padded; i++) work[i] = conjugate(times(done[i], filter[i]));
    done = run_passes(work, work + padded, work, roots, padded);
    for (int64_t i = 0; i < length; i++) spectrum[i] = times(conjugate(done[i]), chirp[i]);
}

void tf_fourier(const double *signal, const double *plan, double *spectrum, double *work,
                int64_t length) {
    const pair *from = (const pair *)signal, *roots = (const pair *)plan;
    pair *to = (pair *)spectrum, *spare = (pair *)work;
    int passes = count_passes(length);
    if (length == 1)
        *to = *from;
    else if (passes < 0)
        convolve_with_chirp(from, roots, to, spare, length);
    else
        run_passes(from, passes % 2 ? to : spare, passes % 2 ? spare : to, roots, length);
}

/* The even samples are taken for real parts and the odd for imaginary ones. Symmetry then tells
 * their two spectra apart. */
void tf_real_fourier(const double *signal, const double *plan, const double *roots,
                     double *spectrum, double *work, int64_t half) {
    pair *bins = (pair *)spectrum;
    tf_fourier(signal, plan, spectrum, work, half);
    bins[half] = (pair){bins[0][0] - bins[0][1], 0};
    bins[0] = (pair){bins[0][0] + bins[0][1], 0};
    for (int64_t k = 1; 2 * k <= half; k++) {
        pair mirrored = conjugate(bins[half - k]), even = (bins[k] + mirrored) * 0.5;
        pair odd = times(times_minus_i(bins[k] - mirrored) * 0.5, ((const pair *)roots)[k]);
        bins[half - k] = conjugate(even - odd);
        bins[k] = even + odd;
    }
}
