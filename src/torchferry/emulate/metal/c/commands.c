/* Queues, command buffers and encoders. Committed work runs as late as Metal may run it: when the
 * library waits for it. So results that are read any sooner are not there. */
#include "metal.h"

enum { MOST_UNFINISHED = 64, MOST_INLINE_BYTES = 4096, CONSTANT_ALIGNMENT = 256 };

typedef struct queue {
    object head;
    struct command_buffer *first, *last; /* committed, and not yet run */
    int unfinished;
} queue;

typedef struct command_buffer {
    object head;
    queue *queue;
    struct command_buffer *next;
    NSUInteger status;
    int is_encoding, fails;
    dispatch *dispatches;
    size_t dispatch_count;
    id error;
} command_buffer;

typedef struct encoder {
    object head;
    command_buffer *commands; /* null once it has ended */
    dispatch state;
} encoder;

static void for_each_reference(const dispatch *work, void (*action)(id)) {
    action(work->pipeline);
    for (int i = 0; i < BUFFER_SLOTS; i++) action(work->bindings[i].buffer);
}

static void keep(id self) {
    hold(self);
}

static id new_queue(id self, SEL selector) {
    return is_refused(selector) ? NULL : new_object(MTLCommandQueue, sizeof(queue), NULL);
}

static void destroy_command_buffer(void *self) {
    command_buffer *dead = self;
    if (dead->status == MTLCommandBufferStatusNotEnqueued) dead->queue->unfinished--;
    for (size_t i = 0; i < dead->dispatch_count; i++)
        for_each_reference(&dead->dispatches[i], let_go);
    free(dead->dispatches);
    let_go(dead->error);
    let_go(dead->queue);
}

static uint64_t volume(MTLSize size) {
    return size.width * size.height * size.depth;
}

static void run_oldest(queue *self) {
    command_buffer *commands = self->first;
    self->first = commands->next;
    self->unfinished--;
    size_t count = commands->dispatch_count, whole = commands->fails ? count / 2 : count;
    for (size_t i = 0; i < count && i <= whole; i++) {
        const dispatch *work = &commands->dispatches[i];
        uint64_t groups = volume(work->groups);
        run_dispatch(work, i < whole ? groups : groups / 2);
        record->dispatches++;
    }
    commands->status =
        commands->fails ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
    let_go(commands);
}

static id make_command_buffer(queue *self, SEL selector) {
    if (is_refused(selector)) return NULL;
    if (self->unfinished == MOST_UNFINISHED) {
        require(self->first, "commandBuffer would wait for ever: %d are not committed",
                MOST_UNFINISHED);
        run_oldest(self);
    }
    self->unfinished++;
    command_buffer *made = new_object(MTLCommandBuffer, sizeof *made, destroy_command_buffer);
    made->queue = hold(self);
    return autoreleased(made);
}

static void require_idle(const command_buffer *self, SEL use) {
    require(self->status == MTLCommandBufferStatusNotEnqueued,
            "%s on a command buffer that is already committed", name_of(use));
    require(!self->is_encoding, "%s while an encoder has not ended", name_of(use));
}

static void commit(command_buffer *self, SEL selector) {
    require_idle(self, selector);
    self->status = MTLCommandBufferStatusCommitted;
    record->command_buffers++;
    if (self->dispatch_count > record->most_dispatches)
        record->most_dispatches = self->dispatch_count;
    for (int i = 0; i < MOST_FAILURES; i++)
        self->fails |= record->failing_command_buffers[i] == record->command_buffers;
    *(self->queue->first ? &self->queue->last->next : &self->queue->first) = hold(self);
    self->queue->last = self;
}

static void wait_until_completed(command_buffer *self, SEL selector) {
    require(self->status != MTLCommandBufferStatusNotEnqueued,
            "waitUntilCompleted would wait for ever: the command buffer is not committed");
    while (self->status == MTLCommandBufferStatusCommitted) run_oldest(self->queue);
}

static NSUInteger status_of(command_buffer *self, SEL selector) {
    return self->status;
}

static id error_of(command_buffer *self, SEL selector) {
    if (self->status == MTLCommandBufferStatusError && !self->error)
        self->error = hold(make_error("the simulated device refused the work"));
    return self->error;
}

static void destroy_encoder(void *self) {
    require(!((encoder *)self)->commands, "an encoder was released without endEncoding");
}

static id make_encoder(command_buffer *self, SEL selector) {
    require_idle(self, selector);
    if (is_refused(selector)) return NULL;
    self->is_encoding = 1;
    encoder *made = new_object(MTLComputeCommandEncoder, sizeof *made, destroy_encoder);
    made->commands = hold(self);
    return autoreleased(made);
}

static dispatch *state_of(encoder *self, SEL use) {
    require(self->commands, "%s on an encoder that has ended", name_of(use));
    return &self->state;
}

