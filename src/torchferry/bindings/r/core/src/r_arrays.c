#include "r_arrays.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Up to here, a double holds every whole number. */
#define EXACT_LIMIT (INT64_C(1) << 53)
enum { FLOAT16_FRACTION_BITS = 10, BFLOAT16_FRACTION_BITS = 7, HALF_SIGN = 0x8000 };

static const struct {
    int bytes;
    int64_t least, most; /* zero for floats */
} dtypes[] = {
    [TF_FLOAT32] = {4, 0, 0},
    [TF_FLOAT64] = {8, 0, 0},
    [TF_INT8] = {1, INT8_MIN, INT8_MAX},
    [TF_INT16] = {2, INT16_MIN, INT16_MAX},
    [TF_INT32] = {4, INT32_MIN, INT32_MAX},
    [TF_INT64] = {8, INT64_MIN, INT64_MAX},
    [TF_UINT8] = {1, 0, UINT8_MAX},
    [TF_BOOL] = {1, 0, 1},
    [TF_FLOAT16] = {2, 0, 0},
    [TF_BFLOAT16] = {2, 0, 0},
};

int element_bytes(int32_t dtype) {
    return dtypes[dtype].bytes;
}

/* A 16-bit float with `fraction` bits after the point. Returns 0 if the value is too large. */
static int store_half(uint16_t *to, double value, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
    int bits = isnan(value) ? HALF_SIGN - 1 : infinity;
    if (isfinite(value)) {
        int power = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
        /* The leading one, and any carry from rounding, add to the exponent. */
        int digits = (int)nearbyint(ldexp(fabs(value), fraction - power));
        bits = ((power + bias - 1) << fraction) + digits;
        if (bits >= infinity) return 0;
    }
    *to = (uint16_t)(bits | (signbit(value) ? HALF_SIGN : 0));
    return 1;
}

static double half_value(uint16_t bits, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, one = 1 << fraction;
    int exponent = (bits & ~HALF_SIGN) >> fraction, digits = bits & (one - 1);
    double size = exponent == 2 * bias + 1 ? (digits ? R_NaN : R_PosInf)
                  : exponent               ? ldexp(one + digits, exponent - bias - fraction)
                                           : ldexp(digits, 1 - bias - fraction);
    return bits & HALF_SIGN ? -size : size;
}

/* Each `store_` returns 0 for a value that is missing or does not fit. */
static inline int store_float(void *to, int32_t dtype, double value) {
    switch (dtype) {
    case TF_FLOAT32:
        *(float *)to = (float)value;
        return fabsf(*(float *)to) <= FLT_MAX || !isfinite(value);
    case TF_FLOAT16:
        return store_half(to, value, FLOAT16_FRACTION_BITS);
    case TF_BFLOAT16:
        return store_half(to, value, BFLOAT16_FRACTION_BITS);
    default:
        *(double *)to = value;
        return 1;
    }
}

static inline int store_whole(void *to, int32_t dtype, int64_t value) {
    if (!dtypes[dtype].most) return store_float(to, dtype, (double)value);
    if (value < dtypes[dtype].least || value > dtypes[dtype].most) return 0;
    memcpy(to, &value, dtypes[dtype].bytes); /* the library is little-endian */
    return 1;
}

static inline int store_double(void *to, int32_t dtype, double value) {
    if (isnan(value) && R_IsNA(value)) return 0;
    if (!dtypes[dtype].most) return store_float(to, dtype, value);
    if (!(fabs(value) <= (double)EXACT_LIMIT) || value != (double)(int64_t)value) return 0;
    return store_whole(to, dtype, (int64_t)value);
}

static int store_integer(void *to, int32_t dtype, int value) {
    return value != NA_INTEGER && store_whole(to, dtype, value);
}

/* The package bit64 keeps an integer in the bytes of a double, and the least one means NA. */
static int store_integer64(void *to, int32_t dtype, const double *bytes) {
    int64_t value;
    memcpy(&value, bytes, sizeof value);
    return value != INT64_MIN && store_whole(to, dtype, value);
}

static int store_digits(void *to, int32_t dtype, SEXP text) {
    char *end;
    errno = 0;
    int64_t value = strtoll(CHAR(text), &end, 10);
    return !errno && end != CHAR(text) && !*end && store_whole(to, dtype, value);
}

