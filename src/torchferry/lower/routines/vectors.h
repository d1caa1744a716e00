/* Loops over vectors of doubles that the matrix routines share. */
#ifndef TF_VECTORS_H
#define TF_VECTORS_H

#include <stdint.h>

#define TF_VECTOR_LOOP static inline __attribute__((unused))

TF_VECTOR_LOOP void copy_vector(double *to, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = from[i];
}

TF_VECTOR_LOOP void fill_vector(double *to, double number, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = number;
}

TF_VECTOR_LOOP void swap_vectors(double *left, double *right, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double kept = left[i];
        left[i] = right[i];
        right[i] = kept;
    }
}

TF_VECTOR_LOOP void divide_vector(double *vector, double divisor, int64_t count) {
    for (int64_t i = 0; i < count; i++) vector[i] /= divisor;
}

TF_VECTOR_LOOP void add_multiple(double *to, double factor, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] += factor * from[i];
}

/* Four sums, so that it is vectorised without any licence to reorder. */
TF_VECTOR_LOOP double dot_product(const double *left, const double *right, int64_t count) {
    double sums[4] = {0, 0, 0, 0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int lane = 0; lane < 4; lane++) sums[lane] += left[i + lane] * right[i + lane];
    for (; i < count; i++) sums[0] += left[i] * right[i];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* NaN if any element is. */
TF_VECTOR_LOOP double largest_magnitude(const double *vector, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double size = __builtin_fabs(vector[i]);
        if (size > largest || size != size) largest = size;
    }
    return largest;
}

/* A power of two near a magnitude. Dividing by it is exact, and keeps squares in range. */
TF_VECTOR_LOOP double unit_near(double magnitude) {
    uint64_t bits;
    __builtin_memcpy(&bits, &magnitude, sizeof bits);
    bits &= 0x7FF0000000000000;
    __builtin_memcpy(&magnitude, &bits, sizeof bits);
    return bits ? magnitude : 0x1p-1022;
}

TF_VECTOR_LOOP double euclidean_length(const double *vector, int64_t count) {
    double largest = largest_magnitude(vector, count), unit = unit_near(largest), sum = 0;
    if (!__builtin_isfinite(largest)) return largest;
    for (int64_t i = 0; i < count; i++) sum += (vector[i] / unit) * (vector[i] / unit);
    return __builtin_sqrt(sum) * unit;
}

#endif
