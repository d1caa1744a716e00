/* Matmuls in 8 bits. The input is quantized into records, one for each row or pixel, and those go
 * through the same driver as floats do, as words of four bytes. */
#ifndef TF_INT8_H
#define TF_INT8_H

#include "kernels.h"

/* Before the levels, in a record and in each column of a panel; packing.py has the layout. */
#define TF_HEADER_WORDS 2

/* The bits of the largest and of the most negative number. Zero is always within. */
typedef struct tf_range {
    int32_t highest;
    uint32_t lowest;
} tf_range;

#define TF_ONLY_ZERO ((tf_range){0, 0x80000000u})

/* An element is scale * (level - zero). The levels follow, padded to a multiple of eight. */
typedef union tf_record {
    struct {
        float scale;
        int32_t zero;
    };
    tf_range range; /* until the levels are written */
} tf_record;

typedef struct tf_int8_kernels {
    tf_tiles tiles;
    tf_range (*widen_range)(tf_range range, const float *row, int64_t count);
    /* A null row is one of zeros. */
    void (*quantize)(tf_record *record, tf_range range, const float *row, int64_t count);
} tf_int8_kernels;

/* `records` has room for one per group and input row, or per input pixel and one more per image;
 * with a single tap, it is the output's pixels that count. */
void tf_run_int8_matmul(const tf_launch *launch, const tf_matmul *matmul, float *records);

#endif
