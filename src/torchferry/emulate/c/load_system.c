/* Loads a library with the system's own loader. */
#include "dlfcn.h"
#include "driver.h"

void *load_function(const char *path, const char *name, const char **why) {
    void *library = dlopen(path, RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) *why = dlerror();
    return function;
}
