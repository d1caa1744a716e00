#include "sorting.h"

#include "keys.h"

enum { SHORT_RUN = 8 };

static void merge(const entry *from, entry *to, int64_t start, int64_t middle, int64_t end) {
    int64_t left = start, right = middle;
    while (left < middle && right < end) {
        int is_right = from[right].key < from[left].key;
        to[start++] = from[is_right ? right : left];
        right += is_right, left += !is_right;
    }
    while (left < middle) to[start++] = from[left++];
    while (right < end) to[start++] = from[right++];
}

static void sort(entry *entries, entry *spare, int64_t count) {
    for (int64_t next = 1; next < count; next++) {
        entry moving = entries[next];
        int64_t at = next;
        for (; at % SHORT_RUN && moving.key < entries[at - 1].key; at--)
            entries[at] = entries[at - 1];
        entries[at] = moving;
    }
    entry *from = entries, *to = spare;
    for (int64_t run = SHORT_RUN; run < count; run *= 2) {
        for (int64_t start = 0; start < count; start += 2 * run) {
            int64_t middle = start + run, end = middle + run;
            merge(from, to, start, middle < count ? middle : count, end < count ? end : count);
        }
        entry *merged = to;
        to = from, from = merged;
    }
    if (from != entries)
        for (int64_t at = 0; at < count; at++) entries[at] = from[at];
}

/* Each time that the room fills, the best stay, and the worst of those is the one to beat. */
void tf_sort(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t wanted,
             int64_t room, int is_real, int descends) {
    if (wanted <= 0) return;
    entry *entries = (entry *)work, *spare = entries + room;
    int64_t held = 0, bar = INT64_MAX, flip = descends ? -1 : 0;
    for (int64_t place = 0; place < count; place++) {
        int64_t key = key_of(elements, place, is_real) ^ flip;
        if (key >= bar && place > room) continue;
        if (held == room) {
            sort(entries, spare, held);
            held = wanted, bar = entries[wanted - 1].key;
        }
        entries[held++] = (entry){key, place};
    }
    sort(entries, spare, held);
    for (int64_t at = 0; at < wanted; at++) order[at] = entries[at].place;
}

void tf_sort_rows(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t width,
                  int is_real) {
    entry *entries = (entry *)work;
    for (int64_t at = 0; at < count; at++) entries[at].place = at;
    for (int64_t column = width - 1; column >= 0; column--) {
        for (int64_t at = 0; at < count; at++)
            entries[at].key = key_of(elements, entries[at].place * width + column, is_real);
        sort(entries, entries + count, count);
    }
    for (int64_t at = 0; at < count; at++) order[at] = entries[at].place;
}

/* A comparison with NaN moves to the right, as in PyTorch. */
void tf_bisect(const void *sorted, const void *elements, int64_t *places, int64_t length,
               int64_t count, int is_real, int goes_after) {
    for (int64_t at = 0; at < count; at++) {
        int64_t key = key_of(elements, at, is_real), low = 0, high = length;
        while (low < high) {
            int64_t middle = low + (high - low) / 2, other = key_of(sorted, middle, is_real);
            int is_nan = is_real && other == INT64_MAX;
            if (is_nan || other < key || (goes_after && other == key))
                low = middle + 1;
            else
                high = middle;
        }
        places[at] = low;
    }
}
