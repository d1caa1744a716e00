/* Tokens to text, a piece at a time: whole characters only, and no part of a stop sequence. */
#ifndef TF_LLM_STREAM_H
#define TF_LLM_STREAM_H

#include "llm_facts.h"
#include "llm_procedures.h"

#define TF_MOST_STOPS 256
#define TF_MOST_STOP_BYTES 4096

/* In the request's memory. */
typedef struct tf_stops {
    const uint8_t *bytes;
    const int64_t *ends;
    int64_t count;
} tf_stops;

typedef struct tf_stream {
    uint8_t stop_bytes[TF_MOST_STOP_BYTES];
    uint32_t stop_ends[TF_MOST_STOPS], stop_count;
    uint32_t held_count;    /* bytes of text that may be the start of a stop sequence */
    uint32_t pending_count; /* bytes whose meaning later tokens may change */
    int strips_space;       /* until there is some text */
    uint8_t held[TF_MOST_STOP_BYTES];
} tf_stream;

/* The most bytes that one piece can have. As many must follow a tf_stream, for the pending ones. */
uint32_t tf_longest_piece(void);

/* Checks two inputs, from number `first` on. */
int32_t tf_read_stops(tf_request *request, int32_t first, tf_stops *stops);
/* The text continues that of the `count` tokens before it. */
void tf_stream_open(tf_stream *stream, const tf_stops *stops, const int64_t *before, int64_t count);
/* Adds a token, or none for -1, and writes what can now be shown. Says if a stop was reached. */
int tf_stream_add(tf_stream *stream, int64_t id, int is_last, uint8_t *piece, int64_t *length);

#endif
