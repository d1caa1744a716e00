/* Ids to text. */
#include "text_work.h"

tf_token tf_text_token(int64_t id) {
    const uint8_t *bytes = (const uint8_t *)tf_text.tokens.items.bytes;
    if (id < 0 || id >= tf_text.traits.count) return (tf_token){bytes, 0, 0, 0};
    uint32_t row = (uint32_t)id, traits = tf_at(&tf_text.traits, row);
    uint32_t start = tf_at(&tf_text.tokens.starts, row);
    return (tf_token){bytes + start, tf_at(&tf_text.tokens.starts, row + 1) - start,
                      !!(traits & TF_SKIPPED), !!(traits & TF_BYTE)};
}

static void append(tf_work *work, tf_buffer *buffer, const void *bytes, size_t count) {
    void *slot = tf_reserve(work, buffer, count, 1);
    if (!slot) return;
    memcpy(slot, bytes, count);
    buffer->count += count;
}

/* Moves the bytes that wait to the text, with U+FFFD for those that are not UTF-8. */
static void flush(tf_work *work, tf_buffer *text) {
    if (!work->bytes.count) return;
    const uint8_t *at = work->bytes.data, *end = at + work->bytes.count;
    int is_spoilt = tf_text_decoding.has_fallback && !tf_is_utf8(at, end);
    while (at < end) {
        int length = is_spoilt ? -1 : tf_utf8_length(at, end);
        if (length < 0)
            append(work, text, "\xEF\xBF\xBD", 3);
        else
            append(work, text, at, (size_t)length);
        at += length < 0 ? -length : length;
    }
    work->bytes.count = 0;
}

int32_t tf_serve_text_decode(tf_request *request) {
    int64_t skips;
    int32_t status = tf_expect_counts(request, TEXT_DECODE_INPUTS, TEXT_DECODE_OUTPUTS);
    if (!status) status = TEXT_DECODE_EXPECT_IDS(request, (int64_t[]){-1});
    if (!status) status = TEXT_DECODE_READ_SKIP_SPECIAL(request, &skips);
    if (status) return status;
    int64_t count = request->inputs[TEXT_DECODE_IN_IDS].shape[0], vocabulary = tf_text.traits.count;
    const int64_t *ids = count ? tf_elements(request, TEXT_DECODE_IN_IDS) : NULL;
    if (count && !ids) return TF_NO_RESOURCES;

    tf_work work = {.request = request};
    tf_buffer text = {NULL, 0, 0};
    for (int64_t index = 0; index < count; index++) {
        if (ids[index] < 0 || ids[index] >= vocabulary) {
            tf_clear(request->error);
            tf_say_with(request->error, "ids: expected 0 to \1, got \2", vocabulary - 1,
                        ids[index]);
            tf_say_with(request->error, " at position \1", index, 0);
            return TF_BAD_VALUE;
        }
        tf_token token = tf_text_token(ids[index]);
        if (!token.length || (skips && token.is_special)) continue;
        int is_whole = tf_text_decoding.has_fallback && !token.is_byte;
        if (is_whole) flush(&work, &text);
        append(&work, is_whole ? &text : &work.bytes, token.bytes, token.length);
    }
    flush(&work, &text);
    if (work.status) return work.status;
    const uint8_t *bytes = text.data;
    if (tf_text_decoding.strips_space && text.count && *bytes == ' ') bytes++, text.count--;
    return tf_deliver(request, "text", TF_UINT8, bytes, (int64_t)text.count);
}
