/* A "GPU" that is this processor. Its one shader negates floats, one for each group. */
#include "gpu_backend.h"
#include "gpu_device.h"

static float *bound[2];

void *tf_gpu_enter(void) {
    return NULL;
}

void tf_gpu_leave(TF_UNUSED void *scope) {}

int32_t tf_gpu_open_device(tf_gpu_device *device, TF_UNUSED tf_error *error) {
    device->buffer_limit = 1 << 20;
    device->page_bytes = 4096;
    return TF_OK;
}

void tf_gpu_close_device(TF_UNUSED tf_gpu_device *device) {}

int32_t tf_gpu_allocate(TF_UNUSED const tf_gpu_device *device, uint64_t bytes,
                        tf_gpu_buffer *buffer, TF_UNUSED tf_error *error) {
    *buffer = (tf_gpu_buffer){(void *)(size_t)bytes, tf_os_allocate((size_t)bytes)};
    return buffer->contents ? TF_OK : TF_NO_RESOURCES;
}

int tf_gpu_wrap(TF_UNUSED const tf_gpu_device *device, TF_UNUSED char *pages,
                TF_UNUSED uint64_t bytes, TF_UNUSED tf_gpu_buffer *buffer) {
    return 0;
}

void tf_gpu_release(tf_gpu_buffer *buffer) {
    if (buffer->contents) tf_os_release(buffer->contents, (size_t)buffer->object);
    *buffer = (tf_gpu_buffer){NULL, NULL};
}

int32_t tf_gpu_begin(TF_UNUSED const tf_gpu_device *device, const int64_t *sizes,
                     tf_gpu_commands *commands, TF_UNUSED tf_error *error) {
    commands->sizes = sizes;
    return TF_OK;
}

int32_t tf_gpu_make_room(TF_UNUSED const tf_gpu_device *device, TF_UNUSED tf_gpu_commands *commands,
                         TF_UNUSED const tf_gpu_dispatch *dispatch, TF_UNUSED tf_error *error) {
    return TF_OK;
}

void tf_gpu_bind(TF_UNUSED const tf_gpu_commands *commands, int32_t operand,
                 const tf_gpu_buffer *buffer, uint64_t offset) {
    bound[operand] = (float *)(buffer->contents + offset);
}

void tf_gpu_launch(TF_UNUSED const tf_gpu_device *device, const tf_gpu_commands *commands,
                   const tf_gpu_dispatch *dispatch) {
    int64_t counts[4];
    dispatch->count(commands->sizes, counts);
    for (int64_t at = 0; at < counts[0]; at++) bound[1][at] = -bound[0][at];
}

int32_t tf_gpu_finish(TF_UNUSED tf_gpu_commands *commands, TF_UNUSED tf_error *error) {
    return TF_OK;
}

const tf_backend tf_the_backend = {
    .name = "toy", .open = tf_gpu_open, .close = tf_gpu_close, .run = tf_gpu_run};
