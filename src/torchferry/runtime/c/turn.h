/* A lock that can be waited for in slices, and that a fork does not leave taken. */
#ifndef TF_TURN_H
#define TF_TURN_H

#include "os.h"

enum { TF_FORKED = 1, TF_FORKED_IN_A_TURN = 2 };

typedef struct tf_turn {
    tf_mutex mutex;
    tf_condition changed;
    int32_t process; /* the one in which those two work; atomic */
    int is_taken, waiting;
    int inheritance; /* what a fork left to put right; whoever has the turn clears it */
} tf_turn;

void tf_turn_init(tf_turn *turn);
void tf_turn_destroy(tf_turn *turn);

/* The mutex itself, which is only ever held for a moment. */
void tf_turn_lock(tf_turn *turn);
void tf_turn_unlock(tf_turn *turn);

/* Returns 0 if the slice that began at `*since` ends first, or once `tf_turn_signal` has set
 * `*flag`. Either may be null. */
int tf_turn_take(tf_turn *turn, const int64_t *since, const uint32_t *flag);
void tf_turn_give(tf_turn *turn);
void tf_turn_signal(tf_turn *turn, uint32_t *flag);

#define TF_SLICE_MILLISECONDS 100

/* It also is if the clock has been set back. */
static inline int tf_is_slice_over(const int64_t *since) {
    return since && (uint64_t)(tf_os_now() - *since) >= TF_SLICE_MILLISECONDS * 1000000u;
}

#endif
