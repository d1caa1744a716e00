/* Messages to ids. The template's text and the contents are encoded together, as one text. */
#include "text_work.h"

static const char *const ROLE_NAMES[TF_ROLE_COUNT] = {"a system", "a user", "an assistant"};

typedef struct messages {
    const int64_t *roles, *ends;
    const uint8_t *contents;
    int64_t count, adds_prompt;
} messages;

static int32_t check_values(const messages *chat, size_t bytes, tf_error *error) {
    for (int64_t index = 0, start = 0; index < chat->count; start = chat->ends[index++]) {
        int64_t role = chat->roles[index], end = chat->ends[index];
        int64_t least = index == chat->count - 1 ? (int64_t)bytes : start;
        if (role < 0 || role >= TF_ROLE_COUNT) {
            tf_say(error, "roles: expected 0 (system), 1 (user) or 2 (assistant)");
            tf_say_with(error, ", got \1 for message \2", role, index);
            return TF_BAD_VALUE;
        }
        if (end < least || end > (int64_t)bytes) {
            tf_say_with(error, "ends: expected \1 to \2", least, (int64_t)bytes);
            tf_say_with(error, ", got \1 for message \2", end, index);
            return TF_BAD_VALUE;
        }
    }
    return TF_OK;
}

static int32_t read_messages(tf_request *request, messages *chat) {
    int32_t status = TEXT_CHAT_EXPECT_ROLES(request, (int64_t[]){-1});
    if (status) return status;
    size_t bytes;
    chat->count = request->inputs[TEXT_CHAT_IN_ROLES].shape[0];
    status = tf_read_bytes(request, TEXT_CHAT_IN_CONTENTS, "contents", &chat->contents, &bytes);
    if (!status) status = TEXT_CHAT_EXPECT_ENDS(request, &chat->count);
    if (!status) status = TEXT_CHAT_READ_ADD_PROMPT(request, &chat->adds_prompt);
    if (status) return status;
    if (!chat->count) return tf_fail(request->error, TF_BAD_VALUE, "a chat needs a message");
    chat->roles = tf_elements(request, TEXT_CHAT_IN_ROLES);
    chat->ends = chat->roles ? tf_elements(request, TEXT_CHAT_IN_ENDS) : NULL;
    return chat->ends ? check_values(chat, bytes, request->error) : TF_NO_RESOURCES;
}

/* Returns 0 if the template has no such step. */
static int add_piece(tf_work *work, uint32_t row) {
    uint32_t piece = tf_optional(&tf_chat.piece, row);
    if (piece == TF_ABSENT) return 0;
    const tf_lists *pieces = &tf_chat.pieces;
    for (uint32_t at = tf_at(&pieces->starts, piece); at < tf_at(&pieces->starts, piece + 1); at++)
        tf_add_char(work, &work->text, tf_at(&pieces->items, at));
    return 1;
}

/* Templates trim as Python does, which also counts the four separators U+001C to U+001F. */
static int is_blank(tf_char character) {
    return (tf_kind_of(character) & TF_SPACE) || tf_code(character) - 0x1C < 4;
}

static int32_t add_content(tf_work *work, const messages *chat, int64_t index, uint32_t handling) {
    tf_error *error = work->request->error;
    size_t offset = index ? (size_t)chat->ends[index - 1] : 0;
    size_t bytes = (size_t)chat->ends[index] - offset, start = work->text.count;
    size_t valid = tf_add_utf8(work, chat->contents + offset, bytes, TF_QUOTED);
    if (work->status) return work->status;
    if (valid < bytes) {
        tf_say_with(error, "message \1: invalid UTF-8 at byte \2", index, (int64_t)valid);
        return TF_BAD_VALUE;
    }
    tf_char *text = work->text.data;
    size_t from = start, to = work->text.count;
    while (from < to && is_blank(text[from])) from++;
    if (from == to && (handling & (bytes ? TF_NOT_BLANK : TF_NOT_EMPTY))) {
        tf_say_with(error, "message \1: the chat template needs some text here", index, 0);
        return TF_BAD_VALUE;
    }
    if (!(handling & TF_TRIM_LEFT)) from = start;
    while ((handling & TF_TRIM_RIGHT) && to > from && is_blank(text[to - 1])) to--;
    while (from < to) text[start++] = text[from++];
    work->text.count = start;
    return TF_OK;
}

static int32_t refuse_order(const messages *chat, int64_t index, tf_error *error) {
    tf_clear(error);
    if (index < chat->count) {
        tf_say_with(error, "message \1: the chat template does not take ", index, 0);
        tf_say(error, ROLE_NAMES[chat->roles[index]]);
        if (!index) return tf_fail(error, TF_BAD_VALUE, " message first");
        tf_say(error, " message here, after ");
    } else {
        tf_say(error, "the chat template does not let this chat end with ");
    }
    tf_say(error, ROLE_NAMES[chat->roles[index - 1]]);
    return tf_fail(error, TF_BAD_VALUE, " message");
}

int32_t tf_text_chat(tf_request *request, tf_ids *ids) {
    if (tf_chat.why_none) {
        tf_say(request->error, "this library cannot chat: ");
        return tf_fail(request->error, TF_BAD_ARGUMENT, tf_chat.why_none);
    }
    messages chat;
    int32_t status = read_messages(request, &chat);
    if (status) return status;

    tf_work work = {.request = request, .guarded = TF_CONTROL};
    tf_add_char(&work, &work.text, 0);
    uint32_t state = 0;
    for (int64_t index = 0; index < chat.count; index++) {
        uint32_t row = state * TF_CHAT_ROWS + (uint32_t)chat.roles[index];
        if (!add_piece(&work, row)) return refuse_order(&chat, index, request->error);
        status = add_content(&work, &chat, index, tf_at(&tf_chat.handling, row));
        if (status) return status;
        state = tf_at(&tf_chat.next_state, row);
    }
    if (!add_piece(&work, state * TF_CHAT_ROWS + TF_ROLE_COUNT + (uint32_t)chat.adds_prompt))
        return refuse_order(&chat, chat.count, request->error);
    tf_encode_text(&work);
    *ids = (tf_ids){work.ids.data, (int64_t)work.ids.count};
    return work.status;
}

int32_t tf_serve_text_chat(tf_request *request) {
    return tf_serve_ids(request, TEXT_CHAT_INPUTS, tf_text_chat);
}
