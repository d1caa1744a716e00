/* The procedure pyro.summarize, after Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021). */
#include "pyro_summary.h"

#include "fourier.h"
#include "gaussian.h"
#include "pyro_start.h"
#include "real.h"
#include "sorting.h"

typedef struct spread {
    double within, overall; /* a chain's variance, and an estimate of the posterior's */
} spread;

double tf_mean_of(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t at = 0; at < count; at++) sum += values[at] - values[0];
    return values[0] + sum / (double)count;
}

double tf_variance_of(const double *values, int64_t count) {
    double mean = tf_mean_of(values, count), sum = 0;
    for (int64_t at = 0; at < count; at++) sum += (values[at] - mean) * (values[at] - mean);
    return sum / (double)(count - 1);
}

static void put_in_order(tf_desk *own, const double *values, int64_t count) {
    tf_sort(values, own->order, own->sorting, count, count, count, 1, 0);
}

/* Of the values that were last put in order. */
static double quantile(const tf_desk *own, const double *values, int64_t count, double share) {
    double place = share * (double)(count - 1);
    int64_t below = (int64_t)place;
    double low = values[own->order[below]], part = place - (double)below;
    if (part == 0) return low;
    double high = values[own->order[below + 1]];
    return part == 0.5 ? low / 2 + high / 2 : low + part * (high - low);
}

/* Likewise. Ties share their mean rank, and `values` may be `derived` itself. */
static void derive_scores(tf_desk *own, const double *values) {
    const int64_t *order = own->order;
    for (int64_t first = 0, end = 0; first < own->count;) {
        while (end < own->count && values[order[end]] == values[order[first]]) end++;
        double *score = &own->scores[first + end], rank = (double)(first + end + 1) / 2;
        if (*score == 0) *score = tf_ndtri((rank - 0.375) / ((double)own->count + 0.25));
        for (; first < end; first++) own->derived[order[first]] = *score;
    }
}

static spread spread_of(const tf_desk *own, const double *values) {
    double within = 0, between = 0, mean = tf_mean_of(values, own->count);
    double halves = (double)own->halves, length = (double)own->length;
    for (const double *half = values; half < values + own->count; half += own->length) {
        double offset = tf_mean_of(half, own->length) - mean;
        within += tf_variance_of(half, own->length) / halves;
        between += offset * offset / (halves - 1);
    }
    return (spread){within, within * (length - 1) / length + between};
}

static double r_hat_of(const tf_desk *own, const double *values) {
    spread found = spread_of(own, values);
    return sqrt(found.overall / found.within);
}

/* Leaves the mean autocorrelation at lag t in spectrum[2 t]. Two halves go through one transform,
 * as real and imaginary parts; their cross terms end up in the imaginary part. */
static void autocorrelate(tf_desk *own, const double *values, spread found) {
    int64_t length = own->length, padded = own->padded;
    memset(own->power, 0, (size_t)padded * 2 * sizeof(double));
    for (int64_t half = 0; half < own->halves; half++, values += length) {
        double mean = tf_mean_of(values, length);
        for (int64_t at = 0; at < length; at++) own->signal[2 * at + half % 2] = values[at] - mean;
        if (half % 2 == 0) continue;
        tf_fourier(own->signal, own->plan, own->spectrum, own->work, padded);
        for (int64_t at = 0; at < 2 * padded; at++)
            own->power[at / 2 * 2] += own->spectrum[at] * own->spectrum[at];
    }
    tf_fourier(own->power, own->plan, own->spectrum, own->work, padded);
    double scale = 1 / ((double)padded * (double)own->count);
    for (int64_t lag = 1; lag < length; lag++)
        own->spectrum[2 * lag] =
            1 - (found.within - scale * own->spectrum[2 * lag]) / found.overall;
    own->spectrum[0] = 1;
}

/* Geyer's estimate: sum pairs of lags while they are positive, and make them fall. */
static double ess_of(tf_desk *own, const double *values) {
    double count = (double)own->count;
    spread found = spread_of(own, values);
    if (found.overall == 0) return count;
    autocorrelate(own, values, found);
    const double *even = own->spectrum;
    double time = -1, ceiling = INFINITE, pair = even[0] + even[2];
    for (int64_t lag = 0; lag + 4 < own->length && pair > 0; lag += 2) {
        if (pair < ceiling) ceiling = pair;
        time += 2 * ceiling;
        even += 4, pair = even[0] + even[2];
    }
    if (even[0] > 0 || pair >= 0) time += even[0];
    double least = 1 / log10(count);
    return count / (time < least ? least : time);
}

static double ess_below(tf_desk *own, double bound) {
    for (int64_t at = 0; at < own->count; at++) own->derived[at] = own->split[at] <= bound;
    return ess_of(own, own->derived);
}

