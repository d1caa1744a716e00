/* Runs a matmul as an XNNPACK layer, with our own epilogue after it. */
#include "offloaded_matmul.h"
#include "xnnpack_layer.h"

typedef struct spare {
    float *numbers;
    size_t bytes;
} spare;

typedef struct state {
    tf_xnnpack xnn;
    void *pool;      /* null with one thread */
    int64_t process; /* that the pool's workers live in */
    spare input, sums;
    tf_layer layers[]; /* by slot */
} state;

static size_t state_bytes(void) {
    return sizeof(state) + (size_t)tf_matmul_slot_count * sizeof(tf_layer);
}

static int32_t open_xnnpack(tf_session *session, const char *library, tf_error *error) {
    tf_xnnpack xnn;
    int32_t status = tf_xnnpack_load(&xnn, library, error);
    if (status) return status;
    state *it = tf_os_allocate(state_bytes());
    if (!it) return tf_fail(error, TF_NO_RESOURCES, "the system refused memory for XNNPACK");
    it->xnn = xnn;
    it->process = tf_os_process_id();
    if (session->threads > 1 && xnn.create_pool &&
        !(it->pool = xnn.create_pool((size_t)session->threads))) {
        tf_os_release(it, state_bytes());
        return tf_fail(error, TF_NO_RESOURCES, "the system refused threads for XNNPACK");
    }
    session->backend_state = it;
    return TF_OK;
}

static void release_layers(state *it) {
    for (int32_t at = 0; at < tf_matmul_slot_count; at++)
        tf_layer_release(&it->xnn, &it->layers[at]);
}

/* In a forked child the workers do not exist, and even destroying the pool would wait for them. */
static void abandon_orphaned_pool(state *it) {
    if (!it->pool || it->process == tf_os_process_id()) return;
    release_layers(it);
    it->pool = NULL;
}

static void close_xnnpack(tf_session *session) {
    state *it = session->backend_state;
    abandon_orphaned_pool(it);
    release_layers(it);
    if (it->pool) it->xnn.destroy_pool(it->pool);
    tf_os_release(it->input.numbers, it->input.bytes);
    tf_os_release(it->sums.numbers, it->sums.bytes);
    tf_os_release(it, state_bytes());
}

static float *room_for(spare *spare, int64_t count, tf_error *error) {
    const uint64_t bytes = (uint64_t)count * sizeof(float) + XNN_EXTRA_BYTES;
    if (bytes > spare->bytes) {
        tf_os_release(spare->numbers, spare->bytes);
        spare->numbers = bytes == (size_t)bytes ? tf_os_allocate((size_t)bytes) : NULL;
        spare->bytes = spare->numbers ? (size_t)bytes : 0;
    }
    if (!spare->numbers) tf_say_with(error, "the system refused \1 bytes", (int64_t)bytes, 0);
    return spare->numbers;
}

/* XNNPACK works out the output's size from the padding after the image, which a window leaves
 * unsaid. Returns 0 if there is no such padding, or no image. */
static int fit_padding(tf_layer_axis *axis) {
    const int64_t reach =
        (axis->out_pixels - 1) * axis->step + (axis->taps - 1) * axis->dilation + 1;
    const int64_t needed = reach - axis->before - axis->pixels;
    /* As much as before the image, if that will do: it then stays the same at other sizes. */
    const int may_be_even = axis->before >= needed && axis->before < needed + axis->step;
    axis->after = may_be_even ? axis->before : most(needed, 0);
    return axis->pixels > 0 && axis->before >= 0 && needed + axis->step > 0;
}

static tf_layer_shape shape_of(const tf_offered_matmul *offered) {
    const tf_matmul *matmul = offered->matmul;
    const tf_window *window = matmul->window;
    if (!window) {
        const tf_layer_axis point = {
            .taps = 1, .step = 1, .dilation = 1, .pixels = 1, .out_pixels = 1};
        return (tf_layer_shape){TF_LINEAR,    1,     matmul->depth, matmul->columns,
                                matmul->rows, point, point};
    }
    const int64_t merged = offered->step->merged_taps;
    return (tf_layer_shape){
        .kind = offered->step->is_depthwise ? TF_DEPTHWISE : TF_CONVOLUTION,
        .groups = matmul->groups,
        .depth = matmul->depth / merged,
        .columns = matmul->columns,
        .images = matmul->rows / (window->out_height * window->out_width),
        .down = {window->kernel_height, window->stride_down, window->dilation_down, window->pad_top,
                 0, window->height, window->out_height},
        .across = {window->kernel_width * merged, window->stride_across, window->dilation_across,
                   window->pad_left, 0, window->width, window->out_width},
    };
}

