/* A wrapped window needs no copying. Into any other, weights are copied once, and caches stay
 * there until it closes; all else is copied in and out around each command buffer. */
#include "gpu_memory.h"
#include "gpu_probe.h"

#ifdef TF_HAS_GPU

/* Shaders may rely on it. */
#define SPAN_ALIGNMENT 64
#define MOST_OPERANDS 30

static const tf_gpu_span *span_at(int32_t span) {
    return &tf_the_gpu_program.spans[span];
}

static int is_argument(int32_t buffer) {
    return buffer >= TF_FIRST_ARGUMENT && buffer < tf_the_program.first_extra;
}

int tf_gpu_is_weights(int32_t buffer) {
    return buffer != TF_BUFFER_ARENA && !is_argument(buffer) && !tf_is_state(buffer);
}

static int may_wrap(const tf_gpu *gpu, int32_t buffer) {
    if (is_argument(buffer) || (tf_gpu_is_weights(buffer) && gpu->copies_weights)) return 0;
    return gpu->device.can_wrap && !gpu->copies_all &&
           (uintptr_t)gpu->session->buffers[buffer] % SPAN_ALIGNMENT == 0;
}

int tf_gpu_wraps_weights(const tf_gpu *gpu) {
    for (int32_t at = 0; at < gpu->window_count; at++) {
        const tf_gpu_window *window = &gpu->windows[at];
        if (window->is_wrapped && tf_gpu_is_weights(span_at(window->first_span)->buffer)) return 1;
    }
    return 0;
}

int tf_gpu_copies_caches(const tf_gpu *gpu) {
    for (int32_t span = 0; span < tf_the_gpu_program.span_count; span++)
        if (span_at(span)->is_cache && !gpu->window_of[span]->is_wrapped) return 1;
    return 0;
}

/* The bytes of the whole pages around a part of a buffer. */
static uint64_t paged_bytes(const tf_gpu *gpu, const char *memory, uint64_t start, uint64_t end) {
    const uint64_t page = gpu->device.page_bytes;
    const uint64_t lead = ((uintptr_t)memory + start) % page;
    return (lead + end - start + page - 1) / page * page;
}

static uint64_t end_of(const tf_gpu_span *span) {
    return span->offset + span->bytes;
}

/* Where the window ends in the session's buffer. */
static uint64_t reach_of(const tf_gpu_window *window) {
    uint64_t reach = 0;
    for (int32_t span = window->first_span; span < window->end_span; span++)
        if (end_of(span_at(span)) > reach) reach = end_of(span_at(span));
    return reach;
}

static int can_join(const tf_gpu *gpu, const tf_gpu_span *first, const tf_gpu_span *next) {
    if (first->buffer != next->buffer) return 0;
    const char *memory = gpu->session->buffers[first->buffer];
    const uint64_t bytes = may_wrap(gpu, first->buffer)
                               ? paged_bytes(gpu, memory, first->offset, end_of(next))
                               : end_of(next) - first->offset;
    return bytes <= gpu->device.buffer_limit;
}

void tf_gpu_lay_out(tf_gpu *gpu) {
    tf_gpu_window *window = NULL;
    gpu->window_count = 0;
    for (int32_t span = 0; span < tf_the_gpu_program.span_count; span++) {
        if (!window || !can_join(gpu, span_at(window->first_span), span_at(span))) {
            window = &gpu->windows[gpu->window_count++];
            window->first_span = span;
        }
        window->end_span = span + 1;
        gpu->window_of[span] = window;
    }
}

/* Windows on the arena overlap, and the driver would not know that they depend on one another. */
static int is_part_of_arena(const tf_gpu_window *window) {
    const int32_t before = window->first_span - 1, after = window->end_span;
    return span_at(window->first_span)->buffer == TF_BUFFER_ARENA &&
           ((before >= 0 && span_at(before)->buffer == TF_BUFFER_ARENA) ||
            (after < tf_the_gpu_program.span_count && span_at(after)->buffer == TF_BUFFER_ARENA));
}

uint64_t tf_gpu_offset_in_window(const tf_gpu *gpu, int32_t span) {
    return (uint64_t)((int64_t)span_at(span)->offset - gpu->window_of[span]->start);
}

static void copy(const tf_gpu *gpu, int32_t span, uint64_t bytes, int is_upload) {
    char *own = gpu->session->buffers[span_at(span)->buffer] + span_at(span)->offset;
    char *copied = gpu->window_of[span]->buffer.contents + tf_gpu_offset_in_window(gpu, span);
    if (bytes) memcpy(is_upload ? copied : own, is_upload ? own : copied, (size_t)bytes);
}

static int is_resident(const tf_gpu_span *span) {
    return span->is_cache || tf_gpu_is_weights(span->buffer);
}