static void end_encoding(encoder *self, SEL selector) {
    for_each_reference(state_of(self, selector), let_go);
    self->commands->is_encoding = 0;
    let_go(self->commands);
    self->commands = NULL;
}

static void set_pipeline(encoder *self, SEL selector, id pipeline) {
    dispatch *state = state_of(self, selector);
    hold(expect(pipeline, MTLComputePipelineState, selector));
    let_go(state->pipeline);
    state->pipeline = pipeline;
}

static void bind(encoder *self, SEL use, binding bound, NSUInteger index) {
    dispatch *state = state_of(self, use);
    require(index < BUFFER_SLOTS, "buffer index %lu is beyond the last, %d", index,
            BUFFER_SLOTS - 1);
    hold(bound.buffer);
    let_go(state->bindings[index].buffer);
    state->bindings[index] = bound;
}

static void set_buffer(encoder *self, SEL selector, id given, NSUInteger offset, NSUInteger index) {
    buffer *bound = given ? expect(given, MTLBuffer, selector) : NULL;
    require(!bound || offset < bound->bytes, "offset %lu is outside a buffer of %lu bytes", offset,
            bound->bytes);
    bind(self, selector, (binding){bound, offset}, index);
}

static void set_bytes(encoder *self, SEL selector, const void *data, NSUInteger bytes,
                      NSUInteger index) {
    require(data && bytes > 0 && bytes <= MOST_INLINE_BYTES,
            "setBytes takes from 1 to %d bytes, and was given %lu at %p", MOST_INLINE_BYTES, bytes,
            data);
    buffer *copy = new_buffer(bytes);
    memcpy(copy->memory, data, bytes);
    copy->is_writable = 0;
    bind(self, selector, (binding){copy}, index);
    release_object(copy, NULL);
}

static void check_binding(const char *kernel, const buffer_parameter *wanted, binding bound) {
    require(bound.buffer, "%s has nothing bound to buffer(%u)", kernel, wanted->index);
    uint64_t alignment = wanted->is_constant ? CONSTANT_ALIGNMENT : wanted->alignment;
    require(bound.offset % alignment == 0,
            "%s: the offset of buffer(%u), %lu, is not a multiple of %lu", kernel, wanted->index,
            bound.offset, alignment);
    require(bound.buffer->bytes - bound.offset >= wanted->element_bytes,
            "%s: buffer(%u) has no room for one element", kernel, wanted->index);
    require(!wanted->is_writable || bound.buffer->is_writable,
            "%s may write to buffer(%u), which is read-only memory", kernel, wanted->index);
}

static int fits_grid(NSUInteger groups, NSUInteger threads) {
    return groups > 0 && threads > 0 && groups <= UINT32_MAX / threads;
}

static void dispatch_groups(encoder *self, SEL selector, MTLSize groups, MTLSize threads) {
    dispatch *state = state_of(self, selector);
    require(state->pipeline, "a dispatch has no pipeline state");
    const compiled_kernel *kernel = state->pipeline->kernel;
    require(fits_grid(groups.width, threads.width) && fits_grid(groups.height, threads.height) &&
                fits_grid(groups.depth, threads.depth),
            "%s: a grid of %lu x %lu x %lu groups of %lu x %lu x %lu is empty or too large",
            kernel->name, groups.width, groups.height, groups.depth, threads.width, threads.height,
            threads.depth);
    uint64_t most = record->max_threads;
    require(threads.width * threads.height <= most && volume(threads) <= most,
            "%s: too many threads in a group, %lu, where the pipeline allows %lu", kernel->name,
            volume(threads), most);
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        check_binding(kernel->name, &kernel->parameters[i],
                      state->bindings[kernel->parameters[i].index]);

    state->groups = groups;
    state->threads = threads;
    for_each_reference(state, keep);
    command_buffer *commands = self->commands;
    commands->dispatches = with_room(commands->dispatches, commands->dispatch_count, sizeof *state);
    commands->dispatches[commands->dispatch_count++] = *state;
}

const method command_methods[] = {
    {MTLDevice, "-newCommandQueue", new_queue},
    {MTLCommandQueue, "-commandBuffer", make_command_buffer},
    {MTLCommandBuffer, "-computeCommandEncoder", make_encoder},
    {MTLCommandBuffer, "-commit", commit},
    {MTLCommandBuffer, "-waitUntilCompleted", wait_until_completed},
    {MTLCommandBuffer, "-status", status_of},
    {MTLCommandBuffer, "-error", error_of},
    {MTLComputeCommandEncoder, "-setComputePipelineState:", set_pipeline},
    {MTLComputeCommandEncoder, "-setBuffer:offset:atIndex:", set_buffer},
    {MTLComputeCommandEncoder, "-setBytes:length:atIndex:", set_bytes},
    {MTLComputeCommandEncoder, "-dispatchThreadgroups:threadsPerThreadgroup:", dispatch_groups},
    {MTLComputeCommandEncoder, "-endEncoding", end_encoding},
    {0},
};
