#include "offloaded_matmul.h"

/* So many numbers are still in the nearest cache when `finish` reads them. */
#define FINISH_BLOCK 4096

typedef struct describing {
    tf_launch launch; /* first, so that `tf_run_offered` finds the rest from it */
    tf_offered_matmul offered;
    tf_matmul_taker take;
    tf_error *error;
    int32_t taken;
} describing;

void tf_run_offered(tf_launch *launch, const tf_matmul *matmul) {
    describing *it = (describing *)launch;
    if (!matmul->groups || !matmul->rows || !matmul->columns || !matmul->depth) return;
    it->offered.matmul = matmul;
    it->taken = it->take(&it->offered, it->error);
}

int32_t tf_offer_matmul(const tf_offer *offer, tf_matmul_taker take, tf_error *error) {
    const tf_method *method = offer->method;
    const tf_matmul_step *step = &tf_matmul_steps[method - tf_the_program.methods][offer->first];
    if (!step->slot) return 0;
    describing it = {*offer->launch, {offer->session, offer->launch, step, 0}, take, error, 0};
    offer->session->variant->kernels[step->describer](&it.launch);
    return it.taken;
}

/* The top bit is set if the number is NaN or infinite: only then does its exponent carry. */
static inline uint32_t carry_of(float number) {
    uint32_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    return (bits & 0x7f800000) + 0x00800000;
}

int tf_is_all_finite(const float *numbers, int64_t count) {
    uint32_t carries = 0;
    for (int64_t at = 0; at < count; at++) carries |= carry_of(numbers[at]);
    return !(carries >> 31);
}

static uint32_t complete_row(float *restrict out, const float *restrict addend,
                             const float *restrict bias, int64_t count, float low, float high) {
    uint32_t carries = 0;
    for (int64_t at = 0; at < count; at++) {
        float total = out[at];
        carries |= carry_of(total);
        if (addend) total += addend[at];
        if (bias) total += bias[at];
        total = total < low ? low : total;
        out[at] = total > high ? high : total;
    }
    return carries;
}

typedef struct completion {
    const tf_launch *launch;
    const tf_matmul *matmul;
    const float *addend;
    int64_t tasks;
    uint32_t *carries; /* atomic */
} completion;

static void complete_rows(const void *argument, int64_t task, int thread) {
    const completion *job = argument;
    const tf_matmul *matmul = job->matmul;
    const int64_t rows = tf_out_rows(matmul), columns = tf_out_columns(matmul);
    const int64_t end = cut(rows, job->tasks, task + 1);
    uint32_t carries = 0;
    (void)thread;
    for (int64_t first = cut(rows, job->tasks, task), next; first < end; first = next) {
        next = least(end, first + parts(FINISH_BLOCK, columns));
        for (int64_t at = first * columns; at < next * columns; at += columns)
            carries |= complete_row(matmul->out + at, job->addend ? job->addend + at : NULL,
                                    matmul->bias, columns, matmul->low, matmul->high);
        if (matmul->finish)
            matmul->finish(job->launch, matmul->out + first * columns, columns, first, next, 0,
                           columns);
    }
    __atomic_fetch_or(job->carries, carries, __ATOMIC_RELAXED);
}

int tf_complete_matmul(const tf_launch *launch, const tf_matmul *matmul, const float *addend) {
    const int64_t rows = tf_out_rows(matmul);
    double cost = (double)rows * (double)tf_out_columns(matmul) * (matmul->finish ? 2 : 0.25);
    uint32_t carries = 0;
    completion job = {launch, matmul, addend, least(rows, useful_tasks(launch, cost)), &carries};
    tf_parallel(launch->pool, complete_rows, &job, job.tasks);
    return !(carries >> 31);
}
