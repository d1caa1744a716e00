#include "pyro_guides.h"

#define HALF_LOG_TWO_PI 0.9189385332046728

int64_t tf_guide_param_count(const tf_guide *guide) {
    int64_t size = guide->size;
    if (guide->kind == TF_GUIDE_DELTA) return size;
    return 2 * size + (guide->kind == TF_GUIDE_MULTIVARIATE ? size * (size - 1) / 2 : 0);
}

int64_t tf_guide_scale_rows(const tf_guide *guide) {
    return guide->kind == TF_GUIDE_MULTIVARIATE ? guide->size : guide->kind == TF_GUIDE_NORMAL;
}

static int64_t scale_count(const tf_guide *guide) {
    return guide->kind == TF_GUIDE_DELTA ? 0 : guide->size;
}

static int64_t row_length(const tf_guide *guide, int64_t row) {
    return guide->kind == TF_GUIDE_MULTIVARIATE ? row : 0;
}

void tf_guide_set_scales(tf_guide *guide, double scale) {
    double raw = scale + log(-expm1(-scale));
    for (int64_t at = 0; at < scale_count(guide); at++) guide->params[guide->size + at] = raw;
}

void tf_guide_refresh(tf_guide *guide) {
    guide->log_scales = 0;
    for (int64_t at = 0; at < scale_count(guide); at++) {
        double raw = guide->params[guide->size + at], small = exp(-__builtin_fabs(raw));
        guide->scales[at] = (raw > 0 ? raw : 0) + log1p(small);
        guide->slopes[at] = (raw > 0 ? 1 : small) / (1 + small);
        guide->log_scales += log(guide->scales[at]);
    }
}

double tf_guide_draw(tf_guide *guide, tf_rng *rng, double *z) {
    int64_t size = guide->size, count = scale_count(guide);
    const double *below = guide->params + size + count, *noise = guide->noise;
    double log_density = -guide->log_scales;
    if (rng) tf_rng_normals(rng, guide->noise, (size_t)count);
    for (int64_t at = 0; !rng && at < count; at++) guide->noise[at] = -noise[at];
    for (int64_t at = 0; at < size; at++) z[at] = guide->params[at];
    for (int64_t row = 0; row < count; row++) {
        double mixed = noise[row];
        for (int64_t at = 0; at < row_length(guide, row); at++) mixed += *below++ * noise[at];
        guide->mixed[row] = mixed;
        z[row] += guide->scales[row] * mixed;
        log_density -= noise[row] * noise[row] / 2 + HALF_LOG_TWO_PI;
    }
    return log_density;
}

void tf_guide_add_gradient(const tf_guide *guide, const double *z_gradient, double *gradient) {
    int64_t size = guide->size, count = scale_count(guide);
    double *below = gradient + size + count;
    for (int64_t at = 0; at < size; at++) gradient[at] -= z_gradient[at];
    for (int64_t row = 0; row < count; row++) {
        double scale = guide->scales[row];
        gradient[size + row] -=
            (z_gradient[row] * guide->mixed[row] + 1 / scale) * guide->slopes[row];
        for (int64_t at = 0; at < row_length(guide, row); at++)
            *below++ -= z_gradient[row] * scale * guide->noise[at];
    }
}

void tf_guide_write_scale(const tf_guide *guide, double *scale) {
    int64_t size = guide->size, count = scale_count(guide);
    const double *below = guide->params + size + count;
    for (int64_t row = 0; row < count; row++) {
        if (guide->kind == TF_GUIDE_NORMAL)
            *scale++ = guide->scales[row];
        else
            for (int64_t at = 0; at < size; at++)
                *scale++ = at > row ? 0 : guide->scales[row] * (at < row ? *below++ : 1);
    }
}
