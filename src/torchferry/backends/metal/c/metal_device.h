/* Every call of Metal. Each function needs an autorelease pool around it. */
#ifndef TF_METAL_DEVICE_H
#define TF_METAL_DEVICE_H

#include "message.h"
#include "metal_objc.h"
#include "metal_tables.h"

typedef struct tf_metal_device {
    tf_object device, queue;
    tf_object *pipelines; /* the caller's room, for every function */
    uint64_t buffer_limit;
} tf_metal_device;

typedef struct tf_metal_buffer {
    tf_object object;
    char *contents;
} tf_metal_buffer;

/* Work is committed in pieces. One is encoded while the GPU runs the one before. */
typedef struct tf_metal_commands {
    tf_object buffer, encoder, running;
    const int64_t *sizes;
    int64_t dispatches; /* in this piece */
    double terms;
} tf_metal_commands;

/* Finds the GPU and compiles the shaders. The caller closes it even after a failure. */
int32_t tf_metal_open_device(tf_metal_device *gpu, tf_error *error);
void tf_metal_close_device(tf_metal_device *gpu);

int32_t tf_metal_allocate(const tf_metal_device *gpu, uint64_t bytes, tf_metal_buffer *buffer,
                          tf_error *error);
/* Shares whole pages with the GPU. Returns whether the device says that it has. */
int tf_metal_wrap(const tf_metal_device *gpu, char *pages, uint64_t bytes, tf_metal_buffer *buffer);
void tf_metal_release(tf_metal_buffer *buffer);

/* `sizes` has TF_MAX_SIZES elements. Commands that have begun must be finished. */
int32_t tf_metal_begin(const tf_metal_device *gpu, const int64_t *sizes,
                       tf_metal_commands *commands, tf_error *error);
/* Comes before a dispatch's bindings, and starts a new piece if this one is full. After a failure
 * the commands are finished. */
int32_t tf_metal_make_room(const tf_metal_device *gpu, tf_metal_commands *commands,
                           const tf_metal_dispatch *dispatch, tf_error *error);
void tf_metal_bind(const tf_metal_commands *commands, int32_t operand,
                   const tf_metal_buffer *buffer, uint64_t offset);
void tf_metal_launch(const tf_metal_device *gpu, const tf_metal_commands *commands,
                     const tf_metal_dispatch *dispatch);
/* Waits for the GPU. */
int32_t tf_metal_finish(tf_metal_commands *commands, tf_error *error);

#endif
