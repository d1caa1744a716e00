/* Every call of Metal. */
#include "gpu_backend.h"
#include "gpu_device.h"
#include "metal_objc.h"

#ifdef TF_HAS_GPU

#ifdef __aarch64__
#define PAGE_BYTES 16384
#else
#define PAGE_BYTES 4096
#endif
#ifdef __APPLE_EMBEDDED_SIMULATOR__
#define CAN_WRAP 0 /* the iOS simulator has crashed on it */
#else
#define CAN_WRAP 1
#endif

void *tf_gpu_enter(void) {
    return objc_autoreleasePoolPush();
}

void tf_gpu_leave(void *scope) {
    objc_autoreleasePoolPop(scope);
}

static void release(tf_object object) {
    if (object) TF_ASK(void, object, "release");
}

static int responds(tf_object object, const char *selector) {
    return TF_SEND(ns_bool, (void *), object, "respondsToSelector:", sel_registerName(selector));
}

static tf_object string_of(const char *text) {
    return TF_SEND(tf_object, (const char *), objc_getClass("NSString"),
                   "stringWithUTF8String:", text);
}

/* `reason` is an NSError, or nil. */
static int32_t fail_because(tf_error *error, const char *what, tf_object reason) {
    tf_object description = TF_ASK(tf_object, reason, "localizedDescription");
    const char *text = TF_ASK(const char *, description, "UTF8String");
    tf_say(error, what);
    tf_say(error, text ? ": " : "");
    return tf_fail(error, TF_NO_BACKEND, text ? text : "");
}

static tf_object new_device(void) {
    tf_object device = MTLCreateSystemDefaultDevice();
#ifdef __ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__
    /* A Mac has no default for a process without graphics, such as Python's. */
    if (!device) {
        tf_object all = MTLCopyAllDevices(), first = TF_ASK(tf_object, all, "firstObject");
        device = TF_ASK(tf_object, first, "retain");
        release(all);
    }
#endif
    return device;
}

static int has_simd_reductions(tf_object device) {
    return responds(device, "supportsFamily:") &&
           (TF_SEND(ns_bool, (long), device, "supportsFamily:", MTL_GPU_FAMILY_APPLE7) ||
            TF_SEND(ns_bool, (long), device, "supportsFamily:", MTL_GPU_FAMILY_MAC2));
}

/* From iOS 18 and macOS 15 on, two settings replace the one switch. */
static void turn_fast_math_off(tf_object options) {
    if (responds(options, "setFastMathEnabled:"))
        TF_SEND(void, (ns_bool), options, "setFastMathEnabled:", 0);
    if (responds(options, "setMathMode:"))
        TF_SEND(void, (long), options, "setMathMode:", MTL_MATH_MODE_SAFE);
    if (responds(options, "setMathFloatingPointFunctions:"))
        TF_SEND(void, (long), options,
                "setMathFloatingPointFunctions:", MTL_MATH_FLOATING_POINT_FUNCTIONS_PRECISE);
}

static tf_object source_for(tf_object device) {
    static const char headings[2][sizeof "#define TF_SIMD 0\n"] = {"#define TF_SIMD 0\n",
                                                                   "#define TF_SIMD 1\n"};
    const tf_gpu_program *program = &tf_the_gpu_program;
    const size_t bytes = sizeof *headings + program->source_bytes;
    char *text = tf_os_allocate(bytes);
    if (!text) return NULL;
    memcpy(text, headings[has_simd_reductions(device)], sizeof *headings - 1);
    memcpy(text + sizeof *headings - 1, program->source, program->source_bytes);
    tf_object source = string_of(text);
    tf_os_release(text, bytes);
    return source;
}

static int32_t compile(tf_object device, tf_object options, tf_object *library, tf_error *error) {
    /* The shaders keep 64-bit integers in buffers, which came with 2.3, as did this selector. */
    if (!responds(options, "setLibraryType:"))
        return tf_fail(error, TF_NO_BACKEND, "the shaders need iOS 14 or macOS 11");
    TF_SEND(void, (ns_uinteger), options, "setLanguageVersion:", MTL_LANGUAGE_VERSION_2_3);
    turn_fast_math_off(options);
    tf_object source = source_for(device), reason = NULL;
    if (source)
        *library = TF_SEND(tf_object, (tf_object, tf_object, tf_object *), device,
                           "newLibraryWithSource:options:error:", source, options, &reason);
    return *library ? TF_OK : fail_because(error, "the shaders did not compile", reason);
}

