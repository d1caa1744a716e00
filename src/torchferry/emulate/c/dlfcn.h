/* The system's loader, on Linux and macOS. */
#ifndef DLFCN_H
#define DLFCN_H

enum { RTLD_NOW = 2 };

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
const char *dlerror(void);

#endif
