#include "xnnpack_layer.h"
#include "blocks.h"

enum { INPUT, OUTPUT, EXTERNAL_COUNT };

int tf_xnnpack_failed(int status, const char *call, tf_error *error) {
    static const char *const meanings[] = {
        "success",       "uninitialized",         "invalid parameter",
        "invalid state", "unsupported parameter", "unsupported hardware",
        "out of memory",
    };
    if (!status) return 0;
    tf_say(error, call);
    tf_say_with(error, " returned \1", status, 0);
    if ((unsigned)status < sizeof meanings / sizeof *meanings) {
        tf_say(error, ", ");
        tf_say(error, meanings[status]);
    }
    return status;
}

#define CALL(function, ...) tf_xnnpack_failed(xnn->function(__VA_ARGS__), "xnn_" #function, error)

typedef struct extents {
    size_t rank, of[4];
} extents;

/* A linear layer's tensors have only the first axis and the last. */
static extents extents_of(const tf_layer_shape *shape, int64_t first, int64_t down, int64_t across,
                          int64_t last) {
    if (shape->kind == TF_LINEAR) return (extents){2, {(size_t)first, (size_t)last}};
    return (extents){4, {(size_t)first, (size_t)down, (size_t)across, (size_t)last}};
}

static extents input_extents(const tf_layer_shape *shape) {
    return extents_of(shape, shape->images, shape->down.pixels, shape->across.pixels,
                      tf_layer_channels(shape));
}

/* With no bias and no clamp: those are ours to apply, once we have seen the sums. */
static int define_node(const tf_xnnpack *xnn, void *graph, const tf_layer_shape *shape,
                       uint32_t filter, tf_error *error) {
    const tf_layer_axis *y = &shape->down, *x = &shape->across;
    const float high = __builtin_inff();
    if (shape->kind == TF_LINEAR)
        return CALL(define_fully_connected, graph, -high, high, INPUT, filter, XNN_NO_VALUE, OUTPUT,
                    0);
    if (shape->kind == TF_DEPTHWISE)
        return CALL(define_depthwise_convolution_2d, graph, y->before, x->after, y->after,
                    x->before, y->taps, x->taps, y->step, x->step, y->dilation, x->dilation, 1,
                    shape->columns, -high, high, INPUT, filter, XNN_NO_VALUE, OUTPUT, 0);
    return CALL(define_convolution_2d, graph, y->before, x->after, y->after, x->before, y->taps,
                x->taps, y->step, x->step, y->dilation, x->dilation, shape->groups, shape->depth,
                shape->columns, -high, high, INPUT, filter, XNN_NO_VALUE, OUTPUT, 0);
}

static int define_graph(const tf_xnnpack *xnn, void *graph, const tf_layer_shape *shape,
                        const float *filter, tf_error *error) {
    const tf_layer_axis *y = &shape->down, *x = &shape->across;
    const int64_t columns = shape->groups * shape->columns;
    const extents in = input_extents(shape);
    const extents out = extents_of(shape, shape->images, y->out_pixels, x->out_pixels, columns);
    const extents taps = shape->kind == TF_DEPTHWISE
                             ? extents_of(shape, 1, y->taps, x->taps, columns)
                             : extents_of(shape, columns, y->taps, x->taps, shape->depth);
    uint32_t id = 0;
    return CALL(define_tensor_value, graph, XNN_FP32, in.rank, in.of, NULL, INPUT,
                XNN_EXTERNAL_INPUT, &id) ||
           CALL(define_tensor_value, graph, XNN_FP32, out.rank, out.of, NULL, OUTPUT,
                XNN_EXTERNAL_OUTPUT, &id) ||
           CALL(define_tensor_value, graph, XNN_FP32, taps.rank, taps.of, filter, XNN_NO_VALUE, 0,
                &id) ||
           define_node(xnn, graph, shape, id, error);
}

static int reshape(const tf_xnnpack *xnn, tf_layer *layer, const tf_layer_shape *shape,
                   tf_error *error) {
    const extents in = input_extents(shape);
    layer->shape = *shape;
    return xnn->reshape_runtime &&
           (CALL(reshape_external_value, layer->runtime, INPUT, in.rank, in.of) ||
            CALL(reshape_runtime, layer->runtime));
}

