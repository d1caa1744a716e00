/* What the stages of encoding share. */
#ifndef TF_TEXT_WORK_H
#define TF_TEXT_WORK_H

#include "text_tables.h"

/* A code point, and whether it is quoted: no guarded token may be spelled with it. */
typedef uint32_t tf_char;
#define TF_QUOTED ((tf_char)1 << 21)
#define TF_MARK 0x2581 /* SentencePiece's sign for a space */

static inline uint32_t tf_code(tf_char character) {
    return character & (TF_QUOTED - 1);
}

static inline uint32_t tf_kind_of(tf_char character) {
    return tf_in_ranges(&tf_text.kinds, tf_code(character));
}

/* Never empty. There is always a character before it, which a prefix may replace for a while. */
typedef struct tf_span {
    tf_char *at, *end;
} tf_span;

static inline void tf_mark_spaces(tf_span span) {
    for (; span.at < span.end; span.at++)
        if (tf_code(*span.at) == ' ') *span.at = TF_MARK | (*span.at & TF_QUOTED);
}

typedef struct tf_buffer {
    void *data;
    size_t count, room;
} tf_buffer;

typedef struct tf_work {
    tf_request *request;
    uint32_t guarded; /* the trait of the tokens that quoted text cannot spell */
    int32_t status;   /* once memory is refused, nothing more is added to any buffer */
    tf_buffer text, normal, bytes, symbols, heap, ids;
} tf_work;

/* Makes room for `more` items, uncounted, and returns where they go; null on failure. */
void *tf_reserve(tf_work *work, tf_buffer *buffer, uint64_t more, size_t item_bytes);
void tf_add_char(tf_work *work, tf_buffer *buffer, tf_char character);
void tf_add_id(tf_work *work, uint32_t id);
/* The heap gives its least key first. */
void tf_push(tf_work *work, uint64_t key);
uint64_t tf_pop(tf_work *work);

/* Checks a uint8[any] input and returns its bytes. */
int32_t tf_read_bytes(tf_request *request, int32_t index, const char *name, const uint8_t **bytes,
                      size_t *count);
/* Gives the request's only output. */
int32_t tf_deliver(tf_request *request, const char *name, int32_t dtype, const void *data,
                   int64_t count);
/* Serves a procedure that only encodes its inputs. */
int32_t tf_serve_ids(tf_request *request, int32_t inputs,
                     int32_t (*encode)(tf_request *, tf_ids *));

/* Adds UTF-8 to `text`, and returns how many of its bytes were valid. */
size_t tf_add_utf8(tf_work *work, const uint8_t *bytes, size_t count, tf_char quoted);
/* Writes up to four bytes, and returns their number. */
int tf_write_utf8(uint32_t code, uint8_t *bytes);
/* Adds the span's form NFC to `normal`. */
void tf_compose(tf_work *work, tf_span span);

/* The stages, from first to last. Each adds to `ids`. `text` begins with a spare character. */
void tf_encode_text(tf_work *work);
void tf_encode_piece(tf_work *work, tf_span piece, int is_first);
void tf_encode_word(tf_work *work, tf_span word);

#endif
