/* The step size is tuned throughout. The mass matrix is estimated in windows that double, between
 * an opening stretch, which finds the posterior, and a closing one, which settles the step. */
#include "pyro_warmup.h"

#define sqrt __builtin_sqrt

enum { SHORTEST_WINDOW = 10, LONGEST_OPENING = 20, SHORTEST_CLOSING = 10, LONGEST_CLOSING = 50 };
/* How many draws a guess is worth, beside a window's own. */
enum { DIAGONAL_WORTH = 5, EARLIER_WORTH = 10 };
/* Hoffman and Gelman's gamma and t0. */
#define SHRINKAGE 0.05
#define DELAY 10
#define LARGEST_LOG_STEP 200

int32_t tf_warmup_open(tf_request *request, tf_warmup *warmup, const tf_chain *chain) {
    size_t size = chain->size;
    warmup->means = tf_borrow(request, 4 + (chain->is_dense ? size : 0), size * sizeof(double));
    if (!warmup->means) return TF_NO_RESOURCES;
    warmup->squares = warmup->means + 2 * size;
    warmup->products = warmup->squares + 2 * size;
    return TF_OK;
}

static int is_usable(double variance) {
    return variance > 0 && __builtin_isfinite(variance);
}

int tf_set_inverse_mass(tf_chain *chain, const double *inverse_mass) {
    size_t size = chain->size, stride = 2 * chain->pairs;
    double *factor = (double *)chain->factor;
    for (size_t row = 0; row < size; row++) {
        if (!chain->is_dense) {
            if (!is_usable(inverse_mass[row])) return 0;
            factor[row] = sqrt(inverse_mass[row]);
            continue;
        }
        for (size_t column = 0; column <= row; column++) {
            double *own = factor + row * stride, *other = factor + column * stride;
            double rest = inverse_mass[row * size + column];
            for (size_t at = 0; at < column; at++) rest -= own[at] * other[at];
            if (column == row && !is_usable(rest)) return 0;
            own[column] = column == row ? sqrt(rest) : rest / other[column];
        }
    }
    return 1;
}

static void restart_averaging(tf_warmup *warmup, const tf_chain *chain) {
    warmup->rounds = warmup->shortfall = 0;
    warmup->anchor = warmup->average = log(chain->step_size);
}

static void tune_step(tf_warmup *warmup, tf_chain *chain) {
    double rounds = ++warmup->rounds, root = sqrt(rounds);
    double miss = warmup->target - chain->transition.acceptance;
    warmup->shortfall += (miss - warmup->shortfall) / (rounds + DELAY);
    double log_step = warmup->anchor - root / SHRINKAGE * warmup->shortfall;
    if (__builtin_fabs(log_step) > LARGEST_LOG_STEP)
        log_step = __builtin_copysign(LARGEST_LOG_STEP, log_step);
    warmup->average += (log_step - warmup->average) / (root * sqrt(root));
    chain->step_size = exp(log_step);
}

static void open_window(tf_warmup *warmup, const tf_chain *chain, int64_t start, int64_t length) {
    size_t size = chain->size;
    warmup->window_start = start;
    warmup->window_end = start + 3 * length > warmup->last_end ? warmup->last_end : start + length;
    memset(warmup->means, 0, (4 + (chain->is_dense ? size : 0)) * size * sizeof(double));
}