static int32_t new_pipeline(tf_object device, tf_object library, const tf_gpu_function *wanted,
                            tf_object *pipeline, tf_error *error) {
    tf_object name = string_of(wanted->name), reason = NULL;
    tf_object function = TF_SEND(tf_object, (tf_object), library, "newFunctionWithName:", name);
    if (function)
        *pipeline = TF_SEND(tf_object, (tf_object, tf_object *), device,
                            "newComputePipelineStateWithFunction:error:", function, &reason);
    release(function);
    ns_uinteger most = TF_ASK(ns_uinteger, *pipeline, "maxTotalThreadsPerThreadgroup");
    if (most >= wanted->threads) return TF_OK;
    tf_say(error, "the shader ");
    tf_say(error, wanted->name);
    if (!*pipeline) return fail_because(error, " did not compile for this GPU", reason);
    tf_say_with(error, " needs \1 threads in a group, and this GPU allows it \2", wanted->threads,
                (int64_t)most);
    return TF_NO_BACKEND;
}

int32_t tf_gpu_open_device(tf_gpu_device *device, tf_error *error) {
    const tf_gpu_program *program = &tf_the_gpu_program;
    device->page_bytes = PAGE_BYTES;
    device->can_wrap = CAN_WRAP;
    if (!(device->handle = new_device()))
        return tf_fail(error, TF_NO_BACKEND, "the system has no Metal device");
    if (!(device->queue = TF_ASK(tf_object, device->handle, "newCommandQueue")))
        return tf_fail(error, TF_NO_BACKEND, "the GPU refused a command queue");
    device->buffer_limit = TF_ASK(ns_uinteger, device->handle, "maxBufferLength");
    if (program->buffer_limit && program->buffer_limit < device->buffer_limit)
        device->buffer_limit = program->buffer_limit;

    tf_object library = NULL;
    tf_object options = TF_ASK(tf_object, objc_getClass("MTLCompileOptions"), "new");
    int32_t status = compile(device->handle, options, &library, error);
    release(options);
    for (int32_t at = 0; !status && at < program->function_count; at++)
        status = new_pipeline(device->handle, library, &program->functions[at],
                              &device->pipelines[at], error);
    release(library);
    return status;
}

void tf_gpu_close_device(tf_gpu_device *device) {
    for (int32_t at = 0; at < tf_the_gpu_program.function_count; at++)
        release(device->pipelines[at]);
    release(device->queue);
    release(device->handle);
}

int32_t tf_gpu_allocate(const tf_gpu_device *device, uint64_t bytes, tf_gpu_buffer *buffer,
                        tf_error *error) {
    if (bytes > device->buffer_limit) {
        tf_say_with(error, "a tensor needs \1 bytes in one piece, and a buffer may have \2",
                    (int64_t)bytes, (int64_t)device->buffer_limit);
        return TF_NO_BACKEND;
    }
    buffer->object =
        TF_SEND(tf_object, (ns_uinteger, ns_uinteger), device->handle,
                "newBufferWithLength:options:", bytes, MTL_RESOURCE_STORAGE_MODE_SHARED);
    buffer->contents = TF_ASK(char *, buffer->object, "contents");
    if (buffer->contents) return TF_OK;
    tf_say_with(error, "the GPU refused a buffer of \1 bytes", (int64_t)bytes, 0);
    return TF_NO_BACKEND;
}

int tf_gpu_wrap(const tf_gpu_device *device, char *pages, uint64_t bytes, tf_gpu_buffer *buffer) {
    if (bytes > device->buffer_limit) return 0;
    buffer->object =
        TF_SEND(tf_object, (void *, ns_uinteger, ns_uinteger, tf_object), device->handle,
                "newBufferWithBytesNoCopy:length:options:deallocator:", pages, bytes,
                MTL_RESOURCE_STORAGE_MODE_SHARED, NULL);
    buffer->contents = TF_ASK(char *, buffer->object, "contents");
    /* Virtual Macs have given buffers of no length. */
    if (buffer->contents == pages && TF_ASK(ns_uinteger, buffer->object, "length") == bytes)
        return 1;
    tf_gpu_release(buffer);
    return 0;
}

void tf_gpu_release(tf_gpu_buffer *buffer) {
    release(buffer->object);
    *buffer = (tf_gpu_buffer){NULL, NULL};
}