/* Returns how many were stored before the first that could not be. */
static R_xlen_t store_all(Rbyte *to, int32_t dtype, SEXP values) {
    R_xlen_t at = 0, count = XLENGTH(values);
    int bytes = dtypes[dtype].bytes;
    if (TYPEOF(values) == REALSXP && Rf_inherits(values, "integer64")) {
        const double *from = REAL_RO(values);
        while (at < count && store_integer64(to + at * bytes, dtype, from + at)) at++;
    } else if (TYPEOF(values) == REALSXP) {
        const double *from = REAL_RO(values);
        while (at < count && store_double(to + at * bytes, dtype, from[at])) at++;
    } else if (TYPEOF(values) == RAWSXP) {
        const Rbyte *from = RAW_RO(values);
        while (at < count && store_whole(to + at * bytes, dtype, from[at])) at++;
    } else if (TYPEOF(values) == STRSXP) {
        while (at < count && store_digits(to + at * bytes, dtype, STRING_ELT(values, at))) at++;
    } else {
        const int *from = TYPEOF(values) == LGLSXP ? LOGICAL_RO(values) : INTEGER_RO(values);
        while (at < count && store_integer(to + at * bytes, dtype, from[at])) at++;
    }
    return at;
}

SEXP pack_values(SEXP values, SEXP dtype) {
    int32_t code = Rf_asInteger(dtype);
    SEXP packed = PROTECT(Rf_allocVector(RAWSXP, XLENGTH(values) * dtypes[code].bytes));
    R_xlen_t stored = store_all(RAW(packed), code, values);
    UNPROTECT(1);
    return stored == XLENGTH(values) ? packed : Rf_ScalarReal((double)stored + 1);
}

static inline double element(const tf_output *output, R_xlen_t at) {
    const void *data = output->data;
    switch (output->dtype) {
    case TF_FLOAT32:
        return ((const float *)data)[at];
    case TF_FLOAT64:
        return ((const double *)data)[at];
    case TF_INT8:
        return ((const int8_t *)data)[at];
    case TF_INT16:
        return ((const int16_t *)data)[at];
    case TF_INT32:
        return ((const int32_t *)data)[at];
    case TF_INT64:
        return (double)((const int64_t *)data)[at];
    case TF_FLOAT16:
        return half_value(((const uint16_t *)data)[at], FLOAT16_FRACTION_BITS);
    case TF_BFLOAT16:
        return half_value(((const uint16_t *)data)[at], BFLOAT16_FRACTION_BITS);
    default:
        return ((const uint8_t *)data)[at];
    }
}

/* NILSXP if no type that the caller wants holds every element. */
static SEXPTYPE r_type(const tf_output *output, R_xlen_t count, int int64_as_text) {
    if (output->dtype == TF_BOOL) return LGLSXP;
    if (output->dtype == TF_INT64) {
        const int64_t *values = output->data;
        for (R_xlen_t at = 0; at < count && !int64_as_text; at++)
            if (values[at] < -EXACT_LIMIT || values[at] > EXACT_LIMIT) return NILSXP;
        return int64_as_text ? STRSXP : REALSXP;
    }
    for (R_xlen_t at = 0; at < count && output->dtype == TF_INT32; at++)
        if (((const int32_t *)output->data)[at] == NA_INTEGER) return REALSXP;
    return dtypes[output->dtype].most ? INTSXP : REALSXP;
}

static SEXP digits_of(int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    return Rf_mkChar(text);
}

static void fill_by_columns(SEXP array, const tf_output *output) {
    int64_t index[TF_MAX_RANK] = {0}, strides[TF_MAX_RANK], stride = 1, from = 0;
    for (int axis = output->rank; axis--; stride *= output->shape[axis]) strides[axis] = stride;
    SEXPTYPE type = TYPEOF(array);
    double *doubles = type == REALSXP ? REAL(array) : NULL;
    int *integers = type == INTSXP ? INTEGER(array) : type == LGLSXP ? LOGICAL(array) : NULL;
    for (R_xlen_t to = 0, count = XLENGTH(array); to < count; to++) {
        if (doubles)
            doubles[to] = element(output, from);
        else if (integers)
            integers[to] = (int)element(output, from);
        else
            SET_STRING_ELT(array, to, digits_of(((const int64_t *)output->data)[from]));
        for (int axis = 0; axis < output->rank; axis++) {
            from += strides[axis];
            if (++index[axis] < output->shape[axis]) break;
            from -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
}

SEXP array_of(const tf_output *output, int int64_as_text) {
    R_xlen_t count = 1;
    for (int axis = 0; axis < output->rank; axis++) count *= output->shape[axis];
    SEXPTYPE type = r_type(output, count, int64_as_text);
    if (type == NILSXP) return R_NilValue;
    SEXP array = PROTECT(Rf_allocVector(type, count));
    fill_by_columns(array, output);
    if (output->rank > 1) {
        SEXP dim = PROTECT(Rf_allocVector(REALSXP, output->rank));
        for (int axis = 0; axis < output->rank; axis++) REAL(dim)[axis] = output->shape[axis];
        Rf_setAttrib(array, R_DimSymbol, dim);
        UNPROTECT(1);
    }
    UNPROTECT(1);
    return array;
}
