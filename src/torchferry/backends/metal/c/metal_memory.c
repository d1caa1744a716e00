/* A wrapped window needs no copying. Into any other, weights are copied once, and caches stay
 * there until it closes; all else is copied in and out around each command buffer. */
#include "metal_memory.h"
#include "metal_probe.h"

#ifdef __APPLE__

#ifdef __aarch64__
#define PAGE_BYTES 16384
#else
#define PAGE_BYTES 4096
#endif
/* Shaders may rely on it. */
#define SPAN_ALIGNMENT 64
#define MOST_OPERANDS 30

static const tf_metal_span *span_at(int32_t span) {
    return &tf_the_metal_program.spans[span];
}

static int is_argument(int32_t buffer) {
    return buffer >= TF_FIRST_ARGUMENT && buffer < tf_the_program.first_extra;
}

int tf_metal_is_weights(int32_t buffer) {
    return buffer != TF_BUFFER_ARENA && !is_argument(buffer) && !tf_is_state(buffer);
}

static int may_wrap(const tf_metal *metal, int32_t buffer) {
#ifdef __APPLE_EMBEDDED_SIMULATOR__
    const int is_safe = 0; /* the iOS simulator has crashed on it */
#else
    const int is_safe = 1;
#endif
    if (is_argument(buffer) || (tf_metal_is_weights(buffer) && metal->copies_weights)) return 0;
    return is_safe && !metal->copies_all &&
           (uintptr_t)metal->session->buffers[buffer] % SPAN_ALIGNMENT == 0;
}

int tf_metal_wraps_weights(const tf_metal *metal) {
    for (int32_t at = 0; at < metal->window_count; at++) {
        const tf_metal_window *window = &metal->windows[at];
        if (window->is_wrapped && tf_metal_is_weights(span_at(window->first_span)->buffer))
            return 1;
    }
    return 0;
}

int tf_metal_copies_caches(const tf_metal *metal) {
    for (int32_t span = 0; span < tf_the_metal_program.span_count; span++)
        if (span_at(span)->is_cache && !metal->window_of[span]->is_wrapped) return 1;
    return 0;
}