static void diagnose(tf_desk *own, double *row) {
    for (int64_t half = 0; half < own->halves; half++)
        memcpy(own->split + half * own->length,
               own->whole + half / 2 * own->draws + half % 2 * (own->draws - own->length),
               (size_t)own->length * sizeof(double));
    row[TF_COLUMN_MCSE_MEAN] = row[TF_COLUMN_SD] / sqrt(ess_of(own, own->split));
    double low = ess_below(own, row[TF_COLUMN_Q5]), high = ess_below(own, row[TF_COLUMN_Q95]);
    row[TF_COLUMN_ESS_TAIL] = low < high ? low : high;

    if (own->draws % 2) put_in_order(own, own->split, own->count);
    double median = quantile(own, own->split, own->count, 0.5);
    derive_scores(own, own->split);
    row[TF_COLUMN_ESS_BULK] = ess_of(own, own->derived);
    row[TF_COLUMN_R_HAT] = r_hat_of(own, own->derived);

    /* Distances from the median show chains that differ only in their spread. */
    for (int64_t at = 0; at < own->count; at++) own->derived[at] = fabs(own->split[at] - median);
    put_in_order(own, own->derived, own->count);
    derive_scores(own, own->derived);
    double folded = r_hat_of(own, own->derived);
    if (folded > row[TF_COLUMN_R_HAT]) row[TF_COLUMN_R_HAT] = folded;
}

void tf_summarize(tf_desk *own, double *row) {
    int64_t total = own->chains * own->draws;
    for (int column = 0; column < TF_COLUMN_COUNT; column++) row[column] = UNDEFINED;
    if (!tf_all_finite(own->whole, (size_t)total)) return;
    row[TF_COLUMN_MEAN] = tf_mean_of(own->whole, total);
    row[TF_COLUMN_SD] = sqrt(tf_variance_of(own->whole, total));
    put_in_order(own, own->whole, total);
    row[TF_COLUMN_Q5] = quantile(own, own->whole, total, 0.05);
    row[TF_COLUMN_MEDIAN] = quantile(own, own->whole, total, 0.5);
    row[TF_COLUMN_Q95] = quantile(own, own->whole, total, 0.95);
    if (own->draws >= TF_FEWEST_DRAWS && row[TF_COLUMN_SD] > 0) diagnose(own, row);
}

int32_t tf_open_desk(tf_request *request, tf_desk *own) {
    int64_t total = own->chains * own->draws;
    own->halves = 2 * own->chains, own->length = own->draws / 2;
    own->count = own->halves * own->length;
    for (own->padded = 2; own->padded < 2 * own->length;) own->padded *= 2;
    int64_t numbers = 2 * own->padded;
    own->whole = tf_borrow(request, 5 * (total + numbers), sizeof(double));
    own->order = tf_borrow(request, 5 * total, sizeof(int64_t));
    if (!own->whole || !own->order) return TF_NO_RESOURCES;
    own->sorting = own->order + total;
    own->split = own->whole + total, own->derived = own->split + total;
    own->scores = own->derived + total, own->plan = own->scores + 2 * total;
    own->signal = own->plan + numbers, own->spectrum = own->signal + numbers;
    own->power = own->spectrum + numbers, own->work = own->power + numbers;
    tf_fourier_plan(own->plan, own->padded);
    return TF_OK;
}

int32_t tf_serve_pyro_summarize(tf_request *request) {
    static const int64_t any[] = {-1, -1, -1};
    TF_TRY(tf_expect_counts(request, PYRO_SUMMARIZE_INPUTS, PYRO_SUMMARIZE_OUTPUTS));
    TF_TRY(PYRO_SUMMARIZE_EXPECT_SAMPLES(request, any));
    const int64_t *shape = request->inputs[0].shape, table[] = {shape[2], TF_COLUMN_COUNT};
    if (!shape[0] || !shape[1])
        return tf_fail(request->error, TF_BAD_ARGUMENT, "samples: expected at least one draw");
    TF_TRY(PYRO_SUMMARIZE_DECLARE_TABLE(request, table));
    if (!request->session || !shape[2]) return TF_OK;

    tf_desk own = {.chains = shape[0], .draws = shape[1]};
    const double *samples = tf_elements(request, 0);
    if (!samples) return TF_NO_RESOURCES;
    TF_TRY(tf_open_desk(request, &own));
    for (int64_t value = 0; value < shape[2]; value++) {
        TF_TRY(tf_check_stop(request->session, 1, request->error));
        for (int64_t at = 0; at < shape[0] * shape[1]; at++)
            own.whole[at] = samples[at * shape[2] + value];
        tf_summarize(&own, (double *)request->outputs[0].data + value * TF_COLUMN_COUNT);
        tf_session_report(request->session, value, shape[2]);
    }
    return TF_OK;
}
