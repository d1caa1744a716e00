/* Between R's column-major vectors and the elements of the library's tensors. */
#ifndef TF_R_ARRAYS_H
#define TF_R_ARRAYS_H

#define R_NO_REMAP
#include <Rinternals.h>

#include "torchferry.h"

int element_bytes(int32_t dtype);

/* The elements of `values` as `dtype`, in the same order, in a raw vector. If one is NA or does
 * not fit, the result is its position instead. */
SEXP pack_values(SEXP values, SEXP dtype);

/* NULL, if an int64 is not wanted as text and no double holds it. */
SEXP array_of(const tf_output *output, int int64_as_text);

#endif