int32_t tf_gpu_begin(const tf_gpu_device *device, const int64_t *sizes, tf_gpu_commands *commands,
                     tf_error *error) {
    *commands = (tf_gpu_commands){.sizes = sizes};
    commands->buffer = TF_ASK(tf_object, device->queue, "commandBuffer");
    /* This encoder is serial: each dispatch sees what those before it wrote. */
    commands->encoder = TF_ASK(tf_object, commands->buffer, "computeCommandEncoder");
    if (!commands->encoder)
        return tf_fail(error, TF_NO_BACKEND, "the GPU refused a command buffer");
    TF_SEND(void, (const void *, ns_uinteger, ns_uinteger), commands->encoder,
            "setBytes:length:atIndex:", sizes, TF_MAX_SIZES * sizeof *sizes, 0);
    return TF_OK;
}

void tf_gpu_bind(const tf_gpu_commands *commands, int32_t operand, const tf_gpu_buffer *buffer,
                 uint64_t offset) {
    TF_SEND(void, (tf_object, ns_uinteger, ns_uinteger), commands->encoder,
            "setBuffer:offset:atIndex:", buffer->object, offset, (ns_uinteger)operand + 1);
}

void tf_gpu_launch(const tf_gpu_device *device, const tf_gpu_commands *commands,
                   const tf_gpu_dispatch *dispatch) {
    int64_t counts[4];
    dispatch->count(commands->sizes, counts);
    if (counts[0] <= 0 || counts[1] <= 0 || counts[2] <= 0) return;
    const mtl_size groups = {(ns_uinteger)counts[0], (ns_uinteger)counts[1],
                             (ns_uinteger)counts[2]};
    const mtl_size threads = {dispatch->threads[0], dispatch->threads[1], dispatch->threads[2]};
    TF_SEND(void, (tf_object), commands->encoder,
            "setComputePipelineState:", device->pipelines[dispatch->function]);
    TF_SEND(void, (mtl_size, mtl_size), commands->encoder,
            "dispatchThreadgroups:threadsPerThreadgroup:", groups, threads);
}

/* Only the first failure is told. */
static int32_t wait_for(tf_object buffer, int32_t status, tf_error *error) {
    if (!buffer) return status;
    TF_ASK(void, buffer, "waitUntilCompleted");
    if (status || TF_ASK(ns_uinteger, buffer, "status") == MTL_COMMAND_BUFFER_STATUS_COMPLETED)
        return status;
    return fail_because(error, "the GPU did not complete a command buffer",
                        TF_ASK(tf_object, buffer, "error"));
}

/* A piece may fail and the next one succeed, so each is asked. */
static int32_t commit(tf_gpu_commands *commands, tf_error *error) {
    const tf_object earlier = commands->running;
    TF_ASK(void, commands->encoder, "endEncoding");
    TF_ASK(void, commands->buffer, "commit");
    commands->running = commands->buffer;
    return wait_for(earlier, TF_OK, error);
}

int32_t tf_gpu_make_room(const tf_gpu_device *device, tf_gpu_commands *commands,
                         const tf_gpu_dispatch *dispatch, tf_error *error) {
    const tf_gpu_program *program = &tf_the_gpu_program;
    int64_t counts[4];
    dispatch->count(commands->sizes, counts);
    double terms = 1;
    for (int at = 0; at < 4; at++) terms *= counts[at] > 0 ? (double)counts[at] : 0;
    if (counts[0] <= 0 || counts[1] <= 0 || counts[2] <= 0) return TF_OK;
    if (commands->dispatches == program->piece_dispatches ||
        (commands->dispatches && commands->terms + terms > (double)program->piece_terms)) {
        int32_t status = commit(commands, error);
        const tf_object running = commands->running;
        if (!status) status = tf_gpu_begin(device, commands->sizes, commands, error);
        if (status) return wait_for(running, status, error);
        commands->running = running;
    }
    commands->dispatches++;
    commands->terms += terms;
    return TF_OK;
}

int32_t tf_gpu_finish(tf_gpu_commands *commands, tf_error *error) {
    const int32_t status = commit(commands, error);
    return wait_for(commands->running, status, error);
}

const tf_backend tf_the_backend = {
    .name = "metal",
    .open = tf_gpu_open,
    .close = tf_gpu_close,
    .forget_state = tf_gpu_reset,
    .run = tf_gpu_run,
};

#else

const tf_backend tf_the_backend = {.name = "metal", .absence = "only iOS and macOS have Metal"};

#endif
