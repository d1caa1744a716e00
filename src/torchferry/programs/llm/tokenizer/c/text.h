/* The compiled tokenizer and chat template. All of it works without a session. */
#ifndef TF_TEXT_H
#define TF_TEXT_H

#include "procedure.h"

/* In memory that the request has borrowed. */
typedef struct tf_ids {
    int64_t *data;
    int64_t count;
} tf_ids;

/* Checks and encodes three inputs, from number `first` on:
 *   text           uint8[any], UTF-8
 *   add_special    int64[], 1 for the tokens that go around a text, such as BOS
 *   parse_special  int64[], 1 if a special token's spelling is that token, 0 if it is text */
#define TF_TEXT_INPUTS 3
int32_t tf_text_encode(tf_request *request, int32_t first, tf_ids *ids);

/* Checks, renders and encodes four inputs, from number `first` on:
 *   roles       int64[messages], each a tf_role
 *   contents    uint8[any], UTF-8, one message after another
 *   ends        int64[messages], where each message ends in `contents`
 *   add_prompt  int64[], 1 to end with the opening of the assistant's reply
 * Without a chat template it fails, and says why there is none. */
#define TF_CHAT_INPUTS 4
enum tf_role { TF_ROLE_SYSTEM, TF_ROLE_USER, TF_ROLE_ASSISTANT, TF_ROLES };
int32_t tf_text_chat(tf_request *request, int32_t first, tf_ids *ids);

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

#endif
