/* The procedure pyro.summarize, after Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021). */
#include "pyro_summary.h"

#include "fourier.h"
#include "gaussian.h"
#include "pyro_start.h"
#include "real.h"
#include "sorting.h"

typedef struct variances {
    double within, overall; /* a chain's variance, and an estimate of the posterior's */
} variances;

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

static void argsort(tf_summary *self, const double *values, int64_t count) {
    tf_sort(values, self->order, self->sorting, count, count, count, 1, 0);
}

/* Of the values that were last put in order. */
static double quantile(const tf_summary *self, const double *values, int64_t count, double share) {
    double place = share * (double)(count - 1);
    int64_t below = (int64_t)place;
    double low = values[self->order[below]], part = place - (double)below;
    if (part == 0) return low;
    double high = values[self->order[below + 1]];
    return part == 0.5 ? low / 2 + high / 2 : low + part * (high - low);
}

/* Likewise. Ties share their mean rank, and `values` may be `derived` itself. */
static void rank_normalize(tf_summary *self, const double *values) {
    const int64_t *order = self->order;
    for (int64_t first = 0, end = 0; first < self->count;) {
        while (end < self->count && values[order[end]] == values[order[first]]) end++;
        double *score = &self->scores[first + end], rank = (double)(first + end + 1) / 2;
        if (*score == 0) *score = tf_ndtri((rank - 0.375) / ((double)self->count + 0.25));
        for (; first < end; first++) self->derived[order[first]] = *score;
    }
}

static variances variances_of(const tf_summary *self, const double *values) {
    double within = 0, between = 0, mean = tf_mean_of(values, self->count);
    double halves = (double)self->halves, length = (double)self->length;
    for (const double *half = values; half < values + self->count; half += self->length) {
        double offset = tf_mean_of(half, self->length) - mean;
        within += tf_variance_of(half, self->length) / halves;
        between += offset * offset / (halves - 1);
    }
    return (variances){within, within * (length - 1) / length + between};
}

static double r_hat_of(const tf_summary *self, const double *values) {
    variances found = variances_of(self, values);
    return sqrt(found.overall / found.within);
}

/* Leaves the mean autocorrelation at lag t in spectrum[2 t]. Two halves go through one transform,
 * as real and imaginary parts; their cross terms end up in the imaginary part. */
static void autocorrelate(tf_summary *self, const double *values, variances found) {
    int64_t length = self->length, padded = self->padded;
    memset(self->power, 0, (size_t)padded * 2 * sizeof(double));
    for (int64_t half = 0; half < self->halves; half++, values += length) {
        double mean = tf_mean_of(values, length);
        for (int64_t at = 0; at < length; at++) self->signal[2 * at + half % 2] = values[at] - mean;
        if (half % 2 == 0) continue;
        tf_fourier(self->signal, self->plan, self->spectrum, self->work, padded);
        for (int64_t at = 0; at < 2 * padded; at++)
            self->power[at / 2 * 2] += self->spectrum[at] * self->spectrum[at];
    }
    tf_fourier(self->power, self->plan, self->spectrum, self->work, padded);
    double scale = 1 / ((double)padded * (double)self->count);
    for (int64_t lag = 1; lag < length; lag++)
        self->spectrum[2 * lag] =
            1 - (found.within - scale * self->spectrum[2 * lag]) / found.overall;
    self->spectrum[0] = 1;
}

/* Geyer's estimate: sum pairs of lags while they are positive, and make them fall. */
static double ess_of(tf_summary *self, const double *values) {
    double count = (double)self->count;
    variances found = variances_of(self, values);
    if (found.overall == 0) return count;
    autocorrelate(self, values, found);
    const double *even = self->spectrum;
    double time = -1, ceiling = INFINITE, pair = even[0] + even[2];
    for (int64_t lag = 0; lag + 4 < self->length && pair > 0; lag += 2) {
        if (pair < ceiling) ceiling = pair;
        time += 2 * ceiling;
        even += 4, pair = even[0] + even[2];
    }
    if (even[0] > 0 || pair >= 0) time += even[0];
    double least = 1 / log10(count);
    return count / (time < least ? least : time);
}

