/* The file through which simulation.py describes the device, and learns what became of it. */
#ifndef RECORD_H
#define RECORD_H

#include "os.h"

enum { MOST_FAILURES = 16, CLASS_ROOM = 16, TEXT_ROOM = 512 };
enum { NO_FAULT, EMPTY_FAULT, BLANK_FAULT, STALE_FAULT };

typedef struct device_record {
    /* From Python. */
    uint64_t max_buffer_length, family, ios, max_threads, simd_width;
    uint64_t is_present, has_default_device, allows_no_copy, no_copy_fault, page_bytes;
    uint64_t failing_command_buffers[MOST_FAILURES];
    char corrupts[TEXT_ROOM], refuses[TEXT_ROOM];
    /* To Python. */
    uint64_t command_buffers, dispatches, most_dispatches;
    uint64_t largest_buffer, bytes_allocated, bytes_wrapped;
    uint64_t open_pools, live_objects[CLASS_ROOM];
    char class_names[CLASS_ROOM][32], violation[TEXT_ROOM];
} device_record;

extern device_record *record;
void open_record(void);

/* Ends the process, as Metal's own validation does. */
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

/* Zeroed. These never fail. */
void *allocate(size_t bytes);
void *allocate_pages(size_t bytes);
/* Makes room for one more item in an array that holds `count`. */
void *with_room(void *items, size_t count, size_t item_bytes);

#endif
