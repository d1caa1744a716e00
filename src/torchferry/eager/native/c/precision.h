/* A family that includes this is compiled twice, with `real` as float and as double. Its entries
 * are then NAME_float32 and NAME_float64. */
#ifndef TF_PRECISION_H
#define TF_PRECISION_H

typedef TF_REAL real;
#define TF_IS_FLOAT (sizeof(real) == sizeof(float))

#ifdef TF_LANES
#define REAL_LANES (TF_LANES * (int)sizeof(float) / (int)sizeof(real))
typedef real reals __attribute__((vector_size(TF_LANES * sizeof(float)), aligned(sizeof(real))));

TF_INLINE real real_fma(real a, real b, real c) {
    return TF_IS_FLOAT ? TF_FMA((float)a, (float)b, (float)c) : (real)TF_WIDE_FMA(a, b, c);
}
TF_INLINE real real_exp(real x) {
    return TF_IS_FLOAT ? tf_expf((float)x) : (real)tf_exp(x);
}
TF_INLINE real real_log(real x) {
    return TF_IS_FLOAT ? tf_logf((float)x) : (real)tf_log(x);
}
#endif

#endif
