/* Normalization of [outer][channels][inner], with a weight and a bias for each channel.
 *
 * Batch norm has a mean for each channel. Group norm has one for each group of channels at each
 * outer position; layer norm is the case of one group and no inner axis. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

/* With no inner axis, this many neighbouring channels go together. */
#define COLUMNS 64

typedef struct job {
    const real *in, *weight, *bias, *grad; /* all but the first may be null */
    real *out;                             /* or the input's gradient; then it may be null */
    real *mean, *rstd;                     /* group norm without a mean is RMS norm */
    real *running_mean, *running_var, *weight_grad, *bias_grad;
    int64_t outer, channels, inner, groups, is_training;
    double momentum, epsilon;
} job;

TF_INLINE real weight_of(const job *all, int64_t channel) {
    return all->weight ? all->weight[channel] : 1;
}
TF_INLINE real bias_of(const job *all, int64_t channel) {
    return all->bias ? all->bias[channel] : 0;
}

typedef struct moments {
    double mean, variance;
} moments;

/* From sums of the distances to a rough mean, and of their squares. */
TF_INLINE moments refined(real rough, double distances, double squares, int64_t count) {
    const double error = distances / (double)count;
    const double variance = squares / (double)count - error * error;
    /* An infinite mean has no error to correct. */
    return (moments){error == error ? rough + error : rough, variance < 0 ? 0 : variance};
}

TF_INLINE moments moments_of(const real *in, int64_t rows, int64_t stride, int64_t length) {
    double total = 0, distances = 0, squares = 0;
    for (int64_t row = 0; row < rows; row++) ADD_UP(length, total, in[row * stride + at]);
    const real rough = (real)(total / (double)(rows * length));
    for (int64_t row = 0; row < rows; row++) {
        const real *x = in + row * stride;
        ADD_UP_TWO(length, distances, x[at] - rough, squares, (x[at] - rough) * (x[at] - rough))
    }
    return refined(rough, distances, squares, rows * length);
}

TF_INLINE real rstd_of(const job *all, double variance) {
    return (real)(1 / __builtin_sqrt(variance + all->epsilon));
}

TF_INLINE void normalize(const job *all, int64_t start, real mean, real scale, real bias) {
    const real *in = all->in + start;
    real *out = all->out + start;
    const int64_t count = all->inner;
    INDEPENDENT
    for (int64_t at = 0; at < count; at++) out[at] = real_fma(in[at] - mean, scale, bias);
}

/* With running statistics the slope is zero, and then even an infinite input has no part. */
TF_INLINE real through_statistics(real distance, real slope, real offset) {
    return real_fma(slope == 0 ? 0 : distance, slope, offset);
}

/* The input's gradient is grad * scale + (in - mean) * slope + offset. */
TF_INLINE void propagate(const job *all, int64_t start, real scale, real mean, real slope,
                         real offset) {
    const real *in = all->in + start, *grad = all->grad + start;
    real *out = all->out + start;
    const int64_t count = all->inner;
    INDEPENDENT
    for (int64_t at = 0; at < count; at++)
        out[at] = real_fma(grad[at], scale, through_statistics(in[at] - mean, slope, offset));
}

/* Adds up the gradient, and its product with the distance from the mean, along the inner axis. */
TF_INLINE void correlate(const job *all, int64_t start, real mean, double *sum, double *dot) {
    const real *in = all->in + start, *grad = all->grad + start;
    ADD_UP_TWO(all->inner, *sum, grad[at], *dot, grad[at] * (in[at] - mean))
}

TF_INLINE void keep_gradients(const job *all, int64_t channel, double weight, double bias) {
    if (all->weight_grad) all->weight_grad[channel] = (real)weight;
    if (all->bias_grad) all->bias_grad[channel] = (real)bias;
}

/* Batch norm */

TF_INLINE moments running_moments(const job *all, int64_t channel) {
    return (moments){all->running_mean[channel], all->running_var[channel]};
}

