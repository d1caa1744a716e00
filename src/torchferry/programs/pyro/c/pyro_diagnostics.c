/* The procedures pyro.diagnose and pyro.diagnose_adam. The sampler's limits are Stan's. */
#include "pyro_calls.h"
#include "pyro_model.h"
#include "pyro_summary.h"

#define MOST_R_HAT 1.01
#define LEAST_ESS_PER_CHAIN 100
#define LEAST_BFMI 0.3
/* A fall of the loss that is both this large, and this many standard errors, is no accident. */
#define LEAST_FALL 1
#define LEAST_ERRORS 4
#define FEWEST_LOSSES 10

/* The worst value of one statistic, and where it is. */
typedef struct worst {
    double value;
    const char *site;
} worst;

typedef struct findings {
    worst r_hat, bulk, tail;
} findings;

static int32_t declare_text(const tf_request *request) {
    const int64_t length = sizeof(tf_error);
    return PYRO_DIAGNOSE_DECLARE_WARNINGS(request, &length);
}

static void say_thousandths(tf_error *text, double value) {
    if (value > 1e9) return tf_say(text, "infinite");
    int64_t number = (int64_t)(value * 1000 + 0.5);
    tf_say_with(text, "\1.\2", number / 1000, number / 100 % 10);
    tf_say_with(text, "\1\2", number / 10 % 10, number % 10);
}

static void warn_of_transitions(tf_error *text, const uint8_t *diverging, const int64_t *depths,
                                int64_t count, int64_t max_depth) {
    int64_t diverged = 0, cut = 0;
    for (int64_t at = 0; at < count; at++)
        diverged += diverging[at] != 0, cut += depths[at] >= max_depth;
    if (diverged)
        tf_say_with(text,
                    "\1 of \2 transitions ended with a divergence, so the draws may be biased. "
                    "Raise target_accept, or reparameterise the model.\n",
                    diverged, count);
    if (cut)
        tf_say_with(text,
                    "\1 of \2 transitions hit the maximum tree depth. Raise max_depth, or try "
                    "dense_mass.\n",
                    cut, count);
}

static void warn_of_bfmi(tf_error *text, const double *energy, int64_t chains, int64_t draws) {
    int64_t low = 0;
    for (int64_t chain = 0; chain < chains; chain++, energy += draws) {
        double jumps = 0;
        for (int64_t at = 1; at < draws; at++)
            jumps += (energy[at] - energy[at - 1]) * (energy[at] - energy[at - 1]);
        low += jumps < LEAST_BFMI * (double)draws * tf_variance_of(energy, draws);
    }
    if (low)
        tf_say_with(text,
                    "\1 of \2 chains had an E-BFMI below 0.3, so they may have missed the tails. "
                    "Reparameterise the model.\n",
                    low, chains);
}

static void warn_of_ess(tf_error *text, const char *kind, worst found, int64_t chains) {
    if (!found.site) return;
    tf_say(text, kind);
    tf_say(text, " effective sample size (ESS) of ");
    tf_say(text, found.site);
    tf_say_with(text, " is \1, below \2, so its summary is unreliable. Take more draws.\n",
                (int64_t)found.value, LEAST_ESS_PER_CHAIN * chains);
}

static void warn_of_mixing(tf_error *text, const findings *found, int64_t chains) {
    if (found->r_hat.site) {
        tf_say(text, "The R-hat of ");
        tf_say(text, found->r_hat.site);
        tf_say(text, " is ");
        say_thousandths(text, found->r_hat.value);
        tf_say(text, ", above 1.01, so the chains have not mixed. Take more warmup and draws, and "
                     "look for several modes.\n");
    }
    warn_of_ess(text, "The bulk", found->bulk, chains);
    warn_of_ess(text, "The tail", found->tail, chains);
}

static int32_t examine_site(tf_request *request, tf_summary *summary, int32_t index,
                            findings *found) {
    const tf_input *input = &request->inputs[PYRO_DIAGNOSE_IN_LATENTS + index];
    const char *site = tf_find_method("pyro.sites")->outputs[index].name;
    const void *draws = tf_elements(request, PYRO_DIAGNOSE_IN_LATENTS + index);
    if (!draws) return TF_NO_RESOURCES;
    int64_t values = 1;
    for (int32_t axis = 2; axis < input->rank; axis++) values *= input->shape[axis];
    for (int64_t value = 0; value < values; value++) {
        TF_TRY(tf_check_stop(request->session, 1, request->error));
        for (int64_t at = 0; at < summary->chains * summary->draws; at++)
            summary->whole[at] = input->dtype == TF_FLOAT32
                                     ? ((const float *)draws)[at * values + value]
                                     : ((const double *)draws)[at * values + value];
        double row[TF_COLUMN_COUNT];
        tf_summarize(summary, row);
        if (row[TF_COLUMN_R_HAT] > found->r_hat.value)
            found->r_hat = (worst){row[TF_COLUMN_R_HAT], site};
        if (row[TF_COLUMN_ESS_BULK] < found->bulk.value)
            found->bulk = (worst){row[TF_COLUMN_ESS_BULK], site};
        if (row[TF_COLUMN_ESS_TAIL] < found->tail.value)
            found->tail = (worst){row[TF_COLUMN_ESS_TAIL], site};
    }
    return TF_OK;
}

