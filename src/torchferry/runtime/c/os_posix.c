/* The OS layer for Linux, Android, iOS, macOS and other POSIX systems. */
#ifndef _WIN32
#include "posix.h"
#endif

#include "os.h"

#ifndef _WIN32

/* A multiple of every page size in use: 4, 16 and 64 KB. */
#define MAPPING_GRANULE 65536
#define SECOND 1000000000L
/* Metal wires the pages that it wraps, and private ones may then be copied. */
#ifdef __APPLE__
#define FILE_MAPPING MAP_SHARED
#else
#define FILE_MAPPING MAP_PRIVATE
#endif

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec);
}

void *tf_os_allocate(size_t bytes) {
    void *memory = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void tf_os_release(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes ? bytes : 1);
}

void tf_os_mutex_init(tf_mutex *mutex) {
    pthread_mutex_init((void *)mutex, NULL);
}
void tf_os_mutex_destroy(tf_mutex *mutex) {
    pthread_mutex_destroy((void *)mutex);
}
void tf_os_lock(tf_mutex *mutex) {
    pthread_mutex_lock((void *)mutex);
}
void tf_os_unlock(tf_mutex *mutex) {
    pthread_mutex_unlock((void *)mutex);
}
void tf_os_condition_init(tf_condition *condition) {
    pthread_cond_init((void *)condition, NULL);
}
void tf_os_condition_destroy(tf_condition *condition) {
    pthread_cond_destroy((void *)condition);
}
void tf_os_wait(tf_condition *condition, tf_mutex *mutex) {
    pthread_cond_wait((void *)condition, (void *)mutex);
}

int tf_os_wait_for(tf_condition *condition, tf_mutex *mutex, int milliseconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += milliseconds % 1000 * 1000000L;
    end.tv_sec += milliseconds / 1000 + end.tv_nsec / SECOND;
    end.tv_nsec %= SECOND;
    return pthread_cond_timedwait((void *)condition, (void *)mutex, &end);
}

void tf_os_wake_all(tf_condition *condition) {
    pthread_cond_broadcast((void *)condition);
}

static void *enter_thread(void *argument) {
    tf_thread *thread = argument;
    thread->entry(thread->argument);
    return NULL;
}

int tf_os_thread_start(tf_thread *thread) {
    return pthread_create((void *)&thread->handle, NULL, enter_thread, thread);
}

void tf_os_thread_join(tf_thread *thread) {
    pthread_t handle;
    __builtin_memcpy(&handle, &thread->handle, sizeof handle);
    pthread_join(handle, NULL);
}
void tf_os_yield(void) {
    sched_yield();
}
int64_t tf_os_process_id(void) {
    return getpid();
}

int64_t tf_os_now(void) {
    struct timespec time = {0};
#ifdef __linux__
    clock_gettime(CLOCK_REALTIME_COARSE, &time); /* which also stamps files */
#else
    clock_gettime(CLOCK_REALTIME, &time);
#endif
    return nanoseconds(time);
}

/* getentropy is not in Android 7 or glibc 2.17, and was not public on iOS. */
int tf_os_entropy(uint64_t *bits) {
#ifdef __APPLE__
    arc4random_buf(bits, sizeof *bits);
    return 0;
#else
    int file = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 1;
    long length = read(file, bits, sizeof *bits);
    close(file);
    return length != sizeof *bits;
#endif
}

#ifndef __linux__
int tf_os_processor_count(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
}
#endif

#ifdef __APPLE__
/* Zero on systems that are too old to know the name. */
static int32_t setting(const char *name) {
    int32_t value = 0;
    size_t bytes = sizeof value;
    return sysctlbyname(name, &value, &bytes, NULL, 0) == 0 ? value : 0;
}

int tf_os_fast_processor_count(void) {
    int32_t count = setting("hw.perflevel0.logicalcpu");
    return count > 0 ? count : tf_os_processor_count();
}

uint32_t tf_os_arm_features(void) {
    return (setting("hw.optional.arm.FEAT_DotProd") ? TF_DOTPROD : 0) |
           (setting("hw.optional.arm.FEAT_I8MM") ? TF_I8MM : 0);
}
#elif defined(__linux__)
/* A processor's speed, where the fastest has 1024; that too if the system does not say. */
static int capacity(int processor) {
    char path[64] = "/sys/devices/system/cpu/cpu", text[8] = {0}, *end = path;
    while (*end) end++;
    for (int unit = 1000; unit; unit /= 10)
        if (processor >= unit || unit == 1) *end++ = (char)('0' + processor / unit % 10);
    memcpy(end, "/cpu_capacity", sizeof "/cpu_capacity");
    int file = open(path, O_RDONLY | O_CLOEXEC), number = 0;
    if (file < 0) return 1024;
    long length = read(file, text, sizeof text);
    close(file);
    for (long at = 0; at < length && text[at] >= '0' && text[at] <= '9'; at++)
        number = number * 10 + text[at] - '0';
    return number ? number : 1024;
}

