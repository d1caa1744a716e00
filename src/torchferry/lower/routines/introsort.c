#include "introsort.h"

#include "keys.h"
#include "sorting.h"

enum { SHORT_SORT = 16, SHORT_SELECTION = 3 };

static entry *entries_of(const void *elements, int64_t *work, int64_t count, int is_real,
                         int descends) {
    entry *entries = (entry *)work;
    for (int64_t place = 0; place < count; place++)
        entries[place] = (entry){key_of(elements, place, is_real) ^ (descends ? -1 : 0), place};
    return entries;
}

static void swap(entry *one, entry *other) {
    entry kept = *one;
    *one = *other;
    *other = kept;
}

static void insertion_sort(entry *entries, int64_t count) {
    for (int64_t next = 1; next < count; next++) {
        entry moving = entries[next];
        int64_t at = next;
        for (; at && moving.key < entries[at - 1].key; at--) entries[at] = entries[at - 1];
        entries[at] = moving;
    }
}

/* Puts `moving` in place of `root` in a max-heap: the hole sinks to a leaf, and then rises. */
static void sift(entry *heap, int64_t count, int64_t root, entry moving) {
    int64_t hole = root;
    for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && heap[child + 1].key >= heap[child].key;
        heap[hole] = heap[child];
    }
    for (; hole > root && heap[(hole - 1) / 2].key < moving.key; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = moving;
}

static void heapify(entry *heap, int64_t count) {
    for (int64_t root = count / 2 - 1; root >= 0; root--) sift(heap, count, root, heap[root]);
}

/* Exchanges the heap's largest for an entry outside it. */
static void exchange_root(entry *heap, int64_t count, entry *outside) {
    entry moving = *outside;
    *outside = heap[0];
    sift(heap, count, 0, moving);
}

static void sort_heap(entry *heap, int64_t count) {
    while (--count > 0) exchange_root(heap, count, heap + count);
}

static entry *median_of(entry *a, entry *b, entry *c) {
    int rises = a->key < b->key;
    entry *low = rises ? a : b, *high = rises ? b : a;
    return high->key < c->key ? high : low->key < c->key ? c : low;
}

/* Hoare's scheme. Returns the length of the lower part. */
static int64_t partition(entry *entries, int64_t count) {
    swap(entries, median_of(entries + 1, entries + count / 2, entries + count - 1));
    const int64_t pivot = entries[0].key;
    for (int64_t left = 1, right = count - 1;; left++, right--) {
        while (entries[left].key < pivot) left++;
        while (entries[right].key > pivot) right--;
        if (left >= right) return left;
        swap(entries + left, entries + right);
    }
}

/* After so many partitions a heap takes over, so that no input takes quadratic time. */
static int depth_limit(int64_t count) {
    int depth = 0;
    for (; count > 1; count /= 2) depth += 2;
    return depth;
}

static void introsort(entry *entries, int64_t count, int depth) {
    while (count > SHORT_SORT) {
        if (!depth--) {
            heapify(entries, count);
            sort_heap(entries, count);
            return;
        }
        int64_t lower = partition(entries, count);
        introsort(entries + lower, count - lower, depth);
        count = lower;
    }
    insertion_sort(entries, count);
}

/* Brings the entry of this rank to its place, with none that is larger before it. */
static void introselect(entry *entries, int64_t count, int64_t rank) {
    for (int depth = depth_limit(count); count > SHORT_SELECTION; depth--) {
        if (!depth) {
            heapify(entries, rank + 1);
            for (int64_t at = rank + 1; at < count; at++)
                if (entries[at].key < entries[0].key)
                    exchange_root(entries, rank + 1, entries + at);
            swap(entries, entries + rank);
            return;
        }
        int64_t lower = partition(entries, count);
        if (rank < lower)
            count = lower;
        else
            entries += lower, count -= lower, rank -= lower;
    }
    insertion_sort(entries, count);
}

void tf_introsort(const void *elements, int64_t *order, int64_t *work, int64_t count, int is_real,
                  int descends, int is_stable) {
    if (is_stable) {
        tf_sort(elements, order, work, count, count, count, is_real, descends);
        return;
    }
    entry *entries = entries_of(elements, work, count, is_real, descends);
    introsort(entries, count, depth_limit(count));
    for (int64_t at = 0; at < count; at++) order[at] = entries[at].place;
}

void tf_topk(const void *elements, int64_t *order, int64_t *work, int64_t count, int64_t wanted,
             int is_real, int descends, int is_sorted, int by_heap) {
    if (wanted <= 0 || wanted > count) return;
    entry *entries = entries_of(elements, work, by_heap ? wanted : count, is_real, descends);
    if (by_heap) {
        heapify(entries, wanted);
        for (int64_t place = wanted; place < count; place++) {
            int64_t key = key_of(elements, place, is_real) ^ (descends ? -1 : 0);
            if (key < entries[0].key) sift(entries, wanted, 0, (entry){key, place});
        }
        sort_heap(entries, wanted);
    } else {
        introselect(entries, count, wanted - 1);
        if (is_sorted) introsort(entries, wanted - 1, depth_limit(wanted - 1));
    }
    for (int64_t at = 0; at < wanted; at++) order[at] = entries[at].place;
}

static void order_pair(entry *low, entry *high) {
    if (low->key > high->key) swap(low, high);
}

/* Sedgewick's partition, whose pivot ends between the two parts. */
void tf_quickselect(const void *elements, int64_t *place, int64_t *work, int64_t count,
                    int64_t rank, int is_real) {
    if (rank < 0 || rank >= count) return;
    entry *first = entries_of(elements, work, count, is_real, 0), *last = first + count - 1;
    const entry *wanted = first + rank;
    while (last - first > 1) {
        swap(first + 1, first + (last - first) / 2);
        order_pair(first + 1, last);
        order_pair(first, last);
        order_pair(first + 1, first);
        entry *left = first + 2, *right = last - 1;
        for (;; left++, right--) {
            while (left->key < first->key) left++;
            while (right->key > first->key) right--;
            if (right < left) break;
            swap(left, right);
        }
        swap(first, right);
        if (right <= wanted) first = left;
        if (right >= wanted) last = right - 1;
    }
    if (last - first == 1) order_pair(first, last);
    *place = wanted->place;
}