TF_INLINE void keep_moments(const job *all, int64_t channel, moments found) {
    const double count = (double)(all->outer * all->inner), rest = 1 - all->momentum;
    all->mean[channel] = (real)found.mean;
    all->rstd[channel] = rstd_of(all, found.variance);
    if (!all->is_training) return;
    real *mean = all->running_mean, *variance = all->running_var;
    const double unbiased = found.variance * count / (count - 1);
    if (mean) mean[channel] = (real)(all->momentum * found.mean + rest * mean[channel]);
    if (variance) variance[channel] = (real)(all->momentum * unbiased + rest * variance[channel]);
}

static void batch_planes(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job *all = argument;
    const int64_t inner = all->inner, stride = all->channels * inner;
    for (int64_t channel = first; channel < end; channel++) {
        keep_moments(all, channel,
                     all->is_training
                         ? moments_of(all->in + channel * inner, all->outer, stride, inner)
                         : running_moments(all, channel));
        const real scale = all->rstd[channel] * weight_of(all, channel);
        for (int64_t row = 0; row < all->outer; row++)
            normalize(all, row * stride + channel * inner, all->mean[channel], scale,
                      bias_of(all, channel));
    }
}

/* `at` runs down `count` neighbouring columns, from `start`. */
#define FOR_COLUMNS                                                                                \
    for (int64_t row = 0; row < all.outer; row++)                                                  \
    INDEPENDENT for (int64_t one = 0, at = start + row * all.channels; one < count; one++, at++)

static void batch_columns(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t start = first * COLUMNS; start < end * COLUMNS; start += COLUMNS) {
        const int64_t count = least(COLUMNS, all.channels - start);
        double totals[COLUMNS] = {0}, distances[COLUMNS] = {0}, squares[COLUMNS] = {0};
        real means[COLUMNS], scales[COLUMNS], biases[COLUMNS];
        if (all.is_training) {
            FOR_COLUMNS totals[one] += all.in[at];
            for (int64_t one = 0; one < count; one++)
                means[one] = (real)(totals[one] / (double)all.outer);
            FOR_COLUMNS {
                const double distance = all.in[at] - means[one];
                distances[one] += distance, squares[one] += distance * distance;
            }
        }
        for (int64_t one = 0, channel = start; one < count; one++, channel++) {
            keep_moments(&all, channel,
                         all.is_training
                             ? refined(means[one], distances[one], squares[one], all.outer)
                             : running_moments(&all, channel));
            means[one] = all.mean[channel], biases[one] = bias_of(&all, channel);
            scales[one] = all.rstd[channel] * weight_of(&all, channel);
        }
        FOR_COLUMNS all.out[at] = real_fma(all.in[at] - means[one], scales[one], biases[one]);
    }
}

typedef struct terms {
    real scale, slope, offset;
} terms;

TF_INLINE terms batch_terms(const job *all, int64_t channel, double sum, double dot) {
    const double rstd = all->rstd[channel], scale = rstd * weight_of(all, channel);
    const double share = -scale / (double)(all->outer * all->inner);
    keep_gradients(all, channel, dot * rstd, sum);
    if (!all->is_training) return (terms){(real)scale, 0, 0};
    return (terms){(real)scale, (real)(share * dot * rstd * rstd), (real)(share * sum)};
}

static void batch_planes_backward(const void *argument, int64_t first, int64_t end,
                                  TF_UNUSED int thread) {
    const job *all = argument;
    const int64_t inner = all->inner, stride = all->channels * inner;
    for (int64_t channel = first; channel < end; channel++) {
        const real mean = all->mean[channel];
        double sum = 0, dot = 0;
        for (int64_t row = 0; row < all->outer; row++)
            correlate(all, row * stride + channel * inner, mean, &sum, &dot);
        const terms by = batch_terms(all, channel, sum, dot);
        for (int64_t row = 0; all->out && row < all->outer; row++)
            propagate(all, row * stride + channel * inner, by.scale, mean, by.slope, by.offset);
    }
}

