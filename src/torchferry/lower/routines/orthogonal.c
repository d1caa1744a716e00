#include "orthogonal.h"

#include "vectors.h"

enum { MOST_SWEEPS = 60 }; /* convergence is quadratic, and takes about ten */

/* Turns a vector into its image on the first axis, followed by the reflection that takes it there.
 * Returns the weight. The image has the sign opposite to the first element's, as in LAPACK. */
static double make_reflection(double *vector, int64_t length) {
    if (largest_magnitude(vector + 1, length - 1) == 0) return 0;
    double head = vector[0], image = -__builtin_copysign(euclidean_length(vector, length), head);
    divide_vector(vector + 1, head - image, length - 1);
    vector[0] = image;
    return (image - head) / image;
}

static void reflect(double *vector, const double *reflection, double weight, int64_t length) {
    if (weight == 0) return;
    double amount = weight * (vector[0] + dot_product(reflection + 1, vector + 1, length - 1));
    vector[0] -= amount;
    add_multiple(vector + 1, -amount, reflection + 1, length - 1);
}

void tf_householder(const double *columns, double *packed, double *weights, int64_t count,
                    int64_t length) {
    copy_vector(packed, columns, count * length);
    for (int64_t step = 0; step < count && step < length; step++) {
        double *reflection = packed + step * length + step;
        weights[step] = make_reflection(reflection, length - step);
        for (int64_t later = step + 1; later < count; later++)
            reflect(packed + later * length + step, reflection, weights[step], length - step);
    }
}

void tf_apply_reflections(const double *packed, const double *weights, const double *columns,
                          double *result, int64_t reflections, int64_t count, int64_t length,
                          int transposes) {
    copy_vector(result, columns, count * length);
    for (int64_t column = 0; column < count; column++)
        for (int64_t done = 0; done < reflections; done++) {
            int64_t step = transposes ? done : reflections - 1 - done;
            reflect(result + column * length + step, packed + step * length + step, weights[step],
                    length - step);
        }
}

/* Copies a matrix at a scale near 1, and returns the scale. That is NaN unless all is finite. */
static double copy_scaled(double *to, const double *from, int64_t count) {
    double largest = largest_magnitude(from, count), unit = unit_near(largest);
    copy_vector(to, from, count);
    divide_vector(to, unit, count);
    return __builtin_isfinite(largest) ? unit : __builtin_nan("");
}

/* Reflects a symmetric matrix from both sides until it is tridiagonal. couplings[i] is the square
 * of the element that joins diagonal[i] to the one before. */
static void tridiagonalize(double *matrix, double *diagonal, double *couplings, double *image,
                           int64_t size) {
    for (int64_t step = 0; step < size; step++) {
        int64_t rest = size - step - 1;
        double *vector = matrix + step * size + step + 1;
        diagonal[step] = vector[-1];
        if (!rest) break;
        double weight = make_reflection(vector, rest), *block = vector + size;
        couplings[step + 1] = vector[0] * vector[0];
        vector[0] = 1;
        for (int64_t row = 0; row < rest; row++)
            image[row] = weight * dot_product(block + row * size, vector, rest);
        add_multiple(image, -0.5 * weight * dot_product(image, vector, rest), vector, rest);
        for (int64_t row = 0; row < rest; row++)
            for (int64_t column = 0; column < rest; column++)
                block[row * size + column] -=
                    vector[row] * image[column] + image[row] * vector[column];
    }
}

/* By Sylvester's law of inertia, the pivots of (matrix - limit) that are not positive. */
static int64_t eigenvalues_up_to(double limit, const double *diagonal, const double *couplings,
                                 int64_t size) {
    int64_t count = 0;
    double pivot = 1;
    for (int64_t i = 0; i < size; i++) {
        pivot = diagonal[i] - limit - (i ? couplings[i] / pivot : 0);
        if (pivot == 0) pivot = -0x1p-1022;
        count += pivot < 0;
    }
    return count;
}

/* Doubles are numbered in order by their bits. Bisecting those ends on the nearest one. */
static double numbered_double(int64_t number) {
    int64_t bits = number < 0 ? -number : number;
    double magnitude;
    __builtin_memcpy(&magnitude, &bits, sizeof bits);
    return number < 0 ? -magnitude : magnitude;
}

void tf_symmetric_eigenvalues(const double *matrix, double *values, double *work, int64_t size) {
    const int64_t beyond_all = (int64_t)(1023 + 64) << 52; /* the number of 2^64 */
    double *diagonal = work + size * size, *couplings = diagonal + size;
    double unit = copy_scaled(work, matrix, size * size);
    tridiagonalize(work, diagonal, couplings, couplings + size, size);
    for (int64_t rank = 0; rank < size; rank++) {
        int64_t below = -beyond_all, above = beyond_all;
        while (below + 1 < above) {
            int64_t middle = below + (int64_t)(((uint64_t)above - (uint64_t)below) / 2);
            if (eigenvalues_up_to(numbered_double(middle), diagonal, couplings, size) > rank)
                above = middle;
            else
                below = middle;
        }
        values[rank] = numbered_double(above) * unit;
    }
}

static void rotate(double *first, double *second, double cosine, double sine, int64_t length) {
    for (int64_t i = 0; i < length; i++) {
        double x = first[i], y = second[i];
        first[i] = cosine * x - sine * y;
        second[i] = sine * x + cosine * y;
    }
}

/* The tangent of the smaller turn that makes two vectors orthogonal; 0 if they already are. */
static double turn_between(const double *first, const double *second, int64_t length) {
    double overlap = dot_product(first, second, length);
    double own = dot_product(first, first, length), other = dot_product(second, second, length);
    double noise = 0x1p-52 * __builtin_sqrt((double)length * own) * __builtin_sqrt(other);
    if (!(__builtin_fabs(overlap) > noise) || own < 0x1p-1000 || other < 0x1p-1000) return 0;
    double gap = (other - own) / 2, sides[2] = {gap, overlap};
    return overlap / (gap + __builtin_copysign(euclidean_length(sides, 2), gap));
}

/* One-sided Jacobi: once all rows are orthogonal, their lengths are the singular values. */
void tf_singular_values(const double *matrix, double *values, double *left, double *right,
                        int64_t count, int64_t length, int64_t left_length) {
    double unit = copy_scaled(right, matrix, count * length);
    fill_vector(left, 0, count * left_length);
    for (int64_t i = 0; i < left_length; i++) left[i * left_length + i] = 1;
    for (int sweep = 0, has_turned = 1; has_turned && sweep < MOST_SWEEPS; sweep++) {
        has_turned = 0;
        for (int64_t i = 0; i < count; i++)
            for (int64_t j = i + 1; j < count; j++) {
                double tangent = turn_between(right + i * length, right + j * length, length);
                if (tangent == 0) continue;
                double cosine = 1 / __builtin_sqrt(1 + tangent * tangent), sine = tangent * cosine;
                rotate(right + i * length, right + j * length, cosine, sine, length);
                rotate(left + i * left_length, left + j * left_length, cosine, sine, left_length);
                has_turned = 1;
            }
    }
    for (int64_t i = 0; i < count; i++) {
        double value = euclidean_length(right + i * length, length);
        if (value > 0) divide_vector(right + i * length, value, length);
        values[i] = value * unit;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t best = i;
        for (int64_t j = i + 1; j < count; j++)
            if (values[j] > values[best]) best = j;
        swap_vectors(values + i, values + best, 1);
        swap_vectors(right + i * length, right + best * length, length);
        swap_vectors(left + i * left_length, left + best * left_length, left_length);
    }
}
