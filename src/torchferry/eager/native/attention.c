/* Attention and its gradients, a block of queries at a time, so that no head's scores are ever all
 * in memory. The backward pass computes the weights again. */
#include "lanes.h"
#include "precision.h"

#include "block_products.h"

#define BLOCK_QUERIES 48
/* Sums this long lose nothing that matters in floats. */
#define STRETCH 512

enum { QUERY, KEY, VALUE, MASK, OUT, MATRICES };

typedef struct strides {
    int64_t batch, head, row, column;
} strides;

/* Each key head serves `group` neighbouring query heads. A mask's columns are dense. */
typedef struct geometry {
    int64_t batches, heads, group, queries, keys, depth, value_depth, is_causal;
    strides of[MATRICES];
} geometry;

typedef struct job {
    const tf_launch *launch;
    const geometry *shape;
    const real *matrices[MATRICES]; /* going backward, OUT is its gradient */
    real *gradients[MASK];          /* dense; null going forward */
    real scale;
    int64_t query_parts;
} job;

typedef struct scratch {
    real *keys_by_depth, *values, *weights, *rows, *result;
    real *keys, *score_gradients, *panels, *key_sums, *value_sums; /* only going backward */
    const real **pointers;
    ptrdiff_t *row_offsets, *column_offsets;
} scratch;

/* Some rows of one head's matrix. */
typedef struct matrix {
    const real *first;
    int64_t rows, columns, row_stride, column_stride;
} matrix;

static scratch scratch_in(carver *memory, const job *job) {
    const geometry *shape = job->shape;
    const int64_t keys = scratch_stride(shape->keys),
                  queries = least(shape->queries, BLOCK_QUERIES);
    const int64_t depth = scratch_stride(most(shape->depth, shape->value_depth));
    const int64_t longest = most(most(keys, depth), queries), backward = job->gradients[0] != NULL;
    return (scratch){
        .keys_by_depth = carve(memory, keys * depth, sizeof(real)),
        .values = carve(memory, keys * depth, sizeof(real)),
        .weights = carve(memory, queries * keys, sizeof(real)),
        .rows = carve(memory, scratch_stride(queries) * depth, sizeof(real)),
        .result = carve(memory, queries * depth, sizeof(real)),
        .keys = carve(memory, backward * keys * depth, sizeof(real)),
        .score_gradients = carve(memory, backward * queries * keys, sizeof(real)),
        .panels = carve(memory, backward * queries * keys, sizeof(real)),
        .key_sums = carve(memory, backward * keys * depth, sizeof(real)),
        .value_sums = carve(memory, backward * keys * depth, sizeof(real)),
        .pointers = carve(memory, most(queries, depth), sizeof(real *)),
        .row_offsets = carve(memory, longest, sizeof(ptrdiff_t)),
        .column_offsets = carve(memory, longest, sizeof(ptrdiff_t)),
    };
}

/* `head` counts the query heads of all batches. */
static matrix rows_of(const job *job, int which, int64_t head, int64_t top, int64_t count) {
    const geometry *shape = job->shape;
    const strides *strides = &shape->of[which];
    const int64_t own = head % shape->heads / (which == KEY || which == VALUE ? shape->group : 1);
    const int64_t start = head / shape->heads * strides->batch + own * strides->head;
    const int64_t columns = which == QUERY || which == KEY ? shape->depth : shape->value_depth;
    return (matrix){job->matrices[which] + start + top * strides->row, count, columns, strides->row,
                    strides->column};
}

static matrix transposed(matrix given) {
    return (matrix){given.first, given.columns, given.rows, given.column_stride, given.row_stride};
}

static void pack(const scratch *own, real *panels, matrix from) {
    const places rows = evenly_spaced(own->row_offsets, from.rows, from.row_stride);
    const places columns = evenly_spaced(own->column_offsets, from.columns, from.column_stride);
    gather_panels(panels, from.first, &rows, &columns);
}

static void put(const scratch *own, matrix to, const real *from, int64_t stride) {
    const places rows = evenly_spaced(own->row_offsets, to.rows, to.row_stride);
    const places columns = evenly_spaced(own->column_offsets, to.columns, to.column_stride);
    scatter((real *)to.first, &rows, &columns, from, stride, 0);
}

/* The panels were packed from `panel_rows` rows, of which `left` may use only the first. */
static void multiply(const job *job, const scratch *own, matrix left, const real *panels,
                     int64_t panel_rows, int64_t columns, real *out, int64_t stride, int adds) {
    const places rows = evenly_spaced(own->row_offsets, left.rows, left.row_stride);
    for (int64_t first = 0; first < left.columns; first += STRETCH) {
        const places depth = evenly_spaced(
            own->column_offsets, least(STRETCH, left.columns - first), left.column_stride);
        point_at_rows(own->pointers, own->rows, left.first + first * left.column_stride, &rows,
                      &depth);
        const product block = {
            .rows = own->pointers,
            .panels = panels + first * PANEL,
            .initial = adds || first ? out : NULL,
            .out = out,
            .row_count = left.rows,
            .columns = columns,
            .depth = depth.count,
            .panel_stride = panel_rows * PANEL,
            .initial_stride = stride,
            .out_stride = stride,
        };
        multiply_block(job->launch, &block);
    }
}