static void batch_columns_backward(const void *argument, int64_t first, int64_t end,
                                   TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    for (int64_t start = first * COLUMNS; start < end * COLUMNS; start += COLUMNS) {
        const int64_t count = least(COLUMNS, all.channels - start);
        const real *means = all.mean + start;
        double sums[COLUMNS] = {0}, dots[COLUMNS] = {0};
        real scales[COLUMNS], slopes[COLUMNS], offsets[COLUMNS];
        FOR_COLUMNS {
            sums[one] += all.grad[at];
            dots[one] += all.grad[at] * (all.in[at] - means[one]);
        }
        for (int64_t one = 0; one < count; one++) {
            const terms by = batch_terms(&all, start + one, sums[one], dots[one]);
            scales[one] = by.scale, slopes[one] = by.slope, offsets[one] = by.offset;
        }
        if (!all.out) continue;
        FOR_COLUMNS all.out[at] =
            real_fma(all.grad[at], scales[one],
                     through_statistics(all.in[at] - means[one], slopes[one], offsets[one]));
    }
}

static void share_channels(tf_launch *launch, const job *all, tf_range planes, tf_range columns) {
    const int64_t cost = (all->is_training || all->grad ? 2 : 1) * all->outer * all->inner;
    if (all->inner == 1)
        tf_share(launch, columns, all, parts(all->channels, COLUMNS), cost * COLUMNS);
    else
        tf_share(launch, planes, all, all->channels, cost);
}

/* Writes `mean` and `rstd`, which outside training come from the running statistics. */
TF_ENTRY void batch_norm(tf_launch *launch, real *out, real *mean, real *rstd, const real *in,
                         const real *weight, const real *bias, real *running_mean,
                         real *running_var, int64_t outer, int64_t channels, int64_t inner,
                         int64_t is_training, double momentum, double epsilon) {
    job all = {.in = in, .weight = weight, .bias = bias, .out = out, .mean = mean, .rstd = rstd};
    all.running_mean = running_mean, all.running_var = running_var;
    all.outer = outer, all.channels = channels, all.inner = inner;
    all.is_training = is_training, all.momentum = momentum, all.epsilon = epsilon;
    share_channels(launch, &all, batch_planes, batch_columns);
}

TF_ENTRY void batch_norm_backward(tf_launch *launch, real *in_grad, real *weight_grad,
                                  real *bias_grad, const real *grad, const real *in,
                                  const real *weight, real *mean, real *rstd, int64_t outer,
                                  int64_t channels, int64_t inner, int64_t is_training) {
    job all = {.in = in, .weight = weight, .grad = grad, .mean = mean, .rstd = rstd};
    all.out = in_grad, all.weight_grad = weight_grad, all.bias_grad = bias_grad;
    all.outer = outer, all.channels = channels, all.inner = inner, all.is_training = is_training;
    share_channels(launch, &all, batch_planes_backward, batch_columns_backward);
}

/* Group norm. A row is one group at one outer position. */

static void group_rows(const void *argument, int64_t first, int64_t end, TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t members = all.channels / all.groups, length = members * all.inner;
    for (int64_t row = first; row < end; row++) {
        const int64_t start = row * length, channel = row % all.groups * members;
        const real *in = all.in + start;
        moments found = {0, 0};
        if (all.mean) {
            found = moments_of(in, 1, 0, length);
            all.mean[row] = (real)found.mean;
        } else {
            ADD_UP(length, found.variance, in[at] * in[at]);
            found.variance /= (double)length;
        }
        const real mean = (real)found.mean, rstd = all.rstd[row] = rstd_of(&all, found.variance);
        if (all.inner == 1) {
            INDEPENDENT
            for (int64_t at = 0; at < length; at++)
                all.out[start + at] = real_fma((in[at] - mean) * rstd, all.weight[channel + at],
                                               all.bias[channel + at]);
            continue;
        }
        for (int64_t one = 0; one < members; one++)
            normalize(&all, start + one * all.inner, mean, rstd * all.weight[channel + one],
                      all.bias[channel + one]);
    }
}

