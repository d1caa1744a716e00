/* The session's memory, as the GPU sees it. */
#ifndef TF_METAL_MEMORY_H
#define TF_METAL_MEMORY_H

#include "backend.h"
#include "metal_device.h"

/* One Metal buffer, for a run of spans: either the session's own pages, or a copy. */
typedef struct tf_metal_window {
    tf_metal_buffer buffer;
    int64_t
        start; /* where it begins in the session's buffer; wrapped pages may begin before that */
    int32_t first_span, end_span;
    int is_wrapped;
    int is_probed; /* the GPU has been seen to share its pages */
} tf_metal_window;

typedef struct tf_metal {
    tf_session *session;
    tf_metal_device gpu;
    int has_run; /* since it was opened, or the session reset */
    int copies_weights, copies_all;
    tf_metal_buffer nothing; /* where empty tensors are bound, each apart from the others */
    int32_t window_count;
    tf_metal_window *windows;    /* room for one for each span */
    tf_metal_window **window_of; /* each span */
} tf_metal;

int tf_metal_is_weights(int32_t buffer);
int tf_metal_wraps_weights(const tf_metal *metal);
int tf_metal_copies_caches(const tf_metal *metal);
/* No window may be open. */
void tf_metal_lay_out(tf_metal *metal);
/* Makes the buffers that do not exist yet, or no longer do. If the GPU does not really share one
 * that is wrapped, all become copies. */
int32_t tf_metal_open_windows(tf_metal *metal, tf_error *error);
/* Drops the state's buffers, with what they hold. */
void tf_metal_forget_state(tf_metal *metal);
/* Leaves the session's memory with all that the CPU needs to carry on. */
void tf_metal_close_windows(tf_metal *metal);

uint64_t tf_metal_offset_in_window(const tf_metal *metal, int32_t span);
void tf_metal_bind_span(const tf_metal *metal, const tf_metal_commands *commands, int32_t operand,
                        int32_t span);
/* These keep a copy in step with the session. They do nothing for other spans. */
void tf_metal_upload(const tf_metal *metal, const tf_offer *offer, int32_t span);
void tf_metal_download(const tf_metal *metal, const tf_offer *offer, int32_t span);

#endif
