/* Byte-pair encoding of one word, in n log n steps. */
#include "text_work.h"

/* A doubly linked list. A symbol that was merged into the one before it has no id. */
typedef struct symbol {
    uint32_t id, before, after;
} symbol;

static void add_symbol(tf_work *work, uint32_t id) {
    symbol *slot = tf_reserve(work, &work->symbols, 1, sizeof *slot);
    if (!slot) return;
    uint32_t index = (uint32_t)work->symbols.count++;
    *slot = (symbol){id, index - 1, TF_ABSENT};
    if (index) slot[-1].after = index;
}

/* An unknown symbol is written only when the next known one comes, so that a run can fuse. */
static void add_or_owe(tf_work *work, uint32_t id, int *owes_unknown) {
    int is_unknown = id == TF_ABSENT;
    if (*owes_unknown && !(is_unknown && tf_text.fuses_unknown)) add_symbol(work, tf_text.unknown);
    if (!is_unknown) add_symbol(work, id);
    *owes_unknown = is_unknown && tf_text.unknown != TF_ABSENT;
}

static int add_fallback(tf_work *work, uint32_t code) {
    uint8_t bytes[4];
    int length = tf_write_utf8(code, bytes);
    for (int index = 0; index < length; index++)
        if (tf_optional(&tf_text.byte_ids, bytes[index]) == TF_ABSENT) return 0;
    for (int index = 0; index < length; index++)
        add_symbol(work, tf_optional(&tf_text.byte_ids, bytes[index]));
    return 1;
}

static int compare(const uint8_t *bytes, size_t count, tf_token token) {
    for (size_t index = 0; index < count && index < token.length; index++)
        if (bytes[index] != token.bytes[index]) return bytes[index] - token.bytes[index];
    return (count > token.length) - (count < token.length);
}

static uint32_t whole_word(const uint8_t *bytes, size_t count) {
    for (uint32_t low = 0, high = tf_text.words.count; low < high;) {
        uint32_t middle = low + (high - low) / 2, id = tf_at(&tf_text.words, middle);
        int order = compare(bytes, count, tf_text_token(id));
        if (!order) return id;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return TF_ABSENT;
}

static void add_characters(tf_work *work, tf_span word, int *owes_unknown) {
    for (; word.at < word.end; word.at++) {
        uint32_t code = tf_code(*word.at), id = tf_look_up(&tf_text.characters, 0, code);
        if (id != TF_ABSENT || !add_fallback(work, code)) add_or_owe(work, id, owes_unknown);
    }
}

static void add_bytes(tf_work *work, tf_span word, int *owes_unknown) {
    uint8_t *bytes = tf_reserve(work, &work->bytes, 4 * (uint64_t)(word.end - word.at), 1);
    if (!bytes) return;
    size_t count = 0;
    while (word.at < word.end) count += (size_t)tf_write_utf8(tf_code(*word.at++), bytes + count);
    uint32_t id = whole_word(bytes, count);
    if (id != TF_ABSENT) add_symbol(work, id);
    for (size_t index = 0; id == TF_ABSENT && index < count; index++)
        add_or_owe(work, tf_optional(&tf_text.byte_ids, bytes[index]), owes_unknown);
}

static uint32_t rank_at(const symbol *symbols, uint32_t index) {
    if (index == TF_ABSENT) return TF_ABSENT;
    symbol left = symbols[index];
    if (left.id == TF_ABSENT || left.after == TF_ABSENT) return TF_ABSENT;
    return tf_look_up(&tf_text.ranks, left.id, symbols[left.after].id);
}

static void offer(tf_work *work, uint32_t index) {
    uint32_t rank = rank_at(work->symbols.data, index);
    if (rank != TF_ABSENT) tf_push(work, (uint64_t)rank << 32 | index);
}

void tf_encode_word(tf_work *work, tf_span word) {
    int owes_unknown = 0;
    work->symbols.count = 0;
    (tf_text_decoding.has_fallback ? add_characters : add_bytes)(work, word, &owes_unknown);
    if (owes_unknown) add_symbol(work, tf_text.unknown);
    if (!work->symbols.count) return;

    symbol *symbols = work->symbols.data;
    for (uint32_t index = 0; index < work->symbols.count; index++) offer(work, index);
    while (work->heap.count) {
        uint64_t key = tf_pop(work);
        uint32_t index = (uint32_t)key, rank = (uint32_t)(key >> 32);
        if (rank_at(symbols, index) != rank) continue; /* one of the pair has merged since */
        symbol *left = &symbols[index], *right = &symbols[left->after];
        *left = (symbol){tf_at(&tf_text.merged, rank), left->before, right->after};
        right->id = TF_ABSENT;
        if (left->after != TF_ABSENT) symbols[left->after].before = index;
        offer(work, left->before);
        offer(work, index);
    }
    for (uint32_t index = 0; index != TF_ABSENT; index = symbols[index].after)
        tf_add_id(work, symbols[index].id);
}
