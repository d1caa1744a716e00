/* The part of XNNPACK's subgraph API that has stayed the same since 2022, found at run time. */
#ifndef TF_XNNPACK_API_H
#define TF_XNNPACK_API_H

#include "xnnpack_system.h"

/* XNNPACK may read past the end of a tensor: 16 bytes, and this many on Hexagon. */
#define XNN_EXTRA_BYTES 128
#define XNN_NO_VALUE UINT32_MAX
enum { XNN_FP32 = 1, XNN_EXTERNAL_INPUT = 1, XNN_EXTERNAL_OUTPUT = 2, XNN_YIELD_WORKERS = 0x10 };

typedef struct xnn_external {
    uint32_t id;
    void *data;
} xnn_external;

/* Those that return an int return 0 on success. */
typedef struct tf_xnnpack {
    int (*initialize)(const void *allocator);
    int (*create_subgraph)(uint32_t external_count, uint32_t flags, void **subgraph);
    int (*delete_subgraph)(void *subgraph);
    int (*define_tensor_value)(void *subgraph, int datatype, size_t rank, const size_t *shape,
                               const void *data, uint32_t external_id, uint32_t flags,
                               uint32_t *id);
    int (*define_fully_connected)(void *subgraph, float low, float high, uint32_t input,
                                  uint32_t filter, uint32_t bias, uint32_t output, uint32_t flags);
    int (*define_convolution_2d)(void *subgraph, uint32_t top, uint32_t right, uint32_t bottom,
                                 uint32_t left, uint32_t kernel_height, uint32_t kernel_width,
                                 uint32_t stride_down, uint32_t stride_across,
                                 uint32_t dilation_down, uint32_t dilation_across, uint32_t groups,
                                 size_t depth, size_t columns, float low, float high,
                                 uint32_t input, uint32_t filter, uint32_t bias, uint32_t output,
                                 uint32_t flags);
    int (*define_depthwise_convolution_2d)(void *subgraph, uint32_t top, uint32_t right,
                                           uint32_t bottom, uint32_t left, uint32_t kernel_height,
                                           uint32_t kernel_width, uint32_t stride_down,
                                           uint32_t stride_across, uint32_t dilation_down,
                                           uint32_t dilation_across, uint32_t multiplier,
                                           size_t channels, float low, float high, uint32_t input,
                                           uint32_t filter, uint32_t bias, uint32_t output,
                                           uint32_t flags);
    int (*create_runtime_v2)(void *subgraph, void *pool, uint32_t flags, void **runtime);
    int (*delete_runtime)(void *runtime);
    /* xnn_setup_runtime_v2 in a library that can reshape. */
    int (*setup_runtime)(void *runtime, size_t count, const xnn_external *externals);
    int (*invoke_runtime)(void *runtime);

    /* Both are null in a library from before 2024, whose runtimes have fixed shapes. */
    int (*reshape_external_value)(void *runtime, uint32_t id, size_t rank, const size_t *shape);
    int (*reshape_runtime)(void *runtime);
    /* Both are null if the library keeps its pthreadpool to itself. */
    void *(*create_pool)(size_t threads);
    void (*destroy_pool)(void *pool);
} tf_xnnpack;

/* Loads, initializes and tests `path`; if that is null, the library that the environment names,
 * or else the system's. */
int32_t tf_xnnpack_load(tf_xnnpack *xnn, const char *path, tf_error *error);

#endif
