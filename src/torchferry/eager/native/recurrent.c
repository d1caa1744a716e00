/* The steps of one recurrent layer in one direction, after the input's own matmul.
 *
 * Sequences are packed: step t has rows offsets[t] to offsets[t + 1], for the longest sequences.
 * They are independent, so a thread takes a few of them through every step. */
#include "entry.h"
#include "lanes.h"
#include "precision.h"
#include "reals.h"

#define SEQUENCES 24 /* that share one pass over the weights */
enum { TANH, RELU, GRU, LSTM };

typedef struct job {
    const tf_launch *launch;
    int64_t kind, steps, is_reversed, size, batch, group;
    const int64_t *offsets;
    const real *weights; /* [panels][depth][TF_PANEL] */
    real *hidden, *cell; /* [batch][size], from first to last; or their gradients, last to first */
    real *kept;          /* [rows][KEPT][size] for the backward pass; null if there is none */
    const real *inputs, *bias, *out_grad;
    real *out, *input_grad, *recurrent_grad;
} job;

/* What is kept of each row, after its old hidden state: the gates, and for LSTM the old cell. */
TF_INLINE int64_t kept_of(int64_t kind) {
    return kind == LSTM ? 6 : kind == GRU ? 5 : 2;
}
TF_INLINE int64_t gates_of(int64_t kind) {
    return kind == LSTM ? 4 : kind == GRU ? 3 : 1;
}

/* out[count][columns] = bias + in[count][depth] * weights */
static void multiply(const job *all, real *out, const real *in, const real *bias, int64_t count,
                     int64_t depth, int64_t columns) {
    if (TF_IS_FLOAT) {
        const float *rows[SEQUENCES];
        for (int64_t row = 0; row < count; row++) rows[row] = (const float *)in + row * depth;
        tf_block block = {.rows = rows, .row_count = count, .taps = 1, .depth = depth};
        block.weights = (const float *)all->weights, block.bias = (const float *)bias;
        block.out = (float *)out, block.columns = block.out_stride = columns;
        block.low = -TF_INFINITY, block.high = TF_INFINITY;
        block.is_out_cached = block.has_varying_rows = 1;
        tf_multiply_block(&all->launch->microkernels->matmul, &block);
        return;
    }
    for (int64_t first = 0; first < columns; first += TF_PANEL)
        for (int64_t row = 0; row < count; row++) {
            const real *panel = all->weights + first * depth;
            real sums[TF_PANEL] = {0};
            for (int64_t at = 0; at < depth; at++, panel += TF_PANEL)
                for (int lane = 0; lane < TF_PANEL; lane++)
                    sums[lane] = real_fma(in[row * depth + at], panel[lane], sums[lane]);
            for (int64_t at = first; at < least(columns, first + TF_PANEL); at++)
                out[row * columns + at] = sums[at - first] + (bias ? bias[at] : 0);
        }
}

#define FOR_UNITS INDEPENDENT for (int64_t at = 0; at < n; at++)

/* From the gates' two parts to the new state. `kept` has the old one already. */
TF_INLINE void advance(int64_t kind, int64_t n, const real *x, const real *h, real *kept,
                       real *hidden, real *cell) {
    real *a = kept + n, *b = a + n, *c = b + n, *d = c + n;
    if (kind == TANH) {
        FOR_UNITS hidden[at] = a[at] = real_tanh(x[at] + h[at]);
    } else if (kind == RELU) {
        FOR_UNITS hidden[at] = a[at] = real_clamp(x[at] + h[at], 0, TF_INFINITY);
    } else if (kind == GRU) {
        for (int64_t at = 0; at < 2 * n; at++) a[at] = real_sigmoid(x[at] + h[at]);
        FOR_UNITS {
            d[at] = h[2 * n + at];
            c[at] = real_tanh(x[2 * n + at] + a[at] * d[at]);
            hidden[at] = (hidden[at] - c[at]) * b[at] + c[at];
        }
    } else {
        for (int64_t at = 0; at < 2 * n; at++) a[at] = real_sigmoid(x[at] + h[at]);
        FOR_UNITS c[at] = real_tanh(x[2 * n + at] + h[2 * n + at]);
        FOR_UNITS d[at] = real_sigmoid(x[3 * n + at] + h[3 * n + at]);
        FOR_UNITS {
            d[n + at] = cell[at];
            cell[at] = b[at] * cell[at] + a[at] * c[at];
            hidden[at] = d[at] * real_tanh(cell[at]);
        }
    }
}

/* From the new state's gradient to those of the gates' two parts, which differ only in a GRU.
 * It leaves in `hidden` what reaches the old state other than through the weights. */
