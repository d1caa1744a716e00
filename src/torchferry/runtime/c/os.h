/* All that the runtime asks of the operating system. Functions that can fail return 0 on success.
 */
#ifndef TF_OS_H
#define TF_OS_H

#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <string.h>
#else
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
#endif

/* Zeroed, page-aligned memory that costs nothing until it is touched; null on failure. */
void *tf_os_allocate(size_t bytes);
void tf_os_release(void *memory, size_t bytes);

/* Opaque, and large enough for every system, so that no system header is needed. */
typedef struct tf_mutex {
    uint64_t storage[8];
} tf_mutex;
typedef struct tf_condition {
    uint64_t storage[8];
} tf_condition;

void tf_os_mutex_init(tf_mutex *mutex);
void tf_os_mutex_destroy(tf_mutex *mutex);
void tf_os_lock(tf_mutex *mutex);
void tf_os_unlock(tf_mutex *mutex);
void tf_os_condition_init(tf_condition *condition);
void tf_os_condition_destroy(tf_condition *condition);
void tf_os_wait(tf_condition *condition, tf_mutex *mutex);
/* Returns nonzero if the time ran out. */
int tf_os_wait_for(tf_condition *condition, tf_mutex *mutex, int milliseconds);
void tf_os_wake_all(tf_condition *condition);

/* The caller sets `entry` and `argument`, and keeps the structure in place until the join. */
typedef struct tf_thread {
    void (*entry)(void *argument);
    void *argument;
    void *handle;
} tf_thread;

int tf_os_thread_start(tf_thread *thread);
void tf_os_thread_join(tf_thread *thread);
void tf_os_yield(void);
int tf_os_processor_count(void);
/* Without the efficiency cores, where the system tells them apart. */
int tf_os_fast_processor_count(void);
enum { TF_DOTPROD = 1, TF_I8MM = 2, TF_VNNI = 4 };
/* Only on arm64. */
uint32_t tf_os_arm_features(void);
/* Nanoseconds on the wall clock. It is quick to read, and may lag by a tick of the scheduler. */
int64_t tf_os_now(void);
/* Changes across a fork, which leaves threads behind. */
int64_t tf_os_process_id(void);
/* Fresh bits from the system's generator, other ones in a forked child. */
int tf_os_entropy(uint64_t *bits);

/* A file is a descriptor, or a HANDLE on Windows. */
int tf_os_open(const char *utf8_path, int64_t *file);
void tf_os_close(int64_t file);
/* Leaves the file's position as it was. */
int tf_os_file_length(int64_t file, uint64_t *length);

/* Follows a file itself, whatever becomes of its name and of the caller's descriptor. */
typedef struct tf_watch {
    int64_t file;
    int64_t seen[3]; /* as the system needs it */
    int is_unsure;
} tf_watch;

int tf_os_watch(int64_t file, tf_watch *watch);
/* Whether the file may have been written since this was last asked, as it may the first time. A
 * file that was only renamed or touched may count too. */
int tf_os_may_have_changed(tf_watch *watch);
void tf_os_unwatch(tf_watch *watch);

/* For systems that only stamp a file: `stamp` is its length, and the times of its last write and
 * last change. Both come from a clock that moves in ticks, of two seconds on some disks, so a write
 * in the tick of the stamp would not show. */
static inline int tf_is_stamp_new(tf_watch *watch, const int64_t *stamp, int64_t now) {
    const int64_t millisecond = 1000000, age = now - stamp[2];
    int is_new = watch->is_unsure;
    for (int at = 0; at < 3; at++) {
        is_new |= watch->seen[at] != stamp[at];
        watch->seen[at] = stamp[at];
    }
    if (!is_new) return 0;
    const int64_t tick = (uint64_t)stamp[2] % (10 * millisecond) ? 0 : 2000 * millisecond;
    watch->is_unsure = age <= tick && age > -20 * millisecond;
    return 1;
}

typedef struct tf_mapping {
    const void *data; /* the byte at the offset asked for */
    void *base;
    size_t bytes;
} tf_mapping;

/* Maps read-only, from any offset. The mapping outlives the file's descriptor. */
int tf_os_map(int64_t file, uint64_t offset, size_t bytes, tf_mapping *mapping);
void tf_os_unmap(tf_mapping *mapping);

#endif
