/* A lock that can be waited for in slices, and that a fork does not leave taken. */
#ifndef TF_LOCK_H
#define TF_LOCK_H

#include "os.h"

enum { TF_FORKED = 1, TF_FORKED_WHILE_LOCKED = 2 };

typedef struct tf_lock {
    tf_mutex mutex;
    tf_condition changed;
    int32_t process; /* the one in which those two work; atomic */
    int is_taken, waiting;
    int inheritance; /* what a fork left to put right; whoever has the lock clears it */
} tf_lock;

void tf_lock_init(tf_lock *lock);
void tf_lock_destroy(tf_lock *lock);

/* The mutex itself, which is only ever held for a moment. */
void tf_lock_enter_mutex(tf_lock *lock);
void tf_lock_leave_mutex(tf_lock *lock);

/* Returns 0 if the slice that began at `*since` ends first, or once `tf_lock_signal` has set
 * `*flag`. Either may be null. */
int tf_lock_acquire(tf_lock *lock, const int64_t *since, const uint32_t *flag);
void tf_lock_release(tf_lock *lock);
void tf_lock_signal(tf_lock *lock, uint32_t *flag);

#define TF_SLICE_MILLISECONDS 100

/* It also is if the clock has been set back. */
static inline int tf_is_slice_over(const int64_t *since) {
    return since && (uint64_t)(tf_os_now() - *since) >= TF_SLICE_MILLISECONDS * 1000000u;
}

#endif
