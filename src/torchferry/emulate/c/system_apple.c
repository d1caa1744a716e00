/* Apple's system functions, where glibc's of the same name would not do. They refuse what they do
 * not know, so that a constant meant for Linux does not pass unnoticed. */
#include "foreign.h"

int open(const char *path, int flags, ...);
int fcntl(int file, int command, ...);
int munmap(void *address, size_t bytes);

/* Mappings start on an Arm Mac's page on x86-64 too, so that a run does not depend on luck. */
enum { APPLE_PAGE = 16384 };

static size_t in_whole_pages(size_t bytes) {
#ifdef __aarch64__
    return bytes + -bytes % APPLE_PAGE;
#else
    return bytes;
#endif
}

static void *apple_mmap(void *address, size_t bytes, int protection, int flags, int file,
                        int64_t offset) {
    enum { APPLE_MAP_ANON = 0x1000, MAP_NORESERVE = 0x4000, MAP_FIXED = 0x10 };
    enum { APPLE_MAP_SHARED = 1 };
    if (flags == APPLE_MAP_SHARED && protection == PROT_READ) flags = MAP_PRIVATE;
    if ((flags & ~APPLE_MAP_ANON) != MAP_PRIVATE || offset % APPLE_PAGE) return MAP_FAILED;
    flags = MAP_PRIVATE | (flags & APPLE_MAP_ANON ? MAP_ANONYMOUS | MAP_NORESERVE : 0);
    bytes = in_whole_pages(bytes);
    size_t room = bytes + 2 * APPLE_PAGE;
    if (!bytes || room < bytes) return MAP_FAILED;
    char *wide = mmap(address, room, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED) return MAP_FAILED;
    char *start = wide + -(uintptr_t)wide % APPLE_PAGE;
    void *mapped = mmap(start, bytes, protection, flags | MAP_FIXED, file, offset);
    char *end = mapped == MAP_FAILED ? start : start + bytes + -bytes % 4096;
    if (start > wide) munmap(wide, start - wide);
    munmap(end, wide + room - end);
    return mapped;
}

static int apple_munmap(void *address, size_t bytes) {
    return munmap(address, in_whole_pages(bytes));
}

static int apple_open(const char *path, int flags) {
    enum { APPLE_O_NONBLOCK = 0x4, APPLE_O_CLOEXEC = 0x1000000, O_NONBLOCK = 0x800 };
    if (flags & ~(APPLE_O_NONBLOCK | APPLE_O_CLOEXEC)) return -1;
    return open(path, flags & APPLE_O_NONBLOCK ? O_NONBLOCK : 0);
}

static long apple_sysconf(int name) {
    enum { APPLE_SC_NPROCESSORS_ONLN = 58 };
    return name == APPLE_SC_NPROCESSORS_ONLN ? tf_os_processor_count() : -1;
}

static int apple_sysctlbyname(const char *name, int32_t *value, const size_t *bytes) {
    if (*bytes != sizeof *value) return -1;
    if (strcmp(name, "hw.perflevel0.logicalcpu") == 0)
        *value = tf_os_fast_processor_count();
    else if (strcmp(name, "hw.optional.arm.FEAT_DotProd") == 0)
        *value = has_feature(TF_DOTPROD);
    else if (strcmp(name, "hw.optional.arm.FEAT_I8MM") == 0)
        *value = has_feature(TF_I8MM);
    else
        return -1;
    return 0;
}

static void apple_arc4random_buf(uint64_t *to, size_t bytes) {
    if (bytes != sizeof *to || tf_os_entropy(to)) __builtin_trap();
}

/* The last argument is on the stack on Apple's arm64, and is always 0. */
static int apple_fcntl(int file, int command) {
    enum { APPLE_F_DUPFD_CLOEXEC = 67, F_DUPFD_CLOEXEC = 1030 };
    return command == APPLE_F_DUPFD_CLOEXEC ? fcntl(file, F_DUPFD_CLOEXEC, 0) : -1;
}

/* A queue serves one file, whose stamps stand in for its events. */
enum { MOST_QUEUES = 64 };
static tf_watch queues[MOST_QUEUES];

typedef struct apple_event {
    uintptr_t file;
    int16_t filter;
    uint16_t flags;
    uint32_t kinds;
} apple_event;

static int apple_kqueue(void) {
    int queue = open("/dev/null", 0);
    return queue < MOST_QUEUES ? queue : -1;
}

static int apple_kevent(int queue, const apple_event *change, int change_count, void *events,
                        int room) {
    enum { EVFILT_VNODE = -4, ADD_AND_CLEAR = 0x21, WRITE_EXTEND_AND_ATTRIB = 0xe };
    if (!change_count) return room == 1 ? tf_os_may_have_changed(&queues[queue]) : -1;
    if (change_count != 1 || room || change->filter != EVFILT_VNODE ||
        change->flags != ADD_AND_CLEAR || change->kinds != WRITE_EXTEND_AND_ATTRIB)
        return -1;
    queues[queue] = (tf_watch){.file = (int64_t)change->file};
    tf_os_may_have_changed(&queues[queue]);
    return 0;
}

static void zero(void *memory, size_t bytes) {
    memset(memory, 0, bytes);
}

/* Never called, because the loader binds lazy imports at once. */
static void stub_binder(void) {
    __builtin_trap();
}

const stand_in stand_ins[] = {
    {"mmap", apple_mmap},
    {"munmap", apple_munmap},
    {"open", apple_open},
    {"sysconf", apple_sysconf},
    {"sysctlbyname", apple_sysctlbyname},
    {"arc4random_buf", apple_arc4random_buf},
    {"fcntl", apple_fcntl},
    {"kqueue", apple_kqueue},
    {"kevent", apple_kevent},
    {"__bzero", zero},
    {"dyld_stub_binder", stub_binder},
    {NULL, NULL},
};
