/* Makes a program of the emulators' driver and the sources of the library `linear`. */
#include <stdio.h>

#include "driver.h"
#include "torchferry.h"

const tf_api *linear_api(void);

void write_reply(const void *data, size_t bytes) {
    fwrite(data, 1, bytes, stdout);
}

int hand_over_to_child(void) {
    return 0; /* no request here asks for it */
}

const char *load_function(const char *path, const char *name, void **function) {
    (void)path, (void)name;
    *function = (void *)linear_api;
    return NULL;
}

int main(void) {
    return drive();
}
