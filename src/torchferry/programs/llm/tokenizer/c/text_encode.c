/* Text to ids: added tokens are cut out of the raw text, then out of the normalised rest. */
#include "text_work.h"

enum { RAW, NORMALISED };

typedef struct match {
    tf_char *end; /* null if nothing matches */
    uint32_t id;
    int stays_text;
} match;

/* A guarded token that is wholly quoted stays text. One that is partly quoted is no match at all,
 * so that a message's last characters cannot swallow a token of the template. */
static match longest_at(uint32_t node, tf_span rest, uint32_t guarded) {
    match best = {NULL, 0, 0};
    tf_char some = 0, all = TF_QUOTED;
    for (tf_char *at = rest.at; at < rest.end; at++) {
        node = tf_look_up(&tf_text.trie, node, tf_code(*at));
        if (node == TF_ABSENT) break;
        /* A mark that normalising put in front of a token is no part of its spelling. */
        if (at == rest.at + 1 && tf_code(*rest.at) == TF_MARK) some = 0, all = TF_QUOTED;
        some |= *at & TF_QUOTED;
        all &= *at;
        uint32_t id = tf_optional(&tf_text.trie_ids, node);
        if (id == TF_ABSENT) continue;
        int is_quoted = some && (tf_at(&tf_text.traits, id) & guarded);
        if (!is_quoted || all) best = (match){at + 1, id, is_quoted};
    }
    return best;
}

static int touches_word(tf_span token, tf_span text) {
    return (token.at > text.at && (tf_kind_of(token.at[-1]) & TF_WORD)) ||
           (token.end < text.end && (tf_kind_of(*token.end) & TF_WORD));
}

/* As in `tokenizers`, the search goes on from the end of a spelling, even if that is refused or
 * takes the spaces after it. */
static void around_tokens(tf_work *work, tf_span text, uint32_t root, int is_first,
                          void (*encode)(tf_work *, tf_span, int)) {
    tf_char *done = text.at, *stripped = text.at;
    for (tf_char *at = text.at; at < text.end;) {
        match found = longest_at(root, (tf_span){at, text.end}, work->guarded);
        tf_span token = {at, found.end};
        at = found.end ? found.end : at + 1;
        if (!found.end || found.stays_text) continue;
        uint32_t traits = tf_at(&tf_text.traits, found.id);
        if ((traits & TF_SINGLE_WORD) && touches_word(token, text)) continue;
        if (traits & TF_LSTRIP) {
            if (token.at < done) token.at = done;
            while (token.at > done && (tf_kind_of(token.at[-1]) & TF_SPACE)) token.at--;
        }
        if (traits & TF_RSTRIP) {
            if (token.end < stripped) token.end = stripped;
            while (token.end < text.end && (tf_kind_of(*token.end) & TF_SPACE)) token.end++;
            stripped = token.end;
        }
        if (done < token.at) encode(work, (tf_span){done, token.at}, is_first && done == text.at);
        if (token.at < token.end) tf_add_id(work, found.id);
        done = token.end;
    }
    if (done < text.end) encode(work, (tf_span){done, text.end}, is_first && done == text.at);
}

static tf_span after_spare(const tf_buffer *buffer) {
    return (tf_span){(tf_char *)buffer->data + 1, (tf_char *)buffer->data + buffer->count};
}

static void normalise(tf_work *work, tf_span raw, int is_first) {
    tf_buffer *normal = &work->normal;
    normal->count = 0;
    tf_add_char(work, normal, 0);
    if (tf_text.prepends_mark) tf_add_char(work, normal, TF_MARK);
    if (tf_text.composes)
        tf_compose(work, raw);
    else
        while (raw.at < raw.end) tf_add_char(work, normal, *raw.at++);
    if (work->status) return;
    if (tf_text.marks_spaces) tf_mark_spaces(after_spare(normal));
    around_tokens(work, after_spare(normal), NORMALISED, is_first, tf_encode_piece);
}

void tf_encode_text(tf_work *work) {
    if (!work->status) around_tokens(work, after_spare(&work->text), RAW, 1, normalise);
}

static void add_ids(tf_work *work, const tf_column *ids) {
    for (uint32_t row = 0; row < ids->count; row++) tf_add_id(work, tf_at(ids, row));
}

int32_t tf_text_encode(tf_request *request, tf_ids *ids) {
    const uint8_t *bytes;
    size_t count;
    int64_t adds, parses;
    int32_t status = tf_read_bytes(request, TEXT_ENCODE_IN_TEXT, "text", &bytes, &count);
    if (!status) status = TEXT_ENCODE_READ_ADD_SPECIAL(request, &adds);
    if (!status) status = TEXT_ENCODE_READ_PARSE_SPECIAL(request, &parses);
    if (status) return status;

    tf_work work = {.request = request, .guarded = TF_SPECIAL};
    tf_add_char(&work, &work.text, 0);
    size_t valid = tf_add_utf8(&work, bytes, count, parses ? 0 : TF_QUOTED);
    if (valid < count) {
        tf_say_with(request->error, "text: invalid UTF-8 at byte \1", (int64_t)valid, 0);
        return TF_BAD_VALUE;
    }
    if (adds) add_ids(&work, &tf_text.opening);
    tf_encode_text(&work);
    if (adds) add_ids(&work, &tf_text.closing);
    *ids = (tf_ids){work.ids.data, (int64_t)work.ids.count};
    return work.status;
}

int32_t tf_serve_text_encode(tf_request *request) {
    return tf_serve_ids(request, TEXT_ENCODE_INPUTS, tf_text_encode);
}