/* Of whole vectors. */
static real dot(const real *left, const real *right, int64_t count) {
    double total = 0;
    for (int64_t at = 0; at < count;) {
        reals sum = {0};
        for (const int64_t end = least(count, at + STRETCH); at < end; at += REAL_LANES)
            sum += *(const reals *)(left + at) * *(const reals *)(right + at);
        total += sum_of_reals(sum);
    }
    return (real)total;
}

/* As the microkernels' weigh_scores does for floats. */
static void weigh_doubles(real *row, int64_t visible, int64_t padded, real scale, const real *mask,
                          real *factor) {
    real largest = -TF_INFINITY, total = 0;
    for (int64_t at = 0; at < visible; at++) {
        row[at] = row[at] * scale + (mask ? mask[at] : 0);
        largest = row[at] > largest ? row[at] : largest;
    }
    if (largest == -TF_INFINITY) largest = 0;
    for (int64_t at = 0; at < visible; at++) row[at] = real_exp(row[at] - largest);
    for (int64_t at = 0; at < visible; at++) total += row[at];
    for (int64_t at = visible; at < padded; at++) row[at] = 0;
    *factor = total == 0 ? 0 : 1 / total;
}

static void scale_rows(real *row, int64_t stride, int64_t rows, int64_t columns,
                       const real *factors) {
    for (; rows; rows--, row += stride) {
        const real factor = *factors++;
        for (int64_t at = 0; at < columns; at += REAL_LANES) *(reals *)(row + at) *= factor;
    }
}

/* The weights of some queries, short of their `factors`, for the keys that any of them sees. */
static matrix weigh(const job *job, const scratch *own, int64_t head, int64_t top, int64_t count,
                    real *factors) {
    const geometry *shape = job->shape;
    const int64_t keys = shape->is_causal ? least(shape->keys, top + count) : shape->keys;
    const int64_t visible = shape->is_causal ? top + 1 : keys, stride = whole_panels(keys);
    multiply(job, own, rows_of(job, QUERY, head, top, count), own->keys_by_depth, shape->depth,
             keys, own->weights, stride, 0);
    const real *mask = job->matrices[MASK] ? rows_of(job, MASK, head, top, count).first : NULL;
    const int64_t mask_stride = shape->of[MASK].row;
    if (TF_IS_FLOAT) {
        const tf_scores scores = {
            (float *)own->weights, count,      keys, stride, visible, (float)job->scale,
            (const float *)mask,   mask_stride};
        job->launch->microkernels->weigh_scores(&scores, (float *)factors);
    } else {
        for (int64_t row = 0; row < count; row++)
            weigh_doubles(own->weights + row * stride, least(keys, visible + row), stride,
                          job->scale, mask ? mask + row * mask_stride : NULL, factors + row);
    }
    return (matrix){own->weights, count, keys, stride, 1};
}

static void attend_parts(const void *argument, int64_t first, int64_t end, int thread) {
    const job *job = argument;
    const geometry *shape = job->shape;
    const scratch own = scratch_in(&(carver){(uintptr_t)thread_scratch(job->launch, thread)}, job);
    const int64_t stride = whole_panels(shape->value_depth), each = job->query_parts;
    for (int64_t part = first; part < end; part++) {
        const int64_t head = part / each;
        if (part == first || part % (each * shape->group) == 0) {
            pack(&own, own.keys_by_depth, transposed(rows_of(job, KEY, head, 0, shape->keys)));
            pack(&own, own.values, rows_of(job, VALUE, head, 0, shape->keys));
        }
        const int64_t top = cut(shape->queries, each, part % each);
        const int64_t count = cut(shape->queries, each, part % each + 1) - top;
        real factors[BLOCK_QUERIES];
        multiply(job, &own, weigh(job, &own, head, top, count, factors), own.values, shape->keys,
                 shape->value_depth, own.result, stride, 0);
        scale_rows(own.result, stride, count, shape->value_depth, factors);
        put(&own, rows_of(job, OUT, head, top, count), own.result, stride);
    }
}

static matrix gradient_rows(const job *job, int which, int64_t first_row, int64_t count) {
    const int64_t columns = which == VALUE ? job->shape->value_depth : job->shape->depth;
    return (matrix){job->gradients[which] + first_row * columns, count, columns, columns, 1};
}

