/* Multiplies with KERNELS in memory of exactly the right size. For each five arguments (threads,
 * bits, rows, depth, columns) it prints how many elements agree with the layout as it is
 * documented. */
#include "blockwise.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void tf_parallel(tf_pool *pool, tf_task task, const void *job, int64_t count) {
    (void)pool;
    while (count--) task(job, count, 0);
}

static float *noise(int count) {
    float *numbers = malloc(count * sizeof(float));
    for (int at = 0; at < count; at++) numbers[at] = (float)(rand() % 2001 - 1000) / 1000;
    return numbers;
}

static double weight(const uint8_t *weights, int blocks, int bits, int column, int at) {
    const uint8_t *block = weights + (column / 16 * blocks + at / 32) * (bits == 8 ? 528 : 288);
    const int word = at % 32 / 4, lane = column % 16;
    const uint8_t stored = block[(word % bits * 16 + lane) * 4 + at % 4], *tail = block + 64 * bits;
    if (bits == 8) return (int8_t)stored * tail[lane];
    return ((stored >> word / 4 * 4 & 15) - tail[16 + lane] / 16.0) * tail[lane];
}

static int check(const tf_launch *launch, int bits, int rows, int depth, int columns) {
    const int blocks = (depth + 31) / 32, panels = (columns + 15) / 16;
    const int bytes = panels * blocks * (bits == 8 ? 528 : 288);
    uint8_t *weights = malloc(bytes);
    for (int at = 0; at < bytes; at++) weights[at] = (uint8_t)(rand() % 255 - 127);
    float *input = noise(rows * depth), *scales = noise(panels * 16), *bias = noise(columns);
    float *residual = noise(rows * columns), *out = noise(rows * columns);
    /* Then every block's scale is 1 / 127, and no rounding happens. */
    for (int at = 0; at < rows * depth; at++)
        input[at] = at % depth % 32 > 1 ? roundf(input[at] * 63) / 127 : (float)!(at % depth % 2);
    tf_levels *levels = malloc(rows * blocks * sizeof(tf_levels));
    const tf_rows source = {.input = input,
                            .out = (float *)levels,
                            .rows = rows,
                            .columns = depth,
                            .row_stride = depth};
    const tf_matmul product = {.input = source.out,
                               .weights = (const float *)weights,
                               .bias = bias,
                               .residual = residual,
                               .out = out,
                               .rows = rows,
                               .columns = columns,
                               .depth = depth,
                               .low = -INFINITY,
                               .high = INFINITY};
    tf_run_quantize_blocks(launch, &source, bits);
    tf_run_blockwise_matmul(launch, &product, scales, bits);
    int right = 0;
    for (int at = 0; at < rows * columns; at++) {
        const int row = at / columns, column = at % columns;
        double sum = bias[column] + residual[at], size = 1;
        for (int deep = 0; deep < depth; deep++) {
            const double term = input[row * depth + deep] * scales[column] *
                                weight(weights, blocks, bits, column, deep);
            sum += term;
            size += fabs(term);
        }
        right += fabs(out[at] - sum) < 1e-6 * size;
    }
    void *const all[] = {weights, input, scales, bias, residual, out, levels};
    for (size_t at = 0; at < sizeof all / sizeof *all; at++) free(all[at]);
    return right;
}

extern const tf_blockwise_kernels KERNELS;

int main(int count, char **arguments) {
    for (int at = 1; at + 4 < count; at += 5) {
        const tf_launch launch = {.quantized = &KERNELS, .threads = atoi(arguments[at])};
        printf("%d\n", check(&launch, atoi(arguments[at + 1]), atoi(arguments[at + 2]),
                             atoi(arguments[at + 3]), atoi(arguments[at + 4])));
    }
    return 0;
}
