/* Metal's constants, and what the simulator's objects know of each other. */
#ifndef METAL_H
#define METAL_H

#include "objects.h"
#include "shaders.h"

enum { MTLGPUFamilyApple1 = 1001, MTLGPUFamilyApple9 = 1009, MTLGPUFamilyMac2 = 2002 };
enum { MTLMathModeSafe = 0, MTLMathModeFast = 2 };
enum { MTLMathFloatingPointFunctionsFast = 0, MTLMathFloatingPointFunctionsPrecise = 1 };
enum { MTLLibraryTypeExecutable = 0 };
enum {
    MTLLanguageVersion2_1 = 0x20001,
    MTLLanguageVersion2_3 = 0x20003,
    MTLLanguageVersion2_4 = 0x20004,
    MTLLanguageVersion3_0 = 0x30000,
};
enum { MTLResourceStorageModeShared = 0, MTLResourceStorageModeManaged = 16 };
enum {
    MTLCommandBufferStatusNotEnqueued = 0,
    MTLCommandBufferStatusCommitted = 2,
    MTLCommandBufferStatusCompleted = 4,
    MTLCommandBufferStatusError = 5,
};

typedef struct buffer {
    object head;
    uint8_t *memory;   /* what shaders see */
    uint8_t *contents; /* what the library is told */
    uint64_t bytes;
    int is_wrapped, is_writable;
    struct history *histories; /* see accesses.c */
} buffer;

/* A library, a function of it, or a pipeline state of that. */
typedef struct program {
    object head;
    compiled_library *library;
    const compiled_kernel *kernel;
} program;

typedef struct binding {
    buffer *buffer;
    uint64_t offset;
} binding;

typedef struct dispatch {
    program *pipeline;
    binding bindings[BUFFER_SLOTS];
    MTLSize groups, threads;
} dispatch;

/* buffers.c */
buffer *new_buffer(uint64_t bytes);
void require_mapped(const buffer *used);

/* threads.c: runs the first `group_count` threadgroups, in an order of its own. */
void run_dispatch(const dispatch *work, uint64_t group_count);
void wait_at_barrier(uint32_t flags, uint32_t line);
const uint64_t *exchange_in_simd_group(uint64_t value, uint32_t line, uint32_t *lanes);
extern uint32_t running_thread;

/* accesses.c */
void begin_dispatch(const dispatch *work);
void begin_group(void);
void pass_barrier(uint32_t flags);
void end_dispatch(void);
void forget_histories(buffer *dead);
uint64_t checked_read(uint64_t pointer, uint64_t bytes, uint64_t alignment);
uint64_t checked_write(uint64_t pointer, uint64_t bytes, uint64_t alignment);
__attribute__((noreturn)) void shader_fault(const char *what);

#endif
