#include "llm_stream.h"

#if TF_LLM_HAS_TEXT
#include "text.h"

#define LONGEST_UNFINISHED 3
#define REPLACEMENT "\xEF\xBF\xBD"
#define REPLACEMENT_BYTES 3

uint32_t tf_longest_piece(void) {
    uint32_t pending = tf_text_decoding.has_fallback ? TF_LLM_CONTEXT : LONGEST_UNFINISHED;
    return TF_MOST_STOP_BYTES + REPLACEMENT_BYTES * (pending + tf_text_decoding.longest_token);
}

int32_t tf_read_stops(tf_request *request, int32_t first, tf_stops *stops) {
    const int64_t any = -1;
    int32_t status = tf_expect_input(request, first, "stop", TF_UINT8, 1, &any);
    if (!status) status = tf_expect_input(request, first + 1, "stop_ends", TF_INT64, 1, &any);
    if (status) return status;
    int64_t bytes = request->inputs[first].shape[0], start = 0;
    stops->count = request->inputs[first + 1].shape[0];
    if (bytes > TF_MOST_STOP_BYTES || stops->count > TF_MOST_STOPS) {
        tf_say_with(request->error, "stop: expected at most \1 sequences, of \2 bytes in all",
                    TF_MOST_STOPS, TF_MOST_STOP_BYTES);
        return TF_BAD_ARGUMENT;
    }
    if (!(stops->bytes = tf_elements(request, first))) return TF_NO_RESOURCES;
    if (!(stops->ends = tf_elements(request, first + 1))) return TF_NO_RESOURCES;
    for (int64_t at = 0; at < stops->count; start = stops->ends[at++]) {
        int64_t end = stops->ends[at];
        const char *fault = NULL;
        if (end < start || end > bytes) break;
        if (end == start) fault = "stop: sequence \1 is empty";
        if (!tf_is_utf8(stops->bytes + start, stops->bytes + end))
            fault = "stop: sequence \1 is not valid UTF-8";
        if (fault) return tf_say_with(request->error, fault, at, 0), TF_BAD_ARGUMENT;
        if (at + 1 == stops->count && end == bytes) return TF_OK;
    }
    if (!stops->count && !bytes) return TF_OK;
    return tf_fail(request->error, TF_BAD_ARGUMENT,
                   "stop_ends: expected rising positions, the last at the end of stop");
}

static int is_shown(tf_token token) {
    return token.length && !token.is_special;
}

void tf_stream_open(tf_stream *stream, const tf_stops *stops, const int64_t *before,
                    int64_t count) {
    stream->held_count = stream->pending_count = 0;
    stream->stop_count = (uint32_t)stops->count;
    for (int64_t at = 0; at < stops->count; at++) stream->stop_ends[at] = (uint32_t)stops->ends[at];
    if (stops->count) memcpy(stream->stop_bytes, stops->bytes, stream->stop_ends[stops->count - 1]);
    stream->strips_space = tf_text_decoding.strips_space;
    for (int64_t at = 0; stream->strips_space && at < count; at++)
        stream->strips_space = !is_shown(tf_text_token(before[at]));
}

static uint8_t *pending_of(tf_stream *stream) {
    return (uint8_t *)(stream + 1);
}

static uint8_t *append(uint8_t *to, const void *from, uint32_t count) {
    return count ? (uint8_t *)memcpy(to, from, count) + count : to;
}

/* Moves the pending bytes to the text, but for a character that another token may finish. */
static uint8_t *settle_characters(tf_stream *stream, uint8_t *to, int is_last) {
    uint8_t *pending = pending_of(stream), *at = pending, *end = at + stream->pending_count;
    while (at < end) {
        int length = tf_utf8_length(at, end);
        if (length > 0) {
            to = append(to, at, (uint32_t)length);
        } else {
            length = -length;
            if (!is_last && at + length == end && *at >= 0xC2 && *at <= 0xF4) break;
            to = append(to, REPLACEMENT, REPLACEMENT_BYTES);
        }
        at += length;
    }
    for (stream->pending_count = 0; at < end;) pending[stream->pending_count++] = *at++;
    return to;
}