static int32_t open_window(const tf_gpu *gpu, tf_gpu_window *window, tf_error *error) {
    const tf_gpu_span *first = span_at(window->first_span);
    char *memory = gpu->session->buffers[first->buffer];
    const uint64_t reach = reach_of(window), bytes = reach - first->offset;
    const uint64_t lead = ((uintptr_t)memory + first->offset) % gpu->device.page_bytes;
    window->is_wrapped =
        bytes && may_wrap(gpu, first->buffer) && !is_part_of_arena(window) &&
        tf_gpu_wrap(&gpu->device, memory + first->offset - lead,
                    paged_bytes(gpu, memory, first->offset, reach), &window->buffer);
    window->is_probed = 0;
    window->start = (int64_t)first->offset - (window->is_wrapped ? (int64_t)lead : 0);
    if (window->is_wrapped) return TF_OK;
    int32_t status =
        tf_gpu_allocate(&gpu->device, bytes ? bytes : SPAN_ALIGNMENT, &window->buffer, error);
    for (int32_t span = window->first_span; !status && span < window->end_span; span++)
        if (is_resident(span_at(span))) copy(gpu, span, span_at(span)->bytes, 1);
    return status;
}

static int has_empty_span(void) {
    for (int32_t span = 0; span < tf_the_gpu_program.span_count; span++)
        if (!span_at(span)->bytes) return 1;
    return 0;
}

static int32_t open_closed_windows(tf_gpu *gpu, tf_error *error) {
    int32_t status = TF_OK;
    if (!gpu->nothing.object && has_empty_span())
        status =
            tf_gpu_allocate(&gpu->device, MOST_OPERANDS * SPAN_ALIGNMENT, &gpu->nothing, error);
    for (int32_t at = 0; !status && at < gpu->window_count; at++)
        if (!gpu->windows[at].buffer.object) status = open_window(gpu, &gpu->windows[at], error);
    return status;
}

int32_t tf_gpu_open_windows(tf_gpu *gpu, tf_error *error) {
    int is_shared = 1;
    int32_t status = open_closed_windows(gpu, error);
    if (!status) status = tf_gpu_probe(gpu, &is_shared, error);
    if (status || is_shared) return status;
    tf_gpu_close_windows(gpu);
    gpu->copies_all = 1;
    tf_gpu_lay_out(gpu);
    return open_closed_windows(gpu, error);
}

void tf_gpu_forget_state(tf_gpu *gpu) {
    for (int32_t at = 0; at < gpu->window_count; at++)
        if (tf_is_state(span_at(gpu->windows[at].first_span)->buffer))
            tf_gpu_release(&gpu->windows[at].buffer);
}

void tf_gpu_close_windows(tf_gpu *gpu) {
    tf_gpu_release(&gpu->nothing);
    for (int32_t at = 0; at < gpu->window_count; at++) {
        tf_gpu_window *window = &gpu->windows[at];
        const int is_copy = window->buffer.contents && !window->is_wrapped;
        for (int32_t span = window->first_span; is_copy && span < window->end_span; span++)
            if (span_at(span)->is_cache) copy(gpu, span, span_at(span)->bytes, 0);
        tf_gpu_release(&window->buffer);
    }
}

void tf_gpu_bind_span(const tf_gpu *gpu, const tf_gpu_commands *commands, int32_t operand,
                      int32_t span) {
    if (span_at(span)->bytes)
        tf_gpu_bind(commands, operand, &gpu->window_of[span]->buffer,
                    tf_gpu_offset_in_window(gpu, span));
    else
        tf_gpu_bind(commands, operand, &gpu->nothing, (uint64_t)operand * SPAN_ALIGNMENT);
}

/* The caller's memory has room for this call's sizes only. */
static uint64_t argument_bytes(const tf_offer *offer, int32_t number) {
    const tf_method *method = offer->method;
    const int64_t *sizes = offer->launch->sizes;
    const int32_t output = number - method->input_count;
    const tf_argument *argument = output < 0 ? &method->inputs[number] : &method->outputs[output];
    int64_t shape[TF_MAX_RANK];
    if (output >= 0) method->output_shape(sizes, 1, output, shape);
    uint64_t bytes = (uint64_t)tf_dtype_bytes(argument->dtype);
    for (int32_t axis = 0; axis < argument->rank; axis++) {
        const tf_extent *extent = output < 0 ? &argument->extents[axis] : NULL;
        bytes *=
            (uint64_t)(extent ? extent->scale * sizes[extent->size] + extent->offset : shape[axis]);
    }
    return bytes;
}

static void exchange(const tf_gpu *gpu, const tf_offer *offer, int32_t span, int is_upload) {
    const tf_gpu_span *part = span_at(span);
    if (gpu->window_of[span]->is_wrapped || is_resident(part)) return;
    const int32_t number = part->buffer - TF_FIRST_ARGUMENT;
    copy(gpu, span, is_argument(part->buffer) ? argument_bytes(offer, number) : part->bytes,
         is_upload);
}

void tf_gpu_upload(const tf_gpu *gpu, const tf_offer *offer, int32_t span) {
    exchange(gpu, offer, span, 1);
}

void tf_gpu_download(const tf_gpu *gpu, const tf_offer *offer, int32_t span) {
    exchange(gpu, offer, span, 0);
}

#endif
