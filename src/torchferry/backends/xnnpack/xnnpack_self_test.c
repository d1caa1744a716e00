/* Tries all that we assume of a library on small layers, whose sums are exact in float32. */
#include "offloaded_matmul.h"
#include "xnnpack_layer.h"

enum { ROOM = 1024 };
typedef struct tensors {
    float input[ROOM], filter[ROOM], sums[ROOM];
} tensors;

#define POINT(pixels) {1, 1, 1, 0, 0, pixels, pixels}
/* No two of a window's numbers could change places unnoticed. */
#define WINDOW {3, 2, 1, 2, 0, 5, 3}, {2, 1, 3, 1, 3, 4, 5}
static const struct trial {
    const char *name;
    tf_layer_shape shape;
} trials[] = {
    {"a linear layer", {TF_LINEAR, 1, 7, 5, 2, POINT(1), POINT(1)}},
    {"a pointwise convolution", {TF_CONVOLUTION, 1, 5, 3, 1, POINT(2), POINT(3)}},
    {"a grouped convolution", {TF_CONVOLUTION, 2, 3, 5, 1, WINDOW}},
    {"a depthwise convolution", {TF_DEPTHWISE, 1, 1, 5, 1, WINDOW}},
};

/* Too many bits for a library that works in half precision. */
static float input_at(int64_t at) {
    return (float)((int32_t)at * 7919 % 20011 - 10005);
}

static float filter_at(int64_t at) {
    return (float)((int32_t)at * 5 % 13 * 2 - 13);
}

static float expected(const tf_layer_shape *shape, int64_t pixel, int64_t column) {
    const tf_layer_axis *down = &shape->down, *across = &shape->across;
    const int64_t line = pixel / across->out_pixels, taps = down->taps * across->taps;
    const int is_depthwise = shape->kind == TF_DEPTHWISE;
    const int64_t channel = is_depthwise ? column : column / shape->columns * shape->depth;
    float sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t y = line % down->out_pixels * down->step + tap / across->taps * down->dilation;
        int64_t x =
            pixel % across->out_pixels * across->step + tap % across->taps * across->dilation;
        y -= down->before, x -= across->before;
        if (y < 0 || y >= down->pixels || x < 0 || x >= across->pixels) continue;
        int64_t source = (line / down->out_pixels * down->pixels + y) * across->pixels + x;
        int64_t weight =
            is_depthwise ? tap * shape->columns + column : (column * taps + tap) * shape->depth;
        for (int64_t at = 0; at < shape->depth; at++)
            sum +=
                input_at(source * tf_layer_channels(shape) + channel + at) * filter_at(weight + at);
    }
    return sum;
}

static int is_wrong(const tf_xnnpack *xnn, const tf_layer *layer, tensors *it, tf_error *error) {
    const tf_layer_shape *shape = &layer->shape;
    const int64_t columns = shape->groups * shape->columns;
    const int64_t count =
        shape->images * shape->down.out_pixels * shape->across.out_pixels * columns;
    for (int at = 0; at < ROOM; at++) it->input[at] = input_at(at), it->sums[at] = 0.5f;
    if (tf_layer_run(xnn, layer, it->input, it->sums, error)) return 1;
    for (int64_t at = 0; at < ROOM; at++)
        if (it->sums[at] != (at < count ? expected(shape, at / columns, at % columns) : 0.5f))
            return tf_fail(error, 1, "its sums are wrong");
    it->input[0] = __builtin_nanf("");
    if (tf_layer_run(xnn, layer, it->input, it->sums, error)) return 1;
    return tf_is_all_finite(it->sums, count) && tf_fail(error, 1, "it hides a NaN");
}

static int fails(const tf_xnnpack *xnn, tf_layer_shape shape, tensors *it, tf_error *error) {
    tf_layer layer = {0};
    for (int at = 0; at < ROOM; at++) it->filter[at] = filter_at(at);
    int failed = tf_layer_build(xnn, NULL, &layer, &shape, it->filter, error);
    /* A library that went on reading the filter would crash once we release a real one. */
    memset(it->filter, 0, sizeof it->filter);
    failed = failed || is_wrong(xnn, &layer, it, error);
    shape.images += 2;
    if (xnn->reshape_runtime && !failed)
        failed = tf_layer_prepare(xnn, NULL, &layer, &shape, layer.weights, error) ||
                 is_wrong(xnn, &layer, it, error);
    tf_layer_release(xnn, &layer);
    return failed;
}

int tf_xnnpack_fails_self_test(const tf_xnnpack *xnn, tf_error *error) {
    tensors *it = tf_os_allocate(sizeof *it);
    if (!it) return tf_fail(error, 1, "the system refused memory for the self-test");
    int failed = 0;
    for (size_t at = 0; !failed && at < sizeof trials / sizeof *trials; at++) {
        tf_clear(error);
        tf_say(error, "in the self-test of ");
        tf_say(error, trials[at].name);
        tf_say(error, ", ");
        failed = fails(xnn, trials[at].shape, it, error);
    }
    tf_os_release(it, sizeof *it);
    return failed;
}
