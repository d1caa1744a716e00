/* Attention over a KV cache, compiled once per instruction set. All sums are grouped by position in
 * the cache, so a token's result is the same whether it comes alone or within a chunk. */
#include "kv_attention.h"
#include "kv_attention_tiles.h"

/* For this many rows, a strip of float16 is widened once and not by each tile. */
#define WIDENING_ROWS (3 * MOST_ROWS)

TF_INLINE int64_t rounded_up(int64_t count, int64_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

TF_INLINE char *element(const tf_cached_attention *a, void *cache, int64_t index) {
    return (char *)cache + index * (a->is_half ? 2 : 4);
}

TF_INLINE char *key_at(const tf_cached_attention *a, int64_t head, int64_t position) {
    const int64_t lane = position & (TF_STRIP - 1);
    const int64_t strip = head * rounded_up(a->context, TF_STRIP) + position - lane;
    return element(a, a->key_cache, strip * a->keys.depth + lane);
}

TF_INLINE int64_t value_width(const tf_cached_attention *a) {
    return rounded_up(a->values.depth, TF_DEPTH_MULTIPLE);
}

TF_INLINE char *value_at(const tf_cached_attention *a, int64_t head, int64_t position) {
    return element(a, a->value_cache, (head * a->context + position) * value_width(a));
}

TF_INLINE const float *row_of(const tf_heads *heads, int64_t token, int64_t head) {
    return heads->first + token * heads->token_stride + head * heads->head_stride;
}

TF_INLINE void write_row(void *to, int64_t step, const float *from, int64_t count, int is_half) {
    int64_t at = 0;
    if (!is_half) {
        for (; at < count; at++) ((float *)to)[at * step] = from[at];
        return;
    }
    for (; at + TF_LANES <= count; at += TF_LANES) {
        uint16_t halves[TF_LANES];
        store_halves(halves, load(from + at));
        EACH(lane, TF_LANES)((uint16_t *)to)[(at + lane) * step] = tf_cached_half(halves[lane]);
    }
    for (; at < count; at++) ((uint16_t *)to)[at * step] = tf_cached_half(tf_to_float16(from[at]));
}

static TF_TARGET void append(const tf_cached_attention *given, int64_t head) {
    const tf_cached_attention a = *given;
    for (int64_t token = 0; token < a.keys.tokens; token++) {
        write_row(key_at(&a, head, a.start + token), TF_STRIP, row_of(&a.keys, token, head),
                  a.keys.depth, a.is_half);
        write_row(value_at(&a, head, a.start + token), 1, row_of(&a.values, token, head),
                  a.values.depth, a.is_half);
    }
}

/* Some rows of one head, and their working memory. Positions fit 32 bits. */
typedef struct block {
    int64_t rows;
    int32_t first[TF_BLOCK_QUERIES], end[TF_BLOCK_QUERIES]; /* the positions that each row sees */
    int64_t origin, score_stride; /* a row of scores starts at position `origin` */
    float *queries, *sums, *scores, *widened;
} block;

TF_INLINE void choose_strip(strip_matmul *p, const block *b, const void *strip, int is_half) {
    p->right = strip;
    p->is_half = is_half;
    if (!is_half || b->rows < WIDENING_ROWS) return;
    float *widened = b->widened;
    for (int64_t at = 0, count = p->depth * p->columns; at < count; at += TF_LANES)
        store(widened + at, load_halves((const uint16_t *)strip + at));
    p->right = widened;
    p->is_half = 0;
}

TF_INLINE int64_t strip_of(int64_t position) {
    return position & -TF_STRIP;
}

TF_INLINE void find_scores(const tf_cached_attention *a, int64_t head, const block *b) {
    const int64_t depth = a->keys.depth;
    strip_matmul p = {
        .left_stride = depth, .out_stride = b->score_stride, .depth = depth, .columns = TF_STRIP};
    for (int64_t strip = b->origin; strip < b->end[b->rows - 1]; strip += TF_STRIP) {
        choose_strip(&p, b, key_at(a, head, strip), a->is_half);
        for (int64_t top = 0; top < b->rows; top += MOST_ROWS) {
            const int64_t rows = tf_min(MOST_ROWS, b->rows - top);
            if (strip + TF_STRIP <= b->first[top] || strip >= b->end[top + rows - 1]) continue;
            p.left = b->queries + top * depth;
            p.out = b->scores + top * b->score_stride + (strip - b->origin);
            multiply(&p, rows);
        }
    }
}

/* Softmax over scores[first..end), but for the division: it returns the sum. The rest of `count`
 * becomes zero. A NaN spreads through the sum. */
TF_INLINE float weigh(float *scores, int64_t first, int64_t end, int64_t count) {
    const int64_t low = strip_of(first), high = rounded_up(end, TF_STRIP);
    const floats lowest = splat(-TF_INFINITY);
    static const float places[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int64_t at = low; at < first; at++) scores[at] = -TF_INFINITY;
    for (int64_t at = end & -TF_LANES; at < high; at += TF_LANES)
        store(scores + at,
              CHOOSE(load(places) < (float)(int32_t)(end - at), load(scores + at), lowest));
    floats largest[4] = {lowest, lowest, lowest, lowest};
    for (int64_t at = low; at < high; at += 4 * TF_LANES)
        EACH(v, 4) largest[v] = at_least(load(scores + at + v * TF_LANES), largest[v]);
    const float maximum =
        largest_lane(at_least(at_least(largest[0], largest[1]), at_least(largest[2], largest[3])));
    floats total = splat(0);
    for (int64_t strip = low; strip < high; strip += TF_STRIP) {
        floats sum = splat(0);
        for (int at = 0; at < TF_STRIP; at += TF_LANES) {
            const floats weight = decay(load(scores + strip + at) - maximum);
            store(scores + strip + at, weight);
            sum += weight;
        }
        total += sum;
    }
    for (int64_t at = 0; at < low; at += TF_LANES) store(scores + at, splat(0));
    for (int64_t at = high; at < count; at += TF_LANES) store(scores + at, splat(0));
    return sum_of_lanes(total);
}

/* Only filled positions are read: whatever a failed call left past them may be NaN. */
TF_INLINE void sum_values(const tf_cached_attention *a, int64_t head, const block *b) {
    const int64_t width = value_width(a), filled = b->end[b->rows - 1];
    strip_matmul p = {.left_stride = b->score_stride, .out_stride = width, .columns = width};
    for (int64_t strip = b->origin; strip < filled; strip += TF_STRIP) {
        p.depth = tf_min(TF_STRIP, filled - strip);
        choose_strip(&p, b, value_at(a, head, strip), a->is_half);
        for (int64_t top = 0; top < b->rows; top += MOST_ROWS) {
            const int64_t rows = tf_min(MOST_ROWS, b->rows - top);
            p.depth = tf_min(TF_STRIP, b->end[top + rows - 1] - strip);
            if (strip + TF_STRIP <= b->first[top] || p.depth <= 0) continue;
            p.left = b->scores + top * b->score_stride + (strip - b->origin);
            p.out = b->sums + top * width;
            p.accumulates = strip > b->first[top];
            multiply(&p, rows);
        }
    }
}

TF_INLINE void scaled(float *restrict to, const float *restrict from, int64_t count, float factor) {
    int64_t at = 0;
    for (; at + TF_LANES <= count; at += TF_LANES) store(to + at, load(from + at) * factor);
    ONE_STEP_AT_A_TIME
    for (; at < count; at++) to[at] = from[at] * factor;
}

static TF_TARGET void attend(const tf_cached_attention *a, int64_t head, int64_t first_row,
                             int64_t rows, float *scratch) {
    const int64_t depth = a->keys.depth, width = value_width(a);
    const int64_t group = a->query.heads / a->keys.heads;
    block b = {.rows = rows, .queries = scratch};
    float *outs[TF_BLOCK_QUERIES], totals[TF_BLOCK_QUERIES];
    int64_t token = first_row / group, member = first_row % group;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t own = head * group + member, end = a->start + a->first_query + token + 1;
        b.first[row] = (int32_t)tf_max(end - a->window, 0);
        b.end[row] = (int32_t)end;
        scaled(b.queries + row * depth, row_of(&a->query, token, own), depth, a->scale);
        outs[row] = a->out + (token * a->query.heads + own) * a->values.depth;
        if (++member == group) member = 0, token++;
    }
    b.origin = strip_of(b.first[0]);
    const int64_t count = rounded_up(b.end[rows - 1], TF_STRIP) - b.origin;
    b.score_stride = count + TF_DEPTH_MULTIPLE; /* or rows would compete for one set of the cache */
    b.sums = b.queries + TF_BLOCK_QUERIES * depth;
    b.widened = b.sums + TF_BLOCK_QUERIES * width;
    b.scores = b.widened + TF_STRIP * tf_max(depth, width);

    find_scores(a, head, &b);
    for (int64_t row = 0; row < rows; row++)
        totals[row] = weigh(b.scores + row * b.score_stride, b.first[row] - b.origin,
                            b.end[row] - b.origin, count);
    sum_values(a, head, &b);
    for (int64_t row = 0; row < rows; row++)
        scaled(outs[row], b.sums + row * width, a->values.depth, 1 / totals[row]);
}

const tf_kv_kernels_kernels TF_OF_ISA(tf_kv_kernels) = {append, attend};