/* The keys' and values' gradients are summed transposed, so that the scores need not be. */
static void differentiate_block(const job *job, const scratch *own, int64_t head, int64_t top,
                                int64_t count) {
    const geometry *shape = job->shape;
    const matrix out = rows_of(job, OUT, head, top, count);
    real factors[BLOCK_QUERIES];
    const matrix weights = weigh(job, own, head, top, count, factors);
    const int64_t keys = weights.columns, stride = weights.row_stride;
    const int64_t sums_stride = scratch_stride(shape->keys);
    scale_rows(own->weights, stride, count, stride, factors);
    pack(own, own->panels, weights);
    multiply(job, own, transposed(out), own->panels, count, keys, own->value_sums, sums_stride, 1);

    multiply(job, own, out, own->values, shape->value_depth, keys, own->score_gradients, stride, 0);
    for (int64_t row = 0; row < count; row++) {
        real *restrict line = own->score_gradients + row * stride;
        const real *weight = own->weights + row * stride, scale = job->scale;
        const real mean = dot(line, weight, keys);
        for (int64_t at = 0; at < keys; at++) line[at] = (line[at] - mean) * weight[at] * scale;
    }
    const matrix scores = {own->score_gradients, count, keys, stride, 1};
    pack(own, own->panels, scores);
    multiply(job, own, transposed(rows_of(job, QUERY, head, top, count)), own->panels, count, keys,
             own->key_sums, sums_stride, 1);
    const int64_t result_stride = whole_panels(shape->depth);
    multiply(job, own, scores, own->keys, shape->keys, shape->depth, own->result, result_stride, 0);
    put(own, gradient_rows(job, QUERY, head * shape->queries + top, count), own->result,
        result_stride);
}

static void put_transposed(const scratch *own, matrix to, const real *from, int64_t stride) {
    const places rows = evenly_spaced(own->row_offsets, to.rows, 1);
    const places columns = evenly_spaced(own->column_offsets, to.columns, stride);
    gather_rows((real *)to.first, to.row_stride, from, &rows, &columns);
}

static void differentiate_key_heads(const void *argument, int64_t first, int64_t end, int thread) {
    const job *job = argument;
    const geometry *shape = job->shape;
    const scratch own = scratch_in(&(carver){(uintptr_t)thread_scratch(job->launch, thread)}, job);
    const int64_t keys = shape->keys, stride = scratch_stride(keys), each = job->query_parts;
    for (int64_t key_head = first; key_head < end; key_head++) {
        const int64_t head = key_head * shape->group;
        pack(&own, own.keys, rows_of(job, KEY, head, 0, keys));
        pack(&own, own.keys_by_depth, transposed(rows_of(job, KEY, head, 0, keys)));
        pack(&own, own.values, transposed(rows_of(job, VALUE, head, 0, keys)));
        memset(own.key_sums, 0, (size_t)(shape->depth * stride) * sizeof(real));
        memset(own.value_sums, 0, (size_t)(shape->value_depth * stride) * sizeof(real));
        for (int64_t part = 0; part < shape->group * each; part++) {
            const int64_t top = cut(shape->queries, each, part % each);
            differentiate_block(job, &own, head + part / each, top,
                                cut(shape->queries, each, part % each + 1) - top);
        }
        put_transposed(&own, gradient_rows(job, KEY, key_head * keys, keys), own.key_sums, stride);
        put_transposed(&own, gradient_rows(job, VALUE, key_head * keys, keys), own.value_sums,
                       stride);
    }
}

static void run(tf_launch *launch, job *job, const int64_t *words, double scale) {
    const geometry *shape = job->shape = (const geometry *)words;
    job->launch = launch;
    job->scale = (real)scale;
    job->query_parts = parts(shape->queries, BLOCK_QUERIES);
    carver size = {0};
    scratch_in(&size, job);
    if (!tf_reserve(launch, 0, (int64_t)size.next)) return;
    const int64_t heads = shape->batches * shape->heads;
    const int64_t cost = shape->queries * shape->keys * (shape->depth / 8 + 2);
    if (job->gradients[0])
        tf_share(launch, differentiate_key_heads, job, heads / shape->group, 3 * cost);
    else
        tf_share(launch, attend_parts, job, heads * job->query_parts, cost / job->query_parts);
}

TF_ENTRY void attend(tf_launch *launch, const real *query, const real *key, const real *value,
                     const real *mask, real *out, const int64_t *geometry, double scale) {
    run(launch, &(job){.matrices = {query, key, value, mask, out}}, geometry, scale);
}

TF_ENTRY void attend_backward(tf_launch *launch, const real *query, const real *key,
                              const real *value, const real *mask, const real *out_gradient,
                              real *query_gradient, real *key_gradient, real *value_gradient,
                              const int64_t *geometry, double scale) {
    job job = {.matrices = {query, key, value, mask, out_gradient},
               .gradients = {query_gradient, key_gradient, value_gradient}};
    run(launch, &job, geometry, scale);
}
