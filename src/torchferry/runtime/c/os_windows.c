/* The OS layer for 64-bit Windows. The functions and constants are declared here, so that no SDK
 * is needed. */
#include "os.h"

#ifdef _WIN32

enum { MEM_COMMIT = 0x1000, MEM_RESERVE = 0x2000, MEM_RELEASE = 0x8000 };
enum { PAGE_READONLY = 2, PAGE_READWRITE = 4, FILE_MAP_READ = 4 };
enum { FILE_SHARE_READ = 1, FILE_SHARE_DELETE = 4, OPEN_EXISTING = 3 };
enum { CP_UTF8 = 65001, MB_ERR_INVALID_CHARS = 8, ALL_PROCESSOR_GROUPS = 0xffff };
#define GENERIC_READ 0x80000000u
#define INFINITE 0xffffffffu
#define INVALID_HANDLE_VALUE ((void *)-1)

/* Views of a file start at multiples of this. */
#define MAPPING_GRANULE 65536

#define IMPORT __declspec(dllimport)
IMPORT void *VirtualAlloc(void *address, size_t bytes, uint32_t kind, uint32_t protection);
IMPORT int VirtualFree(void *address, size_t bytes, uint32_t kind);
IMPORT void AcquireSRWLockExclusive(tf_mutex *mutex);
IMPORT void ReleaseSRWLockExclusive(tf_mutex *mutex);
IMPORT int SleepConditionVariableSRW(tf_condition *condition, tf_mutex *mutex,
                                     uint32_t milliseconds, uint32_t flags);
IMPORT void WakeAllConditionVariable(tf_condition *condition);
IMPORT void *CreateThread(void *security, size_t stack_bytes, uint32_t (*entry)(void *),
                          void *argument, uint32_t flags, uint32_t *id);
IMPORT uint32_t WaitForSingleObject(void *handle, uint32_t milliseconds);
IMPORT int SwitchToThread(void);
IMPORT uint32_t GetActiveProcessorCount(uint16_t group);
IMPORT int IsProcessorFeaturePresent(uint32_t feature);
IMPORT uint32_t GetCurrentProcessId(void);
IMPORT int MultiByteToWideChar(uint32_t code_page, uint32_t flags, const char *text, int bytes,
                               uint16_t *wide, int room);
IMPORT void *CreateFileW(const uint16_t *path, uint32_t access, uint32_t sharing, void *security,
                         uint32_t disposition, uint32_t flags, void *model);
IMPORT int CloseHandle(void *handle);
IMPORT int GetFileSizeEx(void *file, uint64_t *length);
IMPORT void *CreateFileMappingW(void *file, void *security, uint32_t protection, uint32_t size_high,
                                uint32_t size_low, const uint16_t *name);
IMPORT void *MapViewOfFile(void *mapping, uint32_t access, uint32_t offset_high,
                           uint32_t offset_low, size_t bytes);
IMPORT int UnmapViewOfFile(const void *base);
IMPORT void GetSystemTimeAsFileTime(uint64_t *time);
IMPORT int DuplicateHandle(void *process, void *handle, void *to_process, void **copy,
                           uint32_t access, int is_inherited, uint32_t options);
IMPORT int GetFileInformationByHandleEx(void *file, int kind, void *facts, uint32_t bytes);
IMPORT int rand_s(unsigned *bits);

/* Windows grows a stack one guard page at a time, so a function with a large frame first calls
 * this to touch each page in order. A system's own compiler brings it; torchferry links none. */
#if !__STDC_HOSTED__ && defined(__x86_64__)
/* rax holds the frame's size in bytes. Every register is preserved. */
__attribute__((naked)) void ___chkstk_ms(void) {
    __asm__("    push %rax\n"
            "    push %rcx\n"
            "    lea 24(%rsp), %rcx\n"
            "1:  cmp $4096, %rax\n"
            "    jbe 2f\n"
            "    sub $4096, %rcx\n"
            "    sub $4096, %rax\n"
            "    testb %al, (%rcx)\n"
            "    jmp 1b\n"
            "2:  sub %rax, %rcx\n"
            "    testb %al, (%rcx)\n"
            "    pop %rcx\n"
            "    pop %rax\n"
            "    ret\n");
}
#elif !__STDC_HOSTED__
/* x15 holds the frame's size in units of 16 bytes. Only x16 and x17 may change. */
__attribute__((naked)) void __chkstk(void) {
    __asm__("    lsl x16, x15, #4\n"
            "    mov x17, sp\n"
            "1:  cmp x16, #4096\n"
            "    b.ls 2f\n"
            "    sub x17, x17, #4096\n"
            "    sub x16, x16, #4096\n"
            "    ldr xzr, [x17]\n"
            "    b 1b\n"
            "2:  sub x17, x17, x16\n"
            "    ldr xzr, [x17]\n"
            "    ret\n");
}
#endif

