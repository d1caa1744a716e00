#include "message.h"

#include <stddef.h>

void tf_say(tf_error *error, const char *text) {
    if (!error) return;
    char *at = error->message, *last = at + sizeof error->message - 1;
    while (*at) at++;
    size_t length = 0;
    while (text[length] && at + length < last) length++;
    /* Where the text does not fit, cut it between characters. */
    while (length && (text[length] & 0xC0) == 0x80) length--;
    for (size_t index = 0; index < length; index++) at[index] = text[index];
    at[length] = 0;
}

void tf_say_number(tf_error *error, int64_t number) {
    char digits[24], *at = digits + sizeof digits;
    uint64_t magnitude = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    *--at = 0;
    do {
        *--at = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude);
    if (number < 0) *--at = '-';
    tf_say(error, at);
}

void tf_say_with(tf_error *error, const char *text, int64_t first, int64_t second) {
    while (*text) {
        if (*text == 1 || *text == 2) {
            tf_say_number(error, *text++ == 1 ? first : second);
            continue;
        }
        char character[5] = {*text++, 0, 0, 0, 0};
        for (int length = 1; length < 4 && (*text & 0xC0) == 0x80;) character[length++] = *text++;
        tf_say(error, character);
    }
}