/* One bad byte spoils a whole run of fallback tokens, so a run waits for its end. */
static uint8_t *settle_run(tf_stream *stream, uint8_t *to) {
    const uint8_t *run = pending_of(stream);
    uint32_t count = stream->pending_count;
    stream->pending_count = 0;
    if (tf_is_utf8(run, run + count)) return append(to, run, count);
    while (count--) to = append(to, REPLACEMENT, REPLACEMENT_BYTES);
    return to;
}

static uint8_t *decode(tf_stream *stream, tf_token token, int is_last, uint8_t *to) {
    int has_runs = tf_text_decoding.has_fallback;
    if (is_shown(token) && has_runs && !token.is_byte) {
        to = append(settle_run(stream, to), token.bytes, token.length);
    } else if (is_shown(token)) {
        append(pending_of(stream) + stream->pending_count, token.bytes, token.length);
        stream->pending_count += token.length;
    }
    if (!has_runs) return settle_characters(stream, to, is_last);
    return is_last ? settle_run(stream, to) : to;
}

/* Where a stop sequence first begins, or `end`. If `may_be_cut`, its start at the end will do. */
static const uint8_t *find_stop(const tf_stream *stream, const uint8_t *at, const uint8_t *end,
                                int may_be_cut) {
    for (; at < end; at++)
        for (uint32_t number = 0, from = 0; number < stream->stop_count; number++) {
            const uint8_t *text = at;
            uint32_t until = stream->stop_ends[number];
            while (from < until && text < end && *text == stream->stop_bytes[from]) from++, text++;
            if (from == until || (may_be_cut && text == end)) return at;
            from = until;
        }
    return end;
}

int tf_stream_add(tf_stream *stream, int64_t id, int is_last, uint8_t *piece, int64_t *length) {
    tf_token token = id < 0 ? (tf_token){0} : tf_text_token(id);
    uint8_t *settled =
        decode(stream, token, is_last, append(piece, stream->held, stream->held_count));
    /* A run that is whole so far can end in a stop, such as the line break that Llama spells so. */
    const uint8_t *run = pending_of(stream);
    uint8_t *end = settled;
    if (tf_is_utf8(run, run + stream->pending_count)) end = append(end, run, stream->pending_count);

    if (stream->strips_space && end > piece) {
        int has_space = *piece == ' ';
        stream->strips_space = settled == piece;
        for (uint8_t *at = piece + 1; has_space && at < end; at++) at[-1] = *at;
        end -= has_space;
        settled -= has_space && settled > piece;
    }
    const uint8_t *stop = find_stop(stream, piece, end, 0);
    int has_stopped = stop < end;
    if (!has_stopped && !is_last) {
        stop = find_stop(stream, piece, settled, 1);
        stream->held_count = (uint32_t)(settled - stop);
        append(stream->held, stop, stream->held_count);
    }
    *length = stop - piece;
    return has_stopped;
}

#else

uint32_t tf_longest_piece(void) {
    return 0;
}

int32_t tf_read_stops(tf_request *request, int32_t first, TF_UNUSED tf_stops *stops) {
    const int64_t none = 0;
    int32_t status = tf_expect_input(request, first, "stop", TF_UINT8, 1, &none);
    if (!status) status = tf_expect_input(request, first + 1, "stop_ends", TF_INT64, 1, &none);
    return status ? tf_fail(request->error, status, "; the model has no tokenizer") : TF_OK;
}

void tf_stream_open(TF_UNUSED tf_stream *stream, TF_UNUSED const tf_stops *stops,
                    TF_UNUSED const int64_t *before, TF_UNUSED int64_t count) {}

int tf_stream_add(TF_UNUSED tf_stream *stream, TF_UNUSED int64_t id, TF_UNUSED int is_last,
                  TF_UNUSED uint8_t *piece, int64_t *length) {
    *length = 0;
    return 0;
}

#endif
