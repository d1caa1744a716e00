/* Replaces the runtime's page allocator with the heap, whose ends the sanitizers watch. */
#include <stdlib.h>
#include <string.h>

void *__wrap_tf_os_allocate(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, 128, bytes) ? NULL : memset(memory, 0, bytes);
}

void __wrap_tf_os_release(void *memory, size_t bytes) {
    (void)bytes;
    free(memory);
}
