/* Loads a library with the system's own loader. */
#include "dlfcn.h"
#include "driver.h"

const char *load_function(const char *path, const char *name, void **function) {
    void *library = dlopen(path, RTLD_NOW);
    *function = library ? dlsym(library, name) : NULL;
    return *function ? NULL : dlerror();
}
