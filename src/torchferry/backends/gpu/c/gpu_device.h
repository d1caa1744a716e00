/* What a GPU back end defines, in its own folder. Everything else is in terms of these. */
#ifndef TF_GPU_DEVICE_H
#define TF_GPU_DEVICE_H

#include "message.h"
#include "gpu_tables.h"

typedef void *tf_gpu_handle;

typedef struct tf_gpu_device {
    tf_gpu_handle handle, queue;
    tf_gpu_handle *pipelines; /* the caller's room, for every function */
    uint64_t buffer_limit;
    uint32_t page_bytes;
    int can_wrap; /* whether `tf_gpu_wrap` is worth a try */
} tf_gpu_device;

typedef struct tf_gpu_buffer {
    tf_gpu_handle object;
    char *contents;
} tf_gpu_buffer;

/* Work is committed in pieces. One is encoded while the GPU runs the one before. */
typedef struct tf_gpu_commands {
    tf_gpu_handle buffer, encoder, running;
    const int64_t *sizes;
    int64_t dispatches; /* in this piece */
    double terms;
} tf_gpu_commands;

/* Every call below lies between these two. Scopes nest. */
void *tf_gpu_enter(void);
void tf_gpu_leave(void *scope);

/* Finds the GPU and compiles the shaders. The caller closes it even after a failure. */
int32_t tf_gpu_open_device(tf_gpu_device *device, tf_error *error);
void tf_gpu_close_device(tf_gpu_device *device);

int32_t tf_gpu_allocate(const tf_gpu_device *device, uint64_t bytes, tf_gpu_buffer *buffer,
                        tf_error *error);
/* Shares whole pages with the GPU. Returns whether the device says that it has. */
int tf_gpu_wrap(const tf_gpu_device *device, char *pages, uint64_t bytes, tf_gpu_buffer *buffer);
void tf_gpu_release(tf_gpu_buffer *buffer);

/* `sizes` has TF_MAX_SIZES elements. Commands that have begun must be finished. */
int32_t tf_gpu_begin(const tf_gpu_device *device, const int64_t *sizes, tf_gpu_commands *commands,
                     tf_error *error);
/* Comes before a dispatch's bindings, and starts a new piece if this one is full. After a failure
 * the commands are finished. */
int32_t tf_gpu_make_room(const tf_gpu_device *device, tf_gpu_commands *commands,
                         const tf_gpu_dispatch *dispatch, tf_error *error);
void tf_gpu_bind(const tf_gpu_commands *commands, int32_t operand, const tf_gpu_buffer *buffer,
                 uint64_t offset);
void tf_gpu_launch(const tf_gpu_device *device, const tf_gpu_commands *commands,
                   const tf_gpu_dispatch *dispatch);
/* Waits for the GPU. */
int32_t tf_gpu_finish(tf_gpu_commands *commands, tf_error *error);

#endif