static int64_t clamped(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

int32_t tf_warmup_begin(tf_warmup *warmup, tf_chain *chain) {
    if (chain->step_size == 0) {
        chain->step_size = 1;
        TF_TRY(tf_chain_find_step_size(chain));
    }
    restart_averaging(warmup, chain);
    int64_t opening = clamped(warmup->length / 5, 0, LONGEST_OPENING);
    warmup->last_end =
        warmup->length - clamped(warmup->length / 4, SHORTEST_CLOSING, LONGEST_CLOSING);
    if (warmup->last_end - opening < SHORTEST_WINDOW) warmup->last_end = 0;
    open_window(warmup, chain, opening, SHORTEST_WINDOW);
    return TF_OK;
}

/* Welford's update, for the window's draw number `count`, from 1. */
static void observe(tf_warmup *warmup, const tf_chain *chain, double count) {
    size_t size = chain->size;
    const double *position = (const double *)chain->draw.position;
    const double *gradient = (const double *)chain->draw.gradient;
    double *means = warmup->means, share = 1 / count;
    for (size_t row = 0; chain->is_dense && row < size; row++) {
        double offset = (1 - share) * (position[row] - means[row]);
        for (size_t column = 0; column <= row; column++)
            warmup->products[row * size + column] += offset * (position[column] - means[column]);
    }
    for (size_t at = 0; at < 2 * size; at++) {
        double offset = (at < size ? position[at] : gradient[at - size]) - means[at];
        means[at] += share * offset;
        warmup->squares[at] += (1 - share) * offset * offset;
    }
}

/* The draws' deviation over the gradients'. For a normal posterior with independent parts it is
 * the variance exactly, from any two draws, so it suits short windows and needs no fixed floor. */
static double variance_of(const tf_warmup *warmup, size_t size, size_t at, double count,
                          double old) {
    double ratio = sqrt(warmup->squares[at] / warmup->squares[size + at]);
    if (is_usable(ratio)) return ratio;
    double plain = warmup->squares[at] / (count - 1);
    return is_usable(plain) ? plain : old;
}

static void estimate_diagonal(tf_warmup *warmup, size_t size, double count) {
    double kept = warmup->has_earlier_mass ? EARLIER_WORTH / (EARLIER_WORTH + count) : 0;
    for (size_t at = 0; at < size; at++) {
        double *entry = &warmup->inverse_mass[at];
        *entry = kept * *entry + (1 - kept) * variance_of(warmup, size, at, count, *entry);
    }
}

/* The covariance, shrunk towards the earlier fit's, or else towards the diagonal estimate. */
static void estimate_dense(tf_warmup *warmup, size_t size, double count) {
    double *matrix = warmup->inverse_mass, enough = 2.0 * (double)size;
    double worth = warmup->has_earlier_mass ? EARLIER_WORTH + enough : DIAGONAL_WORTH;
    double trust = warmup->has_earlier_mass || count > enough ? count / (count + worth) : 0;
    for (size_t row = 0; row < size; row++) {
        for (size_t column = 0; column <= row; column++) {
            double guess = matrix[row * size + column];
            if (!warmup->has_earlier_mass)
                guess = column == row ? variance_of(warmup, size, row, count, guess) : 0;
            double seen = warmup->products[row * size + column] / (count - 1);
            matrix[row * size + column] = matrix[column * size + row] =
                trust * seen + (1 - trust) * guess;
        }
    }
}

/* Only rounding or overflow can spoil an estimate. */
static void make_diagonal(double *matrix, size_t size) {
    for (size_t at = 0; at < size * size; at++)
        matrix[at] = at % (size + 1) ? 0 : is_usable(matrix[at]) ? matrix[at] : 1;
}

static int32_t close_window(tf_warmup *warmup, tf_chain *chain) {
    int64_t count = warmup->window_end - warmup->window_start;
    (chain->is_dense ? estimate_dense : estimate_diagonal)(warmup, chain->size, (double)count);
    if (!tf_set_inverse_mass(chain, warmup->inverse_mass) && chain->is_dense) {
        make_diagonal(warmup->inverse_mass, chain->size);
        tf_set_inverse_mass(chain, warmup->inverse_mass);
    }
    /* Later windows are long enough to stand alone, except for a large dense matrix. */
    warmup->has_earlier_mass &= chain->is_dense && (size_t)count < chain->size;
    open_window(warmup, chain, warmup->window_end, 2 * count);
    chain->step_size = exp(warmup->average);
    TF_TRY(tf_chain_find_step_size(chain));
    restart_averaging(warmup, chain);
    return TF_OK;
}

int32_t tf_warmup_learn(tf_warmup *warmup, tf_chain *chain, int64_t index) {
    int64_t done = index + 1;
    tune_step(warmup, chain);
    if (done == warmup->length) chain->step_size = exp(warmup->average);
    if (done <= warmup->window_start || done > warmup->window_end) return TF_OK;
    observe(warmup, chain, (double)(done - warmup->window_start));
    return done == warmup->window_end ? close_window(warmup, chain) : TF_OK;
}
