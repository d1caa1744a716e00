/* What the driver needs beyond the runtime's OS layer. */
#ifndef DRIVER_H
#define DRIVER_H

#include "os.h"

/* Serves the request in the working folder, and returns the exit status. */
int drive(void);

/* Appends to the reply, which is standard output. */
void write_reply(const void *data, size_t bytes);

/* Returns 1 in a new process, and 0 in this one once that has ended well. Otherwise, and on a
 * system without fork, it ends the driver. */
int hand_over_to_child(void);

/* Loads a library and finds a function in it. Returns why not, or null. */
const char *load_function(const char *path, const char *name, void **function);

/* For our own loaders: a whole file, mapped read-only, or null. */
const uint8_t *map_file(const char *path, uint64_t *bytes);

#endif