TF_INLINE void retreat(int64_t kind, int64_t n, real *x, real *h, const real *kept, real *hidden,
                       real *cell) {
    const real *a = kept + n, *b = a + n, *c = b + n, *d = c + n;
    if (kind == TANH) {
        FOR_UNITS x[at] = hidden[at] * (1 - a[at] * a[at]);
    } else if (kind == RELU) {
        FOR_UNITS {
            const real grad = hidden[at];
            x[at] = a[at] <= 0 ? 0 : grad;
        }
    } else if (kind == GRU) {
        FOR_UNITS {
            const real fresh = hidden[at] * (1 - b[at]) * (1 - c[at] * c[at]);
            h[at] = x[at] = fresh * d[at] * a[at] * (1 - a[at]);
            h[n + at] = x[n + at] = hidden[at] * (kept[at] - c[at]) * b[at] * (1 - b[at]);
            x[2 * n + at] = fresh, h[2 * n + at] = fresh * a[at];
            hidden[at] *= b[at];
        }
        return;
    } else {
        FOR_UNITS {
            const real shown = real_tanh(b[at] * d[n + at] + a[at] * c[at]);
            const real grad = cell[at] + hidden[at] * d[at] * (1 - shown * shown);
            x[at] = grad * c[at] * a[at] * (1 - a[at]);
            x[n + at] = grad * d[n + at] * b[at] * (1 - b[at]);
            x[2 * n + at] = grad * a[at] * (1 - c[at] * c[at]);
            x[3 * n + at] = hidden[at] * shown * d[at] * (1 - d[at]);
            cell[at] = grad * b[at];
        }
    }
    FOR_UNITS hidden[at] = 0;
}

/* `count` sequences from `first` on, whose rows at this step start at `row`. */
static void step_forward(const job *all, int64_t first, int64_t count, int64_t row, real *scratch) {
    const int64_t n = all->size, width = gates_of(all->kind) * n;
    const size_t bytes = (size_t)n * sizeof(real);
    multiply(all, scratch, all->hidden + first * n, all->bias, count, n, width);
    for (int64_t one = 0; one < count; one++, row++) {
        real *hidden = all->hidden + (first + one) * n;
        real *kept = all->kept ? all->kept + row * kept_of(all->kind) * n : scratch + count * width;
        memcpy(kept, hidden, bytes);
        advance(all->kind, n, all->inputs + row * width, scratch + one * width, kept, hidden,
                all->cell ? all->cell + (first + one) * n : NULL);
        memcpy(all->out + row * n, hidden, bytes);
    }
}

static void step_back(const job *all, int64_t first, int64_t count, int64_t row, real *scratch) {
    const int64_t size = all->size, width = gates_of(all->kind) * size, n = count * size;
    real *hidden = all->hidden + first * size, *recurrent = all->recurrent_grad + row * width;
    if (all->out_grad) FOR_UNITS hidden[at] += all->out_grad[row * size + at];
    for (int64_t one = 0; one < count; one++, row++)
        retreat(all->kind, size, all->input_grad + row * width, recurrent + one * width,
                all->kept + row * kept_of(all->kind) * size, hidden + one * size,
                all->cell ? all->cell + (first + one) * size : NULL);
    multiply(all, scratch, recurrent, NULL, count, width, size);
    FOR_UNITS hidden[at] += scratch[at];
}

static void run_groups(const void *argument, int64_t first_group, int64_t end, int thread) {
    const job *all = argument;
    const int is_backward = all->input_grad != NULL;
    for (int64_t first = first_group * all->group; first < end * all->group; first += all->group)
        for (int64_t done = 0; done < all->steps; done++) {
            const int64_t step = all->is_reversed != is_backward ? all->steps - 1 - done : done;
            const int64_t row = all->offsets[step] + first;
            const int64_t count = least(all->group, all->offsets[step + 1] - row);
            if (count > 0)
                (is_backward ? step_back : step_forward)(all, first, count, row,
                                                         thread_scratch(all->launch, thread));
        }
}

static void run(tf_launch *launch, job *all) {
    const int64_t width = gates_of(all->kind) * all->size;
    all->launch = launch, all->batch = all->offsets[1];
    all->group = least(SEQUENCES, parts(all->batch, launch->threads));
    const int64_t elements = all->group * width + kept_of(all->kind) * all->size;
    if (tf_reserve(launch, 0, elements * (int64_t)sizeof(real)))
        tf_share(launch, run_groups, all, parts(all->batch, all->group),
                 all->group * all->steps * width * (all->size / 16 + 4));
}

/* `weights` is the transpose of the recurrent weights. */
TF_ENTRY void recurrent(tf_launch *launch, int64_t kind, int64_t steps, int64_t is_reversed,
                        int64_t size, const int64_t *offsets, const real *weights, real *hidden,
                        real *cell, real *kept, const real *inputs, const real *bias, real *out) {
    job all = {.kind = kind, .steps = steps, .is_reversed = is_reversed, .size = size};
    all.offsets = offsets, all.weights = weights, all.hidden = hidden, all.cell = cell;
    all.kept = kept, all.inputs = inputs, all.bias = bias, all.out = out;
    run(launch, &all);
}

/* But for a GRU, the last two are one array. */
TF_ENTRY void recurrent_backward(tf_launch *launch, int64_t kind, int64_t steps,
                                 int64_t is_reversed, int64_t size, const int64_t *offsets,
                                 const real *weights, real *hidden, real *cell, real *kept,
                                 const real *out_grad, real *input_grad, real *recurrent_grad) {
    job all = {.kind = kind, .steps = steps, .is_reversed = is_reversed, .size = size};
    all.offsets = offsets, all.weights = weights, all.hidden = hidden, all.cell = cell;
    all.kept = kept, all.out_grad = out_grad;
    all.input_grad = input_grad, all.recurrent_grad = recurrent_grad;
    run(launch, &all);
}