/* Only in the arena do we know that something can be read after a tensor. */
static int has_slack(const tf_session *session, const float *first, int64_t count) {
    const uint64_t start = (uintptr_t)first - (uintptr_t)session->buffers[TF_BUFFER_ARENA];
    const uint64_t bytes = tf_the_program.arena_bytes;
    return start < bytes && (uint64_t)count * sizeof(float) + XNN_EXTRA_BYTES <= bytes - start;
}

static const float *dense_input(const tf_session *session, const tf_layer_shape *shape,
                                const tf_matmul *matmul, tf_error *error) {
    const tf_window rows = {.image_stride = matmul->row_stride};
    const tf_window *from = matmul->window ? matmul->window : &rows;
    const int64_t channels = tf_layer_channels(shape), width = shape->across.pixels;
    const int64_t height = shape->down.pixels, line = width * channels;
    const int is_line_dense = width == 1 || from->pixel_stride == channels;
    if (is_line_dense && (height == 1 || from->line_stride == line) &&
        (shape->images == 1 || from->image_stride == height * line) &&
        has_slack(session, matmul->input, shape->images * height * line))
        return matmul->input;
    state *it = session->backend_state;
    float *copy = room_for(&it->input, shape->images * height * line, error), *to = copy;
    const int64_t run = is_line_dense ? width : 1;
    for (int64_t image = 0; copy && image < shape->images; image++)
        for (int64_t y = 0; y < height; y++)
            for (int64_t x = 0; x < width; x += run, to += run * channels)
                memcpy(to,
                       matmul->input + image * from->image_stride + y * from->line_stride +
                           x * from->pixel_stride,
                       (size_t)(run * channels) * sizeof(float));
    return copy;
}

/* XNNPACK's kernels always clamp, which may turn a NaN into an infinity. So a step whose sums are
 * not all finite goes back to the CPU, with its residual unspoilt. */
static int32_t take(const tf_offered_matmul *offered, tf_error *error) {
    const tf_matmul *matmul = offered->matmul;
    state *it = offered->session->backend_state;
    if (offered->session->is_forked) abandon_orphaned_pool(it);
    tf_layer_shape shape = shape_of(offered);
    if (!fit_padding(&shape.down) || !fit_padding(&shape.across)) return 0;

    tf_layer *layer = &it->layers[offered->step->slot - 1];
    const int64_t count = tf_out_rows(matmul) * tf_out_columns(matmul);
    const int holds_residual = matmul->residual == matmul->out;
    const float *input = dense_input(offered->session, &shape, matmul, error);
    float *sums = input && holds_residual ? room_for(&it->sums, count, error) : matmul->out;
    if (!input || !sums ||
        tf_layer_prepare(&it->xnn, it->pool, layer, &shape, matmul->weights, error))
        return TF_BACKEND_FAILED;
    if (tf_layer_may_underflow(layer, input)) return 0;
    if (tf_layer_run(&it->xnn, layer, input, sums, error)) return TF_BACKEND_FAILED;
    if (!holds_residual) return tf_complete_matmul(offered->launch, matmul, matmul->residual);
    if (!tf_is_all_finite(sums, count)) return 0;
    tf_complete_matmul(offered->launch, matmul, sums);
    return 1;
}

static int32_t run(const tf_offer *offer, tf_error *error) {
    return tf_offer_matmul(offer, take, error);
}

const tf_backend tf_the_backend = {
    .name = "xnnpack",
    .is_required = 1,
    .takes_library = 1,
    .open = open_xnnpack,
    .close = close_xnnpack,
    .run = run,
};
