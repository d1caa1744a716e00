#include "lock.h"

void tf_lock_init(tf_lock *lock) {
    tf_os_mutex_init(&lock->mutex);
    tf_os_condition_init(&lock->changed);
    lock->is_taken = lock->waiting = 0;
    __atomic_store_n(&lock->process, (int32_t)tf_os_process_id(), __ATOMIC_RELEASE);
}

/* The threads that held or awaited the lock do not exist in a forked child, so its first thread
 * to come here makes a new one. */
static void adopt(tf_lock *lock) {
    const int32_t own = (int32_t)tf_os_process_id();
    for (int32_t seen; (seen = __atomic_load_n(&lock->process, __ATOMIC_ACQUIRE)) != own;) {
        if (seen == -own || !__atomic_compare_exchange_n(&lock->process, &seen, -own, 0,
                                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            tf_os_yield();
            continue;
        }
        lock->inheritance |= TF_FORKED | (lock->is_taken ? TF_FORKED_WHILE_LOCKED : 0);
        tf_lock_init(lock);
    }
}

void tf_lock_destroy(tf_lock *lock) {
    adopt(lock);
    tf_os_condition_destroy(&lock->changed);
    tf_os_mutex_destroy(&lock->mutex);
}

void tf_lock_enter_mutex(tf_lock *lock) {
    adopt(lock);
    tf_os_lock(&lock->mutex);
}

void tf_lock_leave_mutex(tf_lock *lock) {
    tf_os_unlock(&lock->mutex);
}

int tf_lock_acquire(tf_lock *lock, const int64_t *since, const uint32_t *flag) {
    tf_lock_enter_mutex(lock);
    for (int is_late = 0; lock->is_taken && !is_late && !(flag && *flag);) {
        lock->waiting++;
        if (since)
            is_late = tf_os_wait_for(&lock->changed, &lock->mutex, TF_SLICE_MILLISECONDS) ||
                      tf_is_slice_over(since);
        else
            tf_os_wait(&lock->changed, &lock->mutex);
        lock->waiting--;
    }
    int takes = !lock->is_taken && !(flag && *flag);
    if (takes) lock->is_taken = 1;
    tf_lock_leave_mutex(lock);
    return takes;
}

static void wake_and_unlock(tf_lock *lock) {
    if (lock->waiting) tf_os_wake_all(&lock->changed);
    tf_lock_leave_mutex(lock);
}

void tf_lock_release(tf_lock *lock) {
    tf_os_lock(&lock->mutex);
    lock->is_taken = 0;
    wake_and_unlock(lock);
}

void tf_lock_signal(tf_lock *lock, uint32_t *flag) {
    tf_os_lock(&lock->mutex);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    wake_and_unlock(lock);
}
