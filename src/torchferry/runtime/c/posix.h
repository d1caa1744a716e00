/* What os_posix.c calls. Include it first. A system's own compiler brings its headers; torchferry
 * has none for phones, so it declares what they have in common with Linux and macOS. */
#ifndef TF_POSIX_H
#define TF_POSIX_H

#if __STDC_HOSTED__
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <stdlib.h>
#include <sys/event.h>
#include <sys/sysctl.h>
#elif defined(__linux__) && defined(__aarch64__)
#include <sys/auxv.h>
#endif
#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif
#ifndef MAP_ANONYMOUS
#define MAP_ANONYMOUS MAP_ANON
#endif
_Static_assert(sizeof(pthread_mutex_t) <= 64 && sizeof(pthread_cond_t) <= 64 &&
                   sizeof(pthread_t) <= sizeof(void *),
               "os.h leaves too little room for this system's threads");

#else
#include <stddef.h>
#include <stdint.h>

enum { PROT_READ = 1, PROT_WRITE = 2, MAP_PRIVATE = 2, SEEK_SET = 0, SEEK_CUR = 1, SEEK_END = 2 };
enum { CLOCK_REALTIME = 0 };
struct timespec {
    long tv_sec, tv_nsec;
};
#ifdef __APPLE__
enum { MAP_ANONYMOUS = 0x1000, MAP_NORESERVE = 0, O_NONBLOCK = 0x4, O_CLOEXEC = 0x1000000 };
enum { _SC_NPROCESSORS_ONLN = 58, F_DUPFD_CLOEXEC = 67 };
enum { EVFILT_VNODE = -4, EV_ADD = 1, EV_CLEAR = 0x20 };
enum { NOTE_WRITE = 2, NOTE_EXTEND = 4, NOTE_ATTRIB = 8 };
struct kevent {
    uintptr_t ident;
    int16_t filter;
    uint16_t flags;
    uint32_t fflags;
    intptr_t data;
    void *udata;
};
int kqueue(void);
int kevent(int queue, const struct kevent *changes, int change_count, struct kevent *events,
           int room, const struct timespec *timeout);
long sysconf(int name);
void arc4random_buf(void *to, size_t bytes);
int sysctlbyname(const char *name, void *value, size_t *bytes, void *replacement, size_t length);
#else
enum { MAP_ANONYMOUS = 0x20, MAP_NORESERVE = 0x4000, O_NONBLOCK = 0x800, O_CLOEXEC = 0x80000 };
int sched_getaffinity(int process, size_t bytes, void *mask);
long read(int file, void *to, size_t bytes);
unsigned long getauxval(unsigned long kind);
enum { F_DUPFD_CLOEXEC = 1030, CLOCK_REALTIME_COARSE = 5 };
/* The kernel's own structure and call, because glibc exports fstat only from 2.33 on. */
struct stat {
    uint64_t before[6];
    int64_t st_size, blocks[2];
    struct timespec st_atim, st_mtim, st_ctim;
    uint64_t after[3];
};
long syscall(long number, ...);
#if defined(__x86_64__)
#define fstat(file, facts) syscall(5, (long)(file), facts)
#elif defined(__aarch64__)
#define fstat(file, facts) syscall(80, (long)(file), facts)
#elif defined(__arm__)
#define fstat(file, facts) syscall(197, (long)(file), facts)
#endif
#endif
enum { O_RDONLY = 0, MAP_SHARED = 1 };
#define MAP_FAILED ((void *)-1)
#if __SIZEOF_POINTER__ == 4
#define mmap mmap64
#define lseek lseek64
#endif

typedef void *pthread_t;
void *mmap(void *address, size_t bytes, int protection, int flags, int file, int64_t offset);
int munmap(void *address, size_t bytes);
int open(const char *path, int flags, ...);
int close(int file);
int64_t lseek(int file, int64_t offset, int whence);
int fcntl(int file, int command, ...);
int clock_gettime(int clock, struct timespec *time);
int getpid(void);
int sched_yield(void);
int pthread_create(pthread_t *thread, const void *attributes, void *(*entry)(void *), void *given);
int pthread_join(pthread_t thread, void **result);
int pthread_mutex_init(void *mutex, const void *attributes);
int pthread_mutex_destroy(void *mutex);
int pthread_mutex_lock(void *mutex);
int pthread_mutex_unlock(void *mutex);
int pthread_cond_init(void *condition, const void *attributes);
int pthread_cond_destroy(void *condition);
int pthread_cond_wait(void *condition, void *mutex);
int pthread_cond_timedwait(void *condition, void *mutex, const struct timespec *end);
int pthread_cond_broadcast(void *condition);
#endif

#endif