static void group_rows_backward(const void *argument, int64_t first, int64_t end,
                                TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t members = all.channels / all.groups, length = members * all.inner;
    for (int64_t row = first; row < end; row++) {
        const int64_t base = row * length;
        const real *in = all.in + base, *grad = all.grad + base;
        const real *weight = all.weight + row % all.groups * members;
        const real mean = all.mean ? all.mean[row] : 0, rstd = all.rstd[row];
        double sum = 0, dot = 0;
        if (all.inner == 1)
            ADD_UP_TWO(length, sum, grad[at] * weight[at], dot,
                       grad[at] * weight[at] * (in[at] - mean))
        for (int64_t one = 0; all.inner > 1 && one < members; one++) {
            double own_sum = 0, own_dot = 0;
            correlate(&all, base + one * all.inner, mean, &own_sum, &own_dot);
            sum += own_sum * weight[one], dot += own_dot * weight[one];
        }
        const double share = -rstd / (double)length;
        const real slope = (real)(share * dot * rstd * rstd);
        const real offset = all.mean ? (real)(share * sum) : 0;
        if (all.inner == 1) {
            INDEPENDENT
            for (int64_t at = 0; at < length; at++)
                all.out[base + at] =
                    real_fma(grad[at] * weight[at], rstd, real_fma(in[at] - mean, slope, offset));
        }
        for (int64_t one = 0; all.inner > 1 && one < members; one++)
            propagate(&all, base + one * all.inner, rstd * weight[one], mean, slope, offset);
    }
}

/* The gradients of the weights and biases, for up to COLUMNS channels of one group at a time. */
static void group_parameters_backward(const void *argument, int64_t first, int64_t end,
                                      TF_UNUSED int thread) {
    const job all = *(const job *)argument;
    const int64_t members = all.channels / all.groups, width = all.inner == 1 ? COLUMNS : 1;
    for (int64_t unit = first, units = parts(members, width); unit < end; unit++) {
        const int64_t group = unit / units, channel = group * members + unit % units * width;
        const int64_t count = least(width, (group + 1) * members - channel);
        double sums[COLUMNS] = {0}, dots[COLUMNS] = {0};
        for (int64_t place = 0, row = group; place < all.outer; place++, row += all.groups) {
            const int64_t start = (place * all.channels + channel) * all.inner;
            const real mean = all.mean ? all.mean[row] : 0, rstd = all.rstd[row];
            if (all.inner > 1) {
                double dot = 0;
                correlate(&all, start, mean, sums, &dot);
                dots[0] += dot * rstd;
                continue;
            }
            INDEPENDENT
            for (int64_t one = 0; one < count; one++) {
                sums[one] += all.grad[start + one];
                dots[one] += all.grad[start + one] * (all.in[start + one] - mean) * rstd;
            }
        }
        for (int64_t one = 0; one < count; one++)
            keep_gradients(&all, channel + one, dots[one], sums[one]);
    }
}

/* These two need the weight, and the first the bias. */
TF_ENTRY void group_norm(tf_launch *launch, real *out, real *mean, real *rstd, const real *in,
                         const real *weight, const real *bias, int64_t outer, int64_t channels,
                         int64_t inner, int64_t groups, double epsilon) {
    job all = {.in = in, .weight = weight, .bias = bias, .out = out, .mean = mean, .rstd = rstd};
    all.outer = outer, all.channels = channels, all.inner = inner;
    all.groups = groups, all.epsilon = epsilon;
    tf_share(launch, group_rows, &all, outer * groups, 2 * channels / groups * inner);
}

TF_ENTRY void group_norm_backward(tf_launch *launch, real *in_grad, real *weight_grad,
                                  real *bias_grad, const real *grad, const real *in,
                                  const real *weight, real *mean, real *rstd, int64_t outer,
                                  int64_t channels, int64_t inner, int64_t groups) {
    job all = {.in = in, .weight = weight, .grad = grad, .mean = mean, .rstd = rstd};
    all.out = in_grad, all.weight_grad = weight_grad, all.bias_grad = bias_grad;
    all.outer = outer, all.channels = channels, all.inner = inner, all.groups = groups;
    const int64_t members = channels / groups, width = inner == 1 ? COLUMNS : 1;
    if (in_grad) tf_share(launch, group_rows_backward, &all, outer * groups, 2 * members * inner);
    if (weight_grad || bias_grad)
        tf_share(launch, group_parameters_backward, &all, groups * parts(members, width),
                 outer * inner * width);
}
