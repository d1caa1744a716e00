/* Error messages without the C library, whose variadic calls differ between platforms. */
#ifndef TF_MESSAGE_H
#define TF_MESSAGE_H

#include "torchferry.h"

/* Each appends to the message, and does nothing if `error` is null. */
void tf_say(tf_error *error, const char *text);
void tf_say_number(tf_error *error, int64_t number);
/* Bytes 1 and 2 in the text stand for the two numbers. */
void tf_say_with(tf_error *error, const char *text, int64_t first, int64_t second);

static inline void tf_clear(tf_error *error) {
    if (error) error->message[0] = 0;
}

static inline int32_t tf_fail(tf_error *error, int32_t status, const char *text) {
    tf_say(error, text);
    return status;
}

#endif
