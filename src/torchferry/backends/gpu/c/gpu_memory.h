/* The session's memory, as the GPU sees it. */
#ifndef TF_GPU_MEMORY_H
#define TF_GPU_MEMORY_H

#include "backend.h"
#include "gpu_device.h"

/* One GPU buffer, for a run of spans: either the session's own pages, or a copy. */
typedef struct tf_gpu_window {
    tf_gpu_buffer buffer;
    int64_t start; /* in the session's buffer; wrapped pages may begin before that does */
    int32_t first_span, end_span;
    int is_wrapped;
    int is_probed; /* the GPU has been seen to share its pages */
} tf_gpu_window;

typedef struct tf_gpu {
    tf_session *session;
    tf_gpu_device device;
    int has_run; /* since it was opened, or the session reset */
    int copies_weights, copies_all;
    tf_gpu_buffer nothing; /* where empty tensors are bound, each apart from the others */
    int32_t window_count;
    tf_gpu_window *windows;    /* room for one for each span */
    tf_gpu_window **window_of; /* each span */
} tf_gpu;

int tf_gpu_is_weights(int32_t buffer);
int tf_gpu_wraps_weights(const tf_gpu *gpu);
int tf_gpu_copies_caches(const tf_gpu *gpu);
/* No window may be open. */
void tf_gpu_lay_out(tf_gpu *gpu);
/* Makes the buffers that do not exist yet, or no longer do. If the GPU does not really share one
 * that is wrapped, all become copies. */
int32_t tf_gpu_open_windows(tf_gpu *gpu, tf_error *error);
/* Drops the state's buffers, with what they hold. */
void tf_gpu_forget_state(tf_gpu *gpu);
/* Leaves the session's memory with all that the CPU needs to carry on. */
void tf_gpu_close_windows(tf_gpu *gpu);

uint64_t tf_gpu_offset_in_window(const tf_gpu *gpu, int32_t span);
void tf_gpu_bind_span(const tf_gpu *gpu, const tf_gpu_commands *commands, int32_t operand,
                      int32_t span);
/* These keep a copy in step with the session. They do nothing for other spans. */
void tf_gpu_upload(const tf_gpu *gpu, const tf_offer *offer, int32_t span);
void tf_gpu_download(const tf_gpu *gpu, const tf_offer *offer, int32_t span);

#endif
