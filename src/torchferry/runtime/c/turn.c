#include "turn.h"

void tf_turn_init(tf_turn *turn) {
    tf_os_mutex_init(&turn->mutex);
    tf_os_condition_init(&turn->changed);
    turn->is_taken = turn->waiting = 0;
    __atomic_store_n(&turn->process, (int32_t)tf_os_process_id(), __ATOMIC_RELEASE);
}

/* The threads that held or awaited the lock do not exist in a forked child, so its first thread
 * to come here makes a new one. */
static void adopt(tf_turn *turn) {
    const int32_t own = (int32_t)tf_os_process_id();
    for (int32_t seen; (seen = __atomic_load_n(&turn->process, __ATOMIC_ACQUIRE)) != own;) {
        if (seen == -own || !__atomic_compare_exchange_n(&turn->process, &seen, -own, 0,
                                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            tf_os_yield();
            continue;
        }
        turn->inheritance |= TF_FORKED | (turn->is_taken ? TF_FORKED_IN_A_TURN : 0);
        tf_turn_init(turn);
    }
}

void tf_turn_destroy(tf_turn *turn) {
    adopt(turn);
    tf_os_condition_destroy(&turn->changed);
    tf_os_mutex_destroy(&turn->mutex);
}

void tf_turn_lock(tf_turn *turn) {
    adopt(turn);
    tf_os_lock(&turn->mutex);
}

void tf_turn_unlock(tf_turn *turn) {
    tf_os_unlock(&turn->mutex);
}

int tf_turn_take(tf_turn *turn, const int64_t *since, const uint32_t *flag) {
    tf_turn_lock(turn);
    for (int is_late = 0; turn->is_taken && !is_late && !(flag && *flag);) {
        turn->waiting++;
        if (since)
            is_late = tf_os_wait_for(&turn->changed, &turn->mutex, TF_SLICE_MILLISECONDS) ||
                      tf_is_slice_over(since);
        else
            tf_os_wait(&turn->changed, &turn->mutex);
        turn->waiting--;
    }
    int takes = !turn->is_taken && !(flag && *flag);
    if (takes) turn->is_taken = 1;
    tf_turn_unlock(turn);
    return takes;
}

static void wake_and_unlock(tf_turn *turn) {
    if (turn->waiting) tf_os_wake_all(&turn->changed);
    tf_turn_unlock(turn);
}

void tf_turn_give(tf_turn *turn) {
    tf_os_lock(&turn->mutex);
    turn->is_taken = 0;
    wake_and_unlock(turn);
}

void tf_turn_signal(tf_turn *turn, uint32_t *flag) {
    tf_os_lock(&turn->mutex);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    wake_and_unlock(turn);
}
