/* UTF-8, and normalisation form C. */
#include "text_work.h"

/* Hangul syllables are composed by arithmetic. */
enum { SYLLABLE = 0xAC00, LEAD = 0x1100, VOWEL = 0x1161, TAIL = 0x11A7 };
enum { LEADS = 19, VOWELS = 21, TAILS = 28 };

int tf_utf8_length(const uint8_t *at, const uint8_t *end) {
    uint8_t lead = *at;
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return -1;
    int length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    /* These bounds rule out overlong forms, surrogates and what lies past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (int index = 1; index < length; index++, low = 0x80, high = 0xBF)
        if (index == end - at || at[index] < low || at[index] > high) return -index;
    return length;
}

int tf_is_utf8(const uint8_t *at, const uint8_t *end) {
    for (int length; at < end; at += length)
        if ((length = tf_utf8_length(at, end)) < 0) return 0;
    return 1;
}

size_t tf_add_utf8(tf_work *work, const uint8_t *bytes, size_t count, tf_char quoted) {
    if (!tf_reserve(work, &work->text, count, sizeof(tf_char))) return count;
    size_t at = 0;
    while (at < count) {
        int length = tf_utf8_length(bytes + at, bytes + count);
        if (length < 0) break;
        uint32_t code = bytes[at++] & (length == 1 ? 0x7F : 0x7F >> length);
        while (--length) code = code << 6 | (bytes[at++] & 0x3F);
        tf_add_char(work, &work->text, code | quoted);
    }
    return at;
}

int tf_write_utf8(uint32_t code, uint8_t *bytes) {
    int length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int index = length - 1; index; index--, code >>= 6) bytes[index] = 0x80 | (code & 0x3F);
    bytes[0] = (uint8_t)(length == 1 ? code : code | 0xFF00 >> length);
    return length;
}

static uint32_t class_of(tf_char character) {
    return tf_in_ranges(&tf_text.combining, tf_code(character));
}

static void flush_marks(tf_work *work) {
    while (work->heap.count) tf_add_char(work, &work->normal, tf_pop(work) & 0xFFFFFF);
}

/* Marks wait in the heap, which sorts them by class and then by arrival. */
static void add_in_order(tf_work *work, tf_char character) {
    uint64_t rank = class_of(character);
    if (rank) {
        tf_push(work, rank << 56 | (uint64_t)work->heap.count << 24 | character);
    } else {
        flush_marks(work);
        tf_add_char(work, &work->normal, character);
    }
}

/* Syllables stay whole, since they would only be put together again. */
static void decompose(tf_work *work, tf_span span) {
    const tf_lists *lists = &tf_text.decompositions;
    for (const tf_char *at = span.at; at < span.end; at++) {
        uint32_t list = tf_look_up(&tf_text.decomposed, 0, tf_code(*at));
        if (list == TF_ABSENT) {
            add_in_order(work, *at);
            continue;
        }
        for (uint32_t row = tf_at(&lists->starts, list); row < tf_at(&lists->starts, list + 1);
             row++)
            add_in_order(work, tf_at(&lists->items, row) | (*at & TF_QUOTED));
    }
    flush_marks(work);
}

static uint32_t composite(uint32_t first, uint32_t second) {
    if (first - LEAD < LEADS && second - VOWEL < VOWELS)
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TAILS;
    if (first - SYLLABLE < LEADS * VOWELS * TAILS && (first - SYLLABLE) % TAILS == 0 &&
        second - (TAIL + 1) < TAILS - 1)
        return first + second - TAIL;
    uint32_t group = tf_look_up(&tf_text.composed, 0, second);
    return group == TF_ABSENT ? TF_ABSENT : tf_look_up(&tf_text.composed, group, first);
}

void tf_compose(tf_work *work, tf_span span) {
    size_t start = work->normal.count;
    decompose(work, span);
    if (work->status) return;
    tf_char *all = work->normal.data, *kept = all + start, *starter = NULL;
    for (const tf_char *at = kept; at < all + work->normal.count; at++) {
        uint32_t rank = class_of(*at);
        int reaches = starter && (starter + 1 == kept || class_of(kept[-1]) < rank);
        uint32_t code = reaches ? composite(tf_code(*starter), tf_code(*at)) : TF_ABSENT;
        if (code != TF_ABSENT) {
            *starter = code | ((*starter | *at) & TF_QUOTED);
            continue;
        }
        if (!rank) starter = kept;
        *kept++ = *at;
    }
    work->normal.count = (size_t)(kept - all);
}