int tf_layer_build(const tf_xnnpack *xnn, void *pool, tf_layer *layer, const tf_layer_shape *shape,
                   const float *filter, tf_error *error) {
    void *graph = NULL;
    if (CALL(create_subgraph, EXTERNAL_COUNT, 0, &graph)) return 1;
    /* Its workers must sleep after each layer, or they would spin while ours have work. */
    int failed = define_graph(xnn, graph, shape, filter, error) ||
                 CALL(create_runtime_v2, graph, pool, XNN_YIELD_WORKERS, &layer->runtime);
    xnn->delete_subgraph(graph);
    return failed || reshape(xnn, layer, shape, error);
}

static void unpack(const tf_layer_shape *shape, const float *panels, float *filter) {
    const int64_t depth = shape->down.taps * shape->across.taps * shape->depth;
    if (shape->kind == TF_DEPTHWISE) {
        memcpy(filter, panels, (size_t)(depth * shape->columns) * sizeof(float));
        return;
    }
    for (int64_t group = 0; group < shape->groups; group++)
        for (int64_t first = 0; first < shape->columns; first += TF_PANEL) {
            for (int64_t lane = 0; lane < least(TF_PANEL, shape->columns - first); lane++)
                for (int64_t at = 0; at < depth; at++) *filter++ = panels[at * TF_PANEL + lane];
            panels += depth * TF_PANEL;
        }
}

static float least_nonzero(const float *numbers, int64_t count) {
    int32_t lowest = 0x7f7fffff;
    for (int64_t at = 0; at < count; at++) {
        int32_t bits;
        __builtin_memcpy(&bits, numbers + at, sizeof bits);
        /* Less one, so that a zero wraps round to the top. */
        bits = (int32_t)(((uint32_t)bits - 1) & INT32_MAX);
        lowest = bits < lowest ? bits : lowest;
    }
    float number;
    lowest++;
    __builtin_memcpy(&number, &lowest, sizeof number);
    return number;
}

int tf_layer_may_underflow(const tf_layer *layer, const float *input) {
    const tf_layer_shape *shape = &layer->shape;
    const int64_t pixels = shape->images * shape->down.pixels * shape->across.pixels;
    const float least_input = least_nonzero(input, pixels * tf_layer_channels(shape));
    /* Beside products this large, a subnormal sum of them is a rounding error. */
    return least_input < 0x1p-126f || layer->least_weight < 0x1p-126f ||
           least_input * layer->least_weight < 0x1p-100f;
}

static int same_window(const tf_layer_axis *a, const tf_layer_axis *b) {
    return a->taps == b->taps && a->step == b->step && a->dilation == b->dilation &&
           a->before == b->before && a->after == b->after;
}

int tf_layer_prepare(const tf_xnnpack *xnn, void *pool, tf_layer *layer,
                     const tf_layer_shape *shape, const float *weights, tf_error *error) {
    const tf_layer_shape *old = &layer->shape;
    if (layer->runtime && layer->weights == weights && old->kind == shape->kind &&
        old->groups == shape->groups && old->depth == shape->depth &&
        old->columns == shape->columns && same_window(&old->down, &shape->down) &&
        same_window(&old->across, &shape->across)) {
        if (old->images == shape->images && old->down.pixels == shape->down.pixels &&
            old->across.pixels == shape->across.pixels)
            return 0;
        if (xnn->reshape_runtime) return reshape(xnn, layer, shape, error);
    }
    tf_layer_release(xnn, layer);
    const int64_t count =
        shape->groups * shape->columns * shape->down.taps * shape->across.taps * shape->depth;
    const size_t bytes = (size_t)count * sizeof(float) + XNN_EXTRA_BYTES;
    float *filter = tf_os_allocate(bytes);
    if (!filter) return tf_fail(error, 1, "the system refused memory for a layer's weights");
    unpack(shape, weights, filter);
    layer->weights = weights;
    layer->least_weight = least_nonzero(filter, count);
    int failed = tf_layer_build(xnn, pool, layer, shape, filter, error);
    tf_os_release(filter, bytes);
    return failed;
}

int tf_layer_run(const tf_xnnpack *xnn, const tf_layer *layer, const float *input, float *sums,
                 tf_error *error) {
    const xnn_external tensors[] = {{INPUT, (void *)input}, {OUTPUT, sums}};
    return CALL(setup_runtime, layer->runtime, EXTERNAL_COUNT, tensors) ||
           CALL(invoke_runtime, layer->runtime);
}

void tf_layer_release(const tf_xnnpack *xnn, tf_layer *layer) {
    if (layer->runtime) xnn->delete_runtime(layer->runtime);
    layer->runtime = NULL;
}