int32_t tf_serve_pyro_diagnose(tf_request *request) {
    int64_t max_depth, shape[2 + TF_MAX_RANK];
    for (int32_t axis = 0; axis < 2 + TF_MAX_RANK; axis++) shape[axis] = -1;
    TF_TRY(tf_expect_counts(request, PYRO_DIAGNOSE_IN_LATENTS + TF_PYRO_LATENTS,
                            PYRO_DIAGNOSE_OUTPUTS));
    TF_TRY(PYRO_DIAGNOSE_READ_MAX_DEPTH(request, &max_depth));
    TF_TRY(PYRO_DIAGNOSE_EXPECT_ENERGY(request, shape));
    int64_t chains = shape[0] = request->inputs[PYRO_DIAGNOSE_IN_ENERGY].shape[0];
    int64_t draws = shape[1] = request->inputs[PYRO_DIAGNOSE_IN_ENERGY].shape[1];
    TF_TRY(PYRO_DIAGNOSE_EXPECT_TREE_DEPTH(request, shape));
    TF_TRY(PYRO_DIAGNOSE_EXPECT_DIVERGING(request, shape));
    for (int32_t at = 0; at < TF_PYRO_LATENTS; at++) {
        const tf_argument *site = &tf_find_method("pyro.sites")->outputs[at];
        TF_TRY(tf_expect_input(request, PYRO_DIAGNOSE_IN_LATENTS + at, site->name, site->dtype,
                               2 + site->rank, shape));
    }
    if (!chains || !draws)
        return tf_fail(request->error, TF_BAD_ARGUMENT, "energy: expected at least one draw");
    TF_TRY(declare_text(request));
    if (!request->session) return TF_OK;

    const double *energy = tf_elements(request, PYRO_DIAGNOSE_IN_ENERGY);
    const int64_t *depths = tf_elements(request, PYRO_DIAGNOSE_IN_TREE_DEPTH);
    const uint8_t *diverging = tf_elements(request, PYRO_DIAGNOSE_IN_DIVERGING);
    if (!energy || !depths || !diverging) return TF_NO_RESOURCES;
    tf_summary summary = {.chains = chains, .draws = draws};
    TF_TRY(tf_summary_open(request, &summary));
    worst enough = {(double)(LEAST_ESS_PER_CHAIN * chains), NULL};
    findings found = {{MOST_R_HAT, NULL}, enough, enough};
    for (int32_t at = 0; at < TF_PYRO_LATENTS; at++)
        TF_TRY(examine_site(request, &summary, at, &found));

    tf_error *text = memset(request->outputs[0].data, 0, sizeof *text);
    warn_of_transitions(text, diverging, depths, chains * draws, max_depth);
    warn_of_bfmi(text, energy, chains, draws);
    warn_of_mixing(text, &found, chains);
    if (draws < TF_FEWEST_DRAWS)
        tf_say(text, "There are too few draws to find R-hat or an effective sample size.\n");
    return TF_OK;
}

/* Compares the last two quarters of the losses. */
int32_t tf_serve_pyro_diagnose_adam(tf_request *request) {
    const int64_t any = -1;
    TF_TRY(tf_expect_counts(request, PYRO_DIAGNOSE_ADAM_INPUTS, PYRO_DIAGNOSE_ADAM_OUTPUTS));
    TF_TRY(PYRO_DIAGNOSE_ADAM_EXPECT_LOSSES(request, &any));
    TF_TRY(declare_text(request));
    if (!request->session) return TF_OK;
    const double *losses = tf_elements(request, 0);
    if (!losses) return TF_NO_RESOURCES;
    tf_error *text = memset(request->outputs[0].data, 0, sizeof *text);
    int64_t steps = request->inputs[0].shape[0], count = steps / 4;
    if (count < FEWEST_LOSSES) return TF_OK;
    const double *late = losses + steps - count, *early = late - count;
    double fall = tf_mean_of(early, count) - tf_mean_of(late, count);
    double variance = (tf_variance_of(early, count) + tf_variance_of(late, count)) / (double)count;
    if (fall > LEAST_FALL && fall * fall > LEAST_ERRORS * LEAST_ERRORS * variance)
        tf_say_with(text,
                    "svi has not converged: the loss was still falling after \1 steps of Adam. "
                    "Leave out steps and lr, and it goes to the optimum.\n",
                    steps, 0);
    return TF_OK;
}
