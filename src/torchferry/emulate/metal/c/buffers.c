/* Buffers, with memory of their own or the library's. */
#include "metal.h"

static void destroy_buffer(void *self) {
    buffer *dead = self;
    forget_histories(dead);
    /* The addresses stay taken, so that a pointer kept from `contents` faults. */
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (!dead->is_wrapped) mmap(dead->memory, dead->bytes, PROT_NONE, flags, -1, 0);
}

static buffer *buffer_over(void *memory, uint64_t bytes) {
    buffer *made = new_object(MTLBuffer, sizeof *made, destroy_buffer);
    made->memory = made->contents = memory;
    made->bytes = bytes;
    return made;
}

buffer *new_buffer(uint64_t bytes) {
    buffer *made = buffer_over(allocate_pages(bytes), bytes);
    made->is_writable = 1;
    madvise(made->memory, bytes, MADV_DONTFORK); /* nothing promises it to a child */
    return made;
}

static void check_request(NSUInteger bytes, NSUInteger options) {
    require(!(options & MTLResourceStorageModeManaged), "Managed storage does not exist on iOS");
    require(options == MTLResourceStorageModeShared,
            "resource options %#lx: only Shared storage with the defaults is simulated", options);
    require(bytes > 0, "a buffer of no bytes was asked for");
    require(bytes <= record->max_buffer_length,
            "a buffer of %lu bytes was asked for, and maxBufferLength is %lu", bytes,
            record->max_buffer_length);
    if (bytes > record->largest_buffer) record->largest_buffer = bytes;
}

static id new_owning_buffer(id self, SEL selector, NSUInteger bytes, NSUInteger options) {
    check_request(bytes, options);
    if (is_refused(selector)) return NULL;
    record->bytes_allocated += bytes;
    return new_buffer(bytes);
}

/* Has the kernel put a byte back where it came from, which fails with an error, not a signal. */
static int is_writable(uint8_t *byte) {
    int ends[2];
    require(pipe(ends) == 0, "the simulator is out of file descriptors");
    int is_written = write(ends[1], byte, 1) == 1 && read(ends[0], byte, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return is_written;
}

void require_mapped(const buffer *used) {
    require(!used->is_wrapped || msync(used->memory, used->bytes, MS_ASYNC) == 0,
            "a no-copy buffer covers memory that is not mapped");
}

/* An empty buffer admits that it has no bytes. The others look sound, but the GPU has pages of its
 * own: blank ones, or a copy that is never brought up to date. */
static buffer *faulty_in_place_of(buffer *sound) {
    buffer *made = new_buffer(sound->bytes);
    if (record->no_copy_fault == STALE_FAULT) memcpy(made->memory, sound->memory, sound->bytes);
    made->contents = record->no_copy_fault == EMPTY_FAULT ? NULL : sound->memory;
    made->is_writable = sound->is_writable;
    release_object(sound, NULL);
    return made;
}

static id new_wrapping_buffer(id self, SEL selector, void *memory, NSUInteger bytes,
                              NSUInteger options, id deallocator) {
    check_request(bytes, options);
    require(!deallocator, "a deallocator block is not simulated");
    require((uintptr_t)memory % record->page_bytes == 0 && bytes % record->page_bytes == 0,
            "a no-copy buffer's address %p and length %lu must be whole pages of %lu bytes", memory,
            bytes, record->page_bytes);
    if (!record->allows_no_copy) return NULL;
    buffer *made = buffer_over(memory, bytes);
    made->is_wrapped = 1;
    require_mapped(made);
    made->is_writable = is_writable(made->memory) && is_writable(made->memory + bytes - 1);
    record->bytes_wrapped += bytes;
    return record->no_copy_fault ? faulty_in_place_of(made) : made;
}

static void *contents(buffer *self, SEL selector) {
    return self->contents;
}

static NSUInteger buffer_length(buffer *self, SEL selector) {
    return self->contents ? self->bytes : 0;
}

const method buffer_methods[] = {
    {MTLDevice, "-newBufferWithLength:options:", new_owning_buffer},
    {MTLDevice, "-newBufferWithBytesNoCopy:length:options:deallocator:", new_wrapping_buffer},
    {MTLBuffer, "-contents", contents},
    {MTLBuffer, "-length", buffer_length},
    {0},
};
