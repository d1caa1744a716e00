/* The entries that concern the library itself. */
#include "entry.h"

TF_ENTRY int64_t address_of(const void *array) {
    return (int64_t)(uintptr_t)array;
}

TF_ENTRY int64_t set_threads(int64_t count) {
    return tf_set_threads(count);
}

TF_ENTRY void forget_threads(void) {
    tf_forget_threads();
}

TF_ENTRY void set_portable(int64_t is_portable) {
    tf_set_portable(is_portable != 0);
}
