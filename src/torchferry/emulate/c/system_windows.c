/* As much of KERNEL32 as os_windows.c calls, and only in the ways that it does, made from the POSIX
 * OS layer. Parameters that come last and are not needed are left out. */
#include "foreign.h"

/* A handle points to one of these. The driver is short-lived, so none is freed. */
typedef struct {
    int64_t file;
    tf_thread thread;
} object;

static void *allocate(void *address, size_t bytes) {
    return tf_os_allocate(bytes);
}
static int succeed(void) {
    return 1;
}

/* Zeros are a valid glibc mutex and condition too, and the runtime leaves room for either. */
static int wait_for_condition(tf_condition *condition, tf_mutex *mutex, uint32_t milliseconds) {
    if (milliseconds != UINT32_MAX) return !tf_os_wait_for(condition, mutex, (int)milliseconds);
    tf_os_wait(condition, mutex);
    return 1;
}

static uint64_t file_time(int64_t nanoseconds) {
    return (uint64_t)nanoseconds / 100 + 116444736000000000u;
}

static void system_time(uint64_t *time) {
    *time = file_time(tf_os_now());
}

static object *create_thread(void *security, size_t stack_bytes, void (*entry)(void *),
                             void *argument) {
    object *handle = tf_os_allocate(sizeof *handle);
    if (!handle) return NULL;
    handle->thread = (tf_thread){.entry = entry, .argument = argument};
    return tf_os_thread_start(&handle->thread) ? NULL : handle;
}

static uint32_t join_thread(object *handle) {
    tf_os_thread_join(&handle->thread);
    return 0;
}

/* Only open_file reads the result, so the path can stay UTF-8. */
static int widen(uint32_t code_page, uint32_t flags, const char *text, int bytes, char *wide) {
    int length = 0;
    while (text[length++]) continue;
    if (wide) memcpy(wide, text, length);
    return length;
}

static object *open_file(const char *path) {
    object *handle = tf_os_allocate(sizeof *handle);
    return handle && tf_os_open(path, &handle->file) == 0 ? handle : (object *)-1;
}

static int file_length(object *handle, uint64_t *length) {
    return tf_os_file_length(handle->file, length) == 0;
}

static int duplicate(void *process, object *handle, void *to_process, object **copy) {
    *copy = handle;
    return 1;
}

static int file_times(object *handle, int kind, uint64_t *times) {
    tf_watch watch = {.file = handle->file};
    tf_os_may_have_changed(&watch);
    times[2] = file_time(watch.seen[1]);
    times[3] = file_time(watch.seen[2]);
    return kind == 0;
}

static object *create_mapping(object *file) {
    return file;
}

static const void *map_view(object *handle, uint32_t access, uint32_t offset_high,
                            uint32_t offset_low, size_t bytes) {
    enum { GRANULE = 65536 };
    tf_mapping mapping;
    uint64_t offset = (uint64_t)offset_high << 32 | offset_low;
    if (offset % GRANULE || tf_os_map(handle->file, offset, bytes, &mapping)) return NULL;
    return mapping.data;
}

static int is_feature_present(uint32_t feature) {
    return has_feature(feature == 43 ? TF_DOTPROD : feature == 66 ? TF_I8MM : 0);
}

static int draw(uint32_t *to) {
    uint64_t bits = 0;
    int failed = tf_os_entropy(&bits);
    *to = (uint32_t)bits;
    return failed;
}

/* The rest is a system that has no environment, and no further DLL to load. */
static uint64_t find_nothing(void) {
    return 0;
}

static uint32_t last_error(void) {
    enum { ERROR_MOD_NOT_FOUND = 126 };
    return ERROR_MOD_NOT_FOUND;
}

const stand_in stand_ins[] = {
    {"VirtualAlloc", allocate},
    {"VirtualFree", succeed},
    {"AcquireSRWLockExclusive", tf_os_lock},
    {"ReleaseSRWLockExclusive", tf_os_unlock},
    {"SleepConditionVariableSRW", wait_for_condition},
    {"WakeAllConditionVariable", tf_os_wake_all},
    {"CreateThread", create_thread},
    {"WaitForSingleObject", join_thread},
    {"SwitchToThread", tf_os_yield},
    {"GetActiveProcessorCount", tf_os_processor_count},
    {"IsProcessorFeaturePresent", is_feature_present},
    {"GetCurrentProcessId", tf_os_process_id},
    {"MultiByteToWideChar", widen},
    {"CreateFileW", open_file},
    {"CloseHandle", succeed},
    {"GetFileSizeEx", file_length},
    {"CreateFileMappingW", create_mapping},
    {"MapViewOfFile", map_view},
    {"UnmapViewOfFile", succeed},
    {"GetSystemTimeAsFileTime", system_time},
    {"DuplicateHandle", duplicate},
    {"GetFileInformationByHandleEx", file_times},
    {"rand_s", draw},
    {"LoadLibraryExW", find_nothing},
    {"GetProcAddress", find_nothing},
    {"GetEnvironmentVariableW", find_nothing},
    {"WideCharToMultiByte", find_nothing},
    {"GetLastError", last_error},
    {NULL, NULL},
};
