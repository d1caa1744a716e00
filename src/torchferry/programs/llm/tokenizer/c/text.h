/* The compiled tokenizer and chat template. All of it works without a session. */
#ifndef TF_TEXT_H
#define TF_TEXT_H

#include "text_procedures.h"

/* In memory that the request has borrowed. */
typedef struct tf_ids {
    int64_t *data;
    int64_t count;
} tf_ids;

/* These check and encode a request's first inputs, which are those of text.encode or text.chat.
 * Without a chat template the second fails, and says why there is none. */
int32_t tf_text_encode(tf_request *request, tf_ids *ids);
int32_t tf_text_chat(tf_request *request, tf_ids *ids);

typedef struct tf_token {
    const uint8_t *bytes; /* they may begin or end inside a character */
    uint32_t length;
    uint8_t is_special; /* decoding may skip it */
    uint8_t is_byte;    /* a fallback token, such as <0x0A> */
} tf_token;

/* An id that the tokenizer lacks has no bytes. */
tf_token tf_text_token(int64_t id);

typedef struct tf_decoding {
    uint32_t longest_token; /* in bytes */
    uint8_t strips_space;   /* one space goes from the start of the whole text */
    /* If so, a run of fallback tokens that is not UTF-8 becomes one U+FFFD for each of its bytes.
     * Otherwise each maximal ill-formed subpart of the text becomes one. */
    uint8_t has_fallback;
} tf_decoding;

extern const tf_decoding tf_text_decoding;

/* The length of the character at `at`, or minus that of the maximal ill-formed subpart there. */
int tf_utf8_length(const uint8_t *at, const uint8_t *end);
int tf_is_utf8(const uint8_t *at, const uint8_t *end);

#endif
