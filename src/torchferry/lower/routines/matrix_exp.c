#include "matrix_exp.h"

#include "libm.h"
#include "vectors.h"

enum { TERMS = 18 }; /* for a norm up to 1, the rest of the series is below 1 / 19! = 8e-18 */

static void multiply(double *product, const double *left, const double *right, int64_t size) {
    fill_vector(product, 0, size * size);
    for (int64_t row = 0; row < size; row++)
        for (int64_t i = 0; i < size; i++)
            add_multiple(product + row * size, left[row * size + i], right + i * size, size);
}

static double largest_row_sum(const double *matrix, int64_t size) {
    double largest = 0;
    for (int64_t row = 0; row < size; row++) {
        double sum = 0;
        for (int64_t i = 0; i < size; i++) sum += __builtin_fabs(matrix[row * size + i]);
        if (sum > largest || sum != sum) largest = sum;
    }
    return largest;
}

/* Halves the matrix until Taylor's series is quick, and squares the sum as many times. */
void tf_matrix_exp(const double *matrix, double *result, double *work, int64_t size) {
    int64_t count = size * size;
    double *small = work, *product = work + count, norm = largest_row_sum(matrix, size), scale = 1;
    if (size == 1 || !__builtin_isfinite(norm)) {
        fill_vector(result, size == 1 ? exp(*matrix) : __builtin_nan(""), count);
        return;
    }
    int halvings = 0;
    for (; norm * scale > 1; halvings++) scale /= 2;
    for (int64_t i = 0; i < count; i++) small[i] = matrix[i] * scale;
    fill_vector(result, 0, count);
    for (int64_t i = 0; i < size; i++) result[i * size + i] = 1;
    for (int term = TERMS; term > 0; term--) {
        multiply(product, small, result, size);
        for (int64_t i = 0; i < count; i++) result[i] = product[i] / term;
        for (int64_t i = 0; i < size; i++) result[i * size + i] += 1;
    }
    for (; halvings > 0; halvings--) {
        multiply(product, result, result, size);
        copy_vector(result, product, count);
    }
}
