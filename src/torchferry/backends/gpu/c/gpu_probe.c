/* A word at each end of a window goes to the GPU, and another comes back in its place. Weights are
 * only read. */
#include "gpu_probe.h"

#ifdef TF_HAS_GPU

/* The second shows up a driver that copies a buffer when it is first used. */
#define ROUNDS 2

/* These lie in a buffer of the GPU's own. */
typedef struct spot {
    uint32_t seen, given, saved, shown;
    const tf_gpu_window *window;
    uint32_t *word;
} spot;

static int is_untried(const tf_gpu_window *window) {
    return window->is_wrapped && !window->is_probed;
}

static int is_writable(const tf_gpu_window *window) {
    return !tf_gpu_is_weights(tf_the_gpu_program.spans[window->first_span].buffer);
}

static void choose_spots(const tf_gpu *gpu, const tf_gpu_window *window, spot *ends) {
    const int32_t span = window->end_span - 1;
    char *start = window->buffer.contents + tf_gpu_offset_in_window(gpu, window->first_span);
    char *end = window->buffer.contents + tf_gpu_offset_in_window(gpu, span) +
                tf_the_gpu_program.spans[span].bytes;
    uint32_t *first = (uint32_t *)start, *last = (uint32_t *)end - 1;
    /* Blank pages would pass for weights of zero. */
    while (!is_writable(window) && first < last && !*first) first++;
    while (!is_writable(window) && first < last && !*last) last--;
    ends[0] = (spot){.window = window, .word = first, .saved = *first};
    ends[1] = (spot){.window = window, .word = last, .saved = *last};
}

static void one_group(TF_UNUSED const int64_t *sizes, int64_t *counts) {
    counts[0] = counts[1] = counts[2] = counts[3] = 1;
}

static void encode(const tf_gpu *gpu, const tf_gpu_commands *commands, const tf_gpu_buffer *notes,
                   const spot *one) {
    const tf_gpu_dispatch copy_word = {
        .function = tf_the_gpu_program.function_count - 1,
        .count = one_group,
        .threads = {1, 1, 1},
    };
    const tf_gpu_buffer *wrapped = &one->window->buffer;
    const uint64_t offset = (uint64_t)((const char *)one->word - wrapped->contents);
    tf_gpu_bind(commands, 0, wrapped, offset);
    tf_gpu_bind(commands, 1, notes, (uint64_t)((const char *)&one->seen - notes->contents));
    tf_gpu_launch(&gpu->device, commands, &copy_word);
    if (!is_writable(one->window)) return;
    tf_gpu_bind(commands, 0, notes, (uint64_t)((const char *)&one->given - notes->contents));
    tf_gpu_bind(commands, 1, wrapped, offset);
    tf_gpu_launch(&gpu->device, commands, &copy_word);
}

static int32_t go_round(const tf_gpu *gpu, const tf_gpu_buffer *notes, int32_t count,
                        uint32_t round, int *is_shared, tf_error *error) {
    static const int64_t no_sizes[TF_MAX_SIZES] = {0};
    spot *spots = (spot *)notes->contents;
    tf_gpu_commands commands;
    int32_t status = tf_gpu_begin(&gpu->device, no_sizes, &commands, error);
    if (status) return status;
    for (spot *one = spots; one < spots + count; one++) {
        one->shown = one->given = one->saved;
        if (is_writable(one->window)) {
            *one->word = one->shown = one->saved + 2 * round + 1;
            one->given = one->shown + 1;
        }
        one->seen = ~one->shown;
        encode(gpu, &commands, notes, one);
    }
    status = tf_gpu_finish(&commands, error);
    for (const spot *one = spots; one < spots + count; one++) {
        if (one->seen != one->shown || *one->word != one->given) *is_shared = 0;
        if (is_writable(one->window)) *one->word = one->saved;
    }
    return status;
}

int32_t tf_gpu_probe(tf_gpu *gpu, int *is_shared, tf_error *error) {
    int32_t count = 0;
    for (int32_t at = 0; at < gpu->window_count; at++) count += 2 * is_untried(&gpu->windows[at]);
    if (!count) return TF_OK;
    tf_gpu_buffer notes = {NULL, NULL};
    int32_t status = tf_gpu_allocate(&gpu->device, (uint64_t)count * sizeof(spot), &notes, error);
    for (int32_t at = 0, chosen = 0; !status && at < gpu->window_count; at++) {
        if (!is_untried(&gpu->windows[at])) continue;
        choose_spots(gpu, &gpu->windows[at], (spot *)notes.contents + chosen);
        gpu->windows[at].is_probed = 1;
        chosen += 2;
    }
    for (uint32_t round = 0; !status && *is_shared && round < ROUNDS; round++)
        status = go_round(gpu, &notes, count, round, is_shared, error);
    tf_gpu_release(&notes);
    return status;
}

#endif