void *tf_os_allocate(size_t bytes) {
    return VirtualAlloc(NULL, bytes ? bytes : 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void tf_os_release(void *memory, size_t bytes) {
    (void)bytes;
    if (memory) VirtualFree(memory, 0, MEM_RELEASE);
}

/* Slim locks and condition variables start as zeros and own nothing. */
void tf_os_mutex_init(tf_mutex *mutex) {
    *mutex = (tf_mutex){0};
}
void tf_os_mutex_destroy(tf_mutex *mutex) {
    (void)mutex;
}
void tf_os_lock(tf_mutex *mutex) {
    AcquireSRWLockExclusive(mutex);
}
void tf_os_unlock(tf_mutex *mutex) {
    ReleaseSRWLockExclusive(mutex);
}
void tf_os_condition_init(tf_condition *condition) {
    *condition = (tf_condition){0};
}
void tf_os_condition_destroy(tf_condition *condition) {
    (void)condition;
}
void tf_os_wake_all(tf_condition *condition) {
    WakeAllConditionVariable(condition);
}

void tf_os_wait(tf_condition *condition, tf_mutex *mutex) {
    SleepConditionVariableSRW(condition, mutex, INFINITE, 0);
}

int tf_os_wait_for(tf_condition *condition, tf_mutex *mutex, int milliseconds) {
    return !SleepConditionVariableSRW(condition, mutex, (uint32_t)milliseconds, 0);
}

/* Windows counts tenths of a microsecond from 1601. */
static int64_t nanoseconds(uint64_t time) {
    return (int64_t)((time - 116444736000000000u) * 100);
}

int64_t tf_os_now(void) {
    uint64_t time;
    GetSystemTimeAsFileTime(&time);
    return nanoseconds(time);
}

static uint32_t enter_thread(void *argument) {
    tf_thread *thread = argument;
    thread->entry(thread->argument);
    return 0;
}

int tf_os_thread_start(tf_thread *thread) {
    thread->handle = CreateThread(NULL, 0, enter_thread, thread, 0, NULL);
    return thread->handle == NULL;
}

void tf_os_thread_join(tf_thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void tf_os_yield(void) {
    SwitchToThread();
}
int64_t tf_os_process_id(void) {
    return GetCurrentProcessId();
}

/* The C runtime's way to the system's generator, which needs no further library. */
int tf_os_entropy(uint64_t *bits) {
    unsigned low, high;
    if (rand_s(&low) || rand_s(&high)) return 1;
    *bits = (uint64_t)high << 32 | low;
    return 0;
}

int tf_os_processor_count(void) {
    uint32_t count = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    return count > 0 ? (int)count : 1;
}

int tf_os_fast_processor_count(void) {
    return tf_os_processor_count();
}

uint32_t tf_os_arm_features(void) {
    enum { PF_ARM_V82_DP = 43, PF_ARM_V82_I8MM = 66 };
    return (IsProcessorFeaturePresent(PF_ARM_V82_DP) ? TF_DOTPROD : 0) |
           (IsProcessorFeaturePresent(PF_ARM_V82_I8MM) ? TF_I8MM : 0);
}

int tf_os_open(const char *utf8_path, int64_t *file) {
    int units = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, utf8_path, -1, NULL, 0);
    if (units <= 0) return 1;
    size_t bytes = (size_t)units * sizeof(uint16_t);
    uint16_t *path = tf_os_allocate(bytes);
    if (!path) return 1;
    MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, utf8_path, -1, path, units);
    void *handle = CreateFileW(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL,
                               OPEN_EXISTING, 0, NULL);
    tf_os_release(path, bytes);
    *file = (int64_t)handle;
    return handle == INVALID_HANDLE_VALUE;
}

void tf_os_close(int64_t file) {
    CloseHandle((void *)file);
}

int tf_os_file_length(int64_t file, uint64_t *length) {
    return !GetFileSizeEx((void *)file, length);
}

/* While a file from `tf_os_open` is watched, Windows lets nobody write it. A caller's handle may
 * allow that. */
int tf_os_watch(int64_t file, tf_watch *watch) {
    enum { DUPLICATE_SAME_ACCESS = 2 };
    void *this_process = (void *)-1, *copy = NULL;
    int is_copied = DuplicateHandle(this_process, (void *)file, this_process, &copy, 0, 0,
                                    DUPLICATE_SAME_ACCESS);
    *watch = (tf_watch){.file = (int64_t)copy, .is_unsure = 1};
    return !is_copied;
}

int tf_os_may_have_changed(tf_watch *watch) {
    enum { FILE_BASIC_INFO = 0 };
    struct {
        uint64_t made, read, written, changed, attributes;
    } facts;
    const int64_t now = tf_os_now();
    uint64_t length;
    if (!GetFileInformationByHandleEx((void *)watch->file, FILE_BASIC_INFO, &facts, sizeof facts) ||
        tf_os_file_length(watch->file, &length))
        return 1;
    const int64_t stamp[] = {(int64_t)length, nanoseconds(facts.written),
                             nanoseconds(facts.changed ? facts.changed : facts.written)};
    return tf_is_stamp_new(watch, stamp, now);
}

void tf_os_unwatch(tf_watch *watch) {
    tf_os_close(watch->file);
}

int tf_os_map(int64_t file, uint64_t offset, size_t bytes, tf_mapping *mapping) {
    size_t lead = offset % MAPPING_GRANULE;
    uint64_t start = offset - lead;
    /* To CreateFileMapping, the invalid handle means the paging file. */
    if ((void *)file == INVALID_HANDLE_VALUE || bytes > SIZE_MAX - lead) return 1;
    void *section = CreateFileMappingW((void *)file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!section) return 1;
    void *base = MapViewOfFile(section, FILE_MAP_READ, (uint32_t)(start >> 32), (uint32_t)start,
                               lead + bytes);
    CloseHandle(section);
    if (!base) return 1;
    *mapping = (tf_mapping){.data = (char *)base + lead, .base = base, .bytes = lead + bytes};
    return 0;
}

void tf_os_unmap(tf_mapping *mapping) {
    if (mapping->base) UnmapViewOfFile(mapping->base);
    *mapping = (tf_mapping){0};
}

#endif
