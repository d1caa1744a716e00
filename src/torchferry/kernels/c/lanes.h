/* Vectors as wide as the instruction set of the including file. */
#ifndef TF_LANES_H
#define TF_LANES_H

#include "maths.h"

typedef float floats __attribute__((vector_size(TF_LANES * 4), aligned(4)));
typedef int32_t ints __attribute__((vector_size(TF_LANES * 4)));

#define CHOOSE(test, a, b) ((floats)(((test) & (ints)(a)) | (~(test) & (ints)(b))))
#define ONE_STEP_AT_A_TIME _Pragma("GCC unroll 1")

#endif