/* Of the processors that this process may use, which a container or Android may limit. */
static int count_processors(int least_capacity) {
    enum { MASK_WORDS = 128 };
    uint64_t mask[MASK_WORDS] = {0};
    int count = 0;
    if (sched_getaffinity(0, sizeof mask, (void *)mask) == 0)
        for (int processor = 0; processor < 64 * MASK_WORDS; processor++)
            if (mask[processor / 64] >> processor % 64 & 1)
                count += !least_capacity || capacity(processor) >= least_capacity;
    return count;
}

int tf_os_processor_count(void) {
    int count = count_processors(0);
    return count > 0 ? count : 1;
}

int tf_os_fast_processor_count(void) {
    int count = count_processors(512);
    return count > 0 ? count : tf_os_processor_count();
}

#ifdef __aarch64__
uint32_t tf_os_arm_features(void) {
    enum { FEATURES = 16, MORE_FEATURES = 26, DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };
    return (getauxval(FEATURES) & DOTPROD_BIT ? TF_DOTPROD : 0) |
           (getauxval(MORE_FEATURES) & I8MM_BIT ? TF_I8MM : 0);
}
#endif
#else
int tf_os_fast_processor_count(void) {
    return tf_os_processor_count();
}

uint32_t tf_os_arm_features(void) {
    return 0;
}
#endif

int tf_os_open(const char *utf8_path, int64_t *file) {
    /* Without O_NONBLOCK, the path of a named pipe would hang here instead of failing later. */
    *file = open(utf8_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return *file < 0;
}

void tf_os_close(int64_t file) {
    close((int)file);
}

/* By seeking, because the App Store asks for a privacy declaration from any caller of fstat. */
int tf_os_file_length(int64_t file, uint64_t *length) {
    if (file != (int)file) return 1;
    int64_t position = lseek((int)file, 0, SEEK_CUR);
    if (position < 0) return 1;
    int64_t end = lseek((int)file, 0, SEEK_END);
    if (lseek((int)file, position, SEEK_SET) < 0 || end < 0) return 1;
    *length = (uint64_t)end;
    return 0;
}

int tf_os_watch(int64_t file, tf_watch *watch) {
    *watch = (tf_watch){.file = -1, .is_unsure = 1};
    if (file == (int)file) watch->file = fcntl((int)file, F_DUPFD_CLOEXEC, 0);
    return watch->file < 0;
}

#ifdef __APPLE__
/* Without fstat, the kernel's events tell. Their queue does not pass to a forked child. */
enum { QUEUE, QUEUE_OWNER };

static int open_queue(tf_watch *watch) {
    const struct kevent wanted = {.ident = (uintptr_t)watch->file,
                                  .filter = EVFILT_VNODE,
                                  .flags = EV_ADD | EV_CLEAR,
                                  .fflags = NOTE_WRITE | NOTE_EXTEND | NOTE_ATTRIB};
    int queue = kqueue();
    if (queue < 0) return 1;
    if (kevent(queue, &wanted, 1, NULL, 0, NULL)) {
        close(queue);
        return 1;
    }
    watch->seen[QUEUE] = queue;
    watch->seen[QUEUE_OWNER] = getpid();
    return 0;
}

int tf_os_may_have_changed(tf_watch *watch) {
    if (watch->seen[QUEUE_OWNER] != getpid()) {
        open_queue(watch);
        return 1;
    }
    struct kevent event;
    return kevent((int)watch->seen[QUEUE], NULL, 0, &event, 1, &(struct timespec){0}) != 0;
}

void tf_os_unwatch(tf_watch *watch) {
    if (watch->seen[QUEUE_OWNER] == getpid()) close((int)watch->seen[QUEUE]);
    close((int)watch->file);
}
#else
int tf_os_may_have_changed(tf_watch *watch) {
    const int64_t now = tf_os_now();
    struct stat facts;
    if (fstat((int)watch->file, &facts)) return 1;
    const int64_t stamp[] = {facts.st_size, nanoseconds(facts.st_mtim), nanoseconds(facts.st_ctim)};
    return tf_is_stamp_new(watch, stamp, now);
}

void tf_os_unwatch(tf_watch *watch) {
    close((int)watch->file);
}
#endif

int tf_os_map(int64_t file, uint64_t offset, size_t bytes, tf_mapping *mapping) {
    size_t lead = offset % MAPPING_GRANULE;
    if (file != (int)file || offset > INT64_MAX || bytes > SIZE_MAX - lead) return 1;
    void *base = mmap(NULL, lead + bytes, PROT_READ, FILE_MAPPING, (int)file, offset - lead);
    if (base == MAP_FAILED) return 1;
    *mapping = (tf_mapping){.data = (char *)base + lead, .base = base, .bytes = lead + bytes};
    return 0;
}

void tf_os_unmap(tf_mapping *mapping) {
    if (mapping->base) munmap(mapping->base, mapping->bytes);
    *mapping = (tf_mapping){0};
}

#endif