/* The bytes of the whole pages around a part of a buffer. */
static uint64_t paged_bytes(const char *memory, uint64_t start, uint64_t end) {
    const uint64_t lead = ((uintptr_t)memory + start) % PAGE_BYTES;
    return (lead + end - start + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

static uint64_t end_of(const tf_metal_span *span) {
    return span->offset + span->bytes;
}

/* Where the window ends in the session's buffer. */
static uint64_t reach_of(const tf_metal_window *window) {
    uint64_t reach = 0;
    for (int32_t span = window->first_span; span < window->end_span; span++)
        if (end_of(span_at(span)) > reach) reach = end_of(span_at(span));
    return reach;
}

static int can_join(const tf_metal *metal, const tf_metal_span *first, const tf_metal_span *next) {
    if (first->buffer != next->buffer) return 0;
    const char *memory = metal->session->buffers[first->buffer];
    const uint64_t bytes = may_wrap(metal, first->buffer)
                               ? paged_bytes(memory, first->offset, end_of(next))
                               : end_of(next) - first->offset;
    return bytes <= metal->gpu.buffer_limit;
}

void tf_metal_lay_out(tf_metal *metal) {
    tf_metal_window *window = NULL;
    metal->window_count = 0;
    for (int32_t span = 0; span < tf_the_metal_program.span_count; span++) {
        if (!window || !can_join(metal, span_at(window->first_span), span_at(span))) {
            window = &metal->windows[metal->window_count++];
            window->first_span = span;
        }
        window->end_span = span + 1;
        metal->window_of[span] = window;
    }
}

/* Windows on the arena overlap, and Metal would not know that they depend on one another. */
static int is_part_of_arena(const tf_metal_window *window) {
    const int32_t before = window->first_span - 1, after = window->end_span;
    return span_at(window->first_span)->buffer == TF_BUFFER_ARENA &&
           ((before >= 0 && span_at(before)->buffer == TF_BUFFER_ARENA) ||
            (after < tf_the_metal_program.span_count && span_at(after)->buffer == TF_BUFFER_ARENA));
}

uint64_t tf_metal_offset_in_window(const tf_metal *metal, int32_t span) {
    return (uint64_t)((int64_t)span_at(span)->offset - metal->window_of[span]->start);
}

static void copy(const tf_metal *metal, int32_t span, uint64_t bytes, int is_upload) {
    char *own = metal->session->buffers[span_at(span)->buffer] + span_at(span)->offset;
    char *copied = metal->window_of[span]->buffer.contents + tf_metal_offset_in_window(metal, span);
    if (bytes) memcpy(is_upload ? copied : own, is_upload ? own : copied, (size_t)bytes);
}

static int is_resident(const tf_metal_span *span) {
    return span->is_cache || tf_metal_is_weights(span->buffer);
}

static int32_t open_window(const tf_metal *metal, tf_metal_window *window, tf_error *error) {
    const tf_metal_span *first = span_at(window->first_span);
    char *memory = metal->session->buffers[first->buffer];
    const uint64_t reach = reach_of(window), bytes = reach - first->offset;
    const uint64_t lead = ((uintptr_t)memory + first->offset) % PAGE_BYTES;
    window->is_wrapped = bytes && may_wrap(metal, first->buffer) && !is_part_of_arena(window) &&
                         tf_metal_wrap(&metal->gpu, memory + first->offset - lead,
                                       paged_bytes(memory, first->offset, reach), &window->buffer);
    window->is_probed = 0;
    window->start = (int64_t)first->offset - (window->is_wrapped ? (int64_t)lead : 0);
    if (window->is_wrapped) return TF_OK;
    int32_t status =
        tf_metal_allocate(&metal->gpu, bytes ? bytes : SPAN_ALIGNMENT, &window->buffer, error);
    for (int32_t span = window->first_span; !status && span < window->end_span; span++)
        if (is_resident(span_at(span))) copy(metal, span, span_at(span)->bytes, 1);
    return status;
}

static int has_empty_span(void) {
    for (int32_t span = 0; span < tf_the_metal_program.span_count; span++)
        if (!span_at(span)->bytes) return 1;
    return 0;
}

static int32_t open_closed_windows(tf_metal *metal, tf_error *error) {
    int32_t status = TF_OK;
    if (!metal->nothing.object && has_empty_span())
        status =
            tf_metal_allocate(&metal->gpu, MOST_OPERANDS * SPAN_ALIGNMENT, &metal->nothing, error);
    for (int32_t at = 0; !status && at < metal->window_count; at++)
        if (!metal->windows[at].buffer.object)
            status = open_window(metal, &metal->windows[at], error);
    return status;
}

int32_t tf_metal_open_windows(tf_metal *metal, tf_error *error) {
    int is_shared = 1;
    int32_t status = open_closed_windows(metal, error);
    if (!status) status = tf_metal_probe(metal, &is_shared, error);
    if (status || is_shared) return status;
    tf_metal_close_windows(metal);
    metal->copies_all = 1;
    tf_metal_lay_out(metal);
    return open_closed_windows(metal, error);
}

void tf_metal_forget_state(tf_metal *metal) {
    for (int32_t at = 0; at < metal->window_count; at++)
        if (tf_is_state(span_at(metal->windows[at].first_span)->buffer))
            tf_metal_release(&metal->windows[at].buffer);
}

void tf_metal_close_windows(tf_metal *metal) {
    tf_metal_release(&metal->nothing);
    for (int32_t at = 0; at < metal->window_count; at++) {
        tf_metal_window *window = &metal->windows[at];
        const int is_copy = window->buffer.contents && !window->is_wrapped;
        for (int32_t span = window->first_span; is_copy && span < window->end_span; span++)
            if (span_at(span)->is_cache) copy(metal, span, span_at(span)->bytes, 0);
        tf_metal_release(&window->buffer);
    }
}

void tf_metal_bind_span(const tf_metal *metal, const tf_metal_commands *commands, int32_t operand,
                        int32_t span) {
    if (span_at(span)->bytes)
        tf_metal_bind(commands, operand, &metal->window_of[span]->buffer,
                      tf_metal_offset_in_window(metal, span));
    else
        tf_metal_bind(commands, operand, &metal->nothing, (uint64_t)operand * SPAN_ALIGNMENT);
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

static void exchange(const tf_metal *metal, const tf_offer *offer, int32_t span, int is_upload) {
    const tf_metal_span *part = span_at(span);
    if (metal->window_of[span]->is_wrapped || is_resident(part)) return;
    const int32_t number = part->buffer - TF_FIRST_ARGUMENT;
    copy(metal, span, is_argument(part->buffer) ? argument_bytes(offer, number) : part->bytes,
         is_upload);
}

void tf_metal_upload(const tf_metal *metal, const tf_offer *offer, int32_t span) {
    exchange(metal, offer, span, 1);
}

void tf_metal_download(const tf_metal *metal, const tf_offer *offer, int32_t span) {
    exchange(metal, offer, span, 0);
}

#endif
