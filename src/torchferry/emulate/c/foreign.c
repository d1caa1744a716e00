#include "dlfcn.h"
#include "foreign.h"

void *find_import(const char *name) {
    for (const stand_in *each = stand_ins; each->name; each++)
        if (strcmp(each->name, name) == 0) return each->function;
    /* A search of libm goes on into libc, which it depends on. */
    void *function = dlsym(dlopen("libm.so.6", RTLD_NOW), name);
    return function ? function : dlsym(dlopen("libpthread.so.0", RTLD_NOW), name);
}

int has_feature(uint32_t arm_feature) {
#ifdef __aarch64__
    return (tf_os_arm_features() & arm_feature) != 0;
#else
    return 0;
#endif
}

uint8_t *allocate_image(uint64_t bytes) {
    enum { ALIGNMENT = 65536 };
    uint8_t *memory = bytes < UINT64_MAX - ALIGNMENT ? tf_os_allocate(bytes + ALIGNMENT) : NULL;
    return memory ? memory + -(uintptr_t)memory % ALIGNMENT : NULL;
}