static double ess_below(tf_summary *self, double bound) {
    for (int64_t at = 0; at < self->count; at++) self->derived[at] = self->split[at] <= bound;
    return ess_of(self, self->derived);
}

static void diagnose(tf_summary *self, double *row) {
    for (int64_t half = 0; half < self->halves; half++)
        memcpy(self->split + half * self->length,
               self->whole + half / 2 * self->draws + half % 2 * (self->draws - self->length),
               (size_t)self->length * sizeof(double));
    row[TF_COLUMN_MCSE_MEAN] = row[TF_COLUMN_SD] / sqrt(ess_of(self, self->split));
    double low = ess_below(self, row[TF_COLUMN_Q5]), high = ess_below(self, row[TF_COLUMN_Q95]);
    row[TF_COLUMN_ESS_TAIL] = low < high ? low : high;

    if (self->draws % 2) argsort(self, self->split, self->count);
    double median = quantile(self, self->split, self->count, 0.5);
    rank_normalize(self, self->split);
    row[TF_COLUMN_ESS_BULK] = ess_of(self, self->derived);
    row[TF_COLUMN_R_HAT] = r_hat_of(self, self->derived);

    /* Distances from the median show chains that differ only in their spread. */
    for (int64_t at = 0; at < self->count; at++) self->derived[at] = fabs(self->split[at] - median);
    argsort(self, self->derived, self->count);
    rank_normalize(self, self->derived);
    double folded = r_hat_of(self, self->derived);
    if (folded > row[TF_COLUMN_R_HAT]) row[TF_COLUMN_R_HAT] = folded;
}

void tf_summarize(tf_summary *self, double *row) {
    int64_t total = self->chains * self->draws;
    for (int column = 0; column < TF_COLUMN_COUNT; column++) row[column] = UNDEFINED;
    if (!tf_all_finite(self->whole, (size_t)total)) return;
    row[TF_COLUMN_MEAN] = tf_mean_of(self->whole, total);
    row[TF_COLUMN_SD] = sqrt(tf_variance_of(self->whole, total));
    argsort(self, self->whole, total);
    row[TF_COLUMN_Q5] = quantile(self, self->whole, total, 0.05);
    row[TF_COLUMN_MEDIAN] = quantile(self, self->whole, total, 0.5);
    row[TF_COLUMN_Q95] = quantile(self, self->whole, total, 0.95);
    if (self->draws >= TF_FEWEST_DRAWS && row[TF_COLUMN_SD] > 0) diagnose(self, row);
}

int32_t tf_summary_open(tf_request *request, tf_summary *self) {
    int64_t total = self->chains * self->draws;
    self->halves = 2 * self->chains, self->length = self->draws / 2;
    self->count = self->halves * self->length;
    for (self->padded = 2; self->padded < 2 * self->length;) self->padded *= 2;
    int64_t numbers = 2 * self->padded;
    self->whole = tf_borrow(request, 5 * (total + numbers), sizeof(double));
    self->order = tf_borrow(request, 5 * total, sizeof(int64_t));
    if (!self->whole || !self->order) return TF_NO_RESOURCES;
    self->sorting = self->order + total;
    self->split = self->whole + total, self->derived = self->split + total;
    self->scores = self->derived + total, self->plan = self->scores + 2 * total;
    self->signal = self->plan + numbers, self->spectrum = self->signal + numbers;
    self->power = self->spectrum + numbers, self->work = self->power + numbers;
    tf_fourier_plan(self->plan, self->padded);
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

    tf_summary summary = {.chains = shape[0], .draws = shape[1]};
    const double *samples = tf_elements(request, 0);
    if (!samples) return TF_NO_RESOURCES;
    TF_TRY(tf_summary_open(request, &summary));
    for (int64_t value = 0; value < shape[2]; value++) {
        TF_TRY(tf_check_stop(request->session, 1, request->error));
        for (int64_t at = 0; at < shape[0] * shape[1]; at++)
            summary.whole[at] = samples[at * shape[2] + value];
        tf_summarize(&summary, (double *)request->outputs[0].data + value * TF_COLUMN_COUNT);
        tf_session_report(request->session, value, shape[2]);
    }
    return TF_OK;
}
