/* Pre-tokenizers: a piece of text to words. Each pattern is matched by hand, in linear time. */
#include "text_work.h"

#define LONG_S 0x17F /* it matches "s" where case is ignored */

/* TF_LETTER, TF_NUMBER, TF_SPACE or none of them. */
static uint32_t sort_of(tf_char character) {
    return tf_kind_of(character) & (TF_LETTER | TF_NUMBER | TF_SPACE);
}

static int is_newline(tf_char character) {
    return tf_code(character) == '\n' || tf_code(character) == '\r';
}

static tf_char *end_of_run(tf_char *at, const tf_char *end) {
    uint32_t sort = sort_of(*at++);
    while (at < end && sort_of(*at) == sort) at++;
    return at;
}

static uint32_t letter_at(tf_span span, int index) {
    uint32_t code = index < span.end - span.at ? tf_code(span.at[index]) : 0;
    if (tf_text.pattern == TF_GPT2) return code;
    return code == LONG_S ? 's' : code - 'A' < 26 ? code - 'A' + 'a' : code;
}

/* 's|'t|'re|'ve|'m|'ll|'d */
static int contraction_length(tf_span span) {
    if (tf_code(*span.at) != '\'') return 0;
    uint32_t first = letter_at(span, 1), second = letter_at(span, 2);
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (first == 'r' || first == 'v') return second == 'e' ? 3 : 0;
    return first == 'l' && second == 'l' ? 3 : 0;
}

/* \s+(?!\S)|\s+ */
static tf_char *end_of_spaces(tf_span span) {
    tf_char *end = end_of_run(span.at, span.end);
    return end < span.end && end > span.at + 1 ? end - 1 : end;
}

/*  ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+, then spaces */
static tf_char *end_as_gpt2(tf_span span) {
    tf_char *body = span.at + (tf_code(*span.at) == ' ' && span.at + 1 < span.end);
    return sort_of(*body) == TF_SPACE ? end_of_spaces(span) : end_of_run(body, span.end);
}

/* [^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,most}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+, then spaces */
static tf_char *end_as_llama3(tf_span span, int most_digits) {
    tf_char *at = span.at, *next = at + 1;
    uint32_t sort = sort_of(*at);
    if (sort == TF_LETTER) return end_of_run(at, span.end);
    if (sort == TF_NUMBER) {
        while (next < span.end && next - at < most_digits && sort_of(*next) == TF_NUMBER) next++;
        return next;
    }
    if (next == span.end) return next;
    if (!is_newline(*at) && sort_of(*next) == TF_LETTER) return end_of_run(next, span.end);
    tf_char *body = tf_code(*at) == ' ' ? next : at;
    if (!sort_of(*body)) {
        for (next = end_of_run(body, span.end); next < span.end && is_newline(*next);) next++;
        return next;
    }
    for (next = end_of_run(at, span.end); next > at; next--)
        if (is_newline(next[-1])) return next;
    return end_of_spaces(span);
}

static tf_char *end_of_word(tf_span span) {
    if (tf_text.pattern == TF_NO_PATTERN) return span.end;
    if (tf_text.pattern == TF_METASPACE) {
        do span.at++;
        while (span.at < span.end && tf_code(*span.at) != TF_MARK);
        return span.at;
    }
    int length = contraction_length(span);
    if (length) return span.at + length;
    if (tf_text.pattern == TF_GPT2) return end_as_gpt2(span);
    return end_as_llama3(span, tf_text.pattern == TF_LLAMA3 ? 3 : 1);
}

static void with_prefix(tf_work *work, tf_span span, int is_wanted,
                        void (*encode)(tf_work *, tf_span)) {
    tf_char prefix = tf_text.has_metaspace ? TF_MARK : ' ', before = span.at[-1];
    int adds = is_wanted && tf_code(*span.at) != prefix;
    span.at[-1] = prefix;
    encode(work, (tf_span){span.at - adds, span.end});
    span.at[-1] = before;
}

static void encode_words(tf_work *work, tf_span rest) {
    while (rest.at < rest.end) {
        tf_span word = {rest.at, end_of_word(rest)};
        if (tf_text.prefix == TF_PREFIX_WORDS)
            with_prefix(work, word, 1, tf_encode_word);
        else
            tf_encode_word(work, word);
        rest.at = word.end;
    }
}

static tf_char *end_by_digits(tf_span span) {
    if (tf_text.digits == TF_DIGITS_STAY) return span.end;
    uint32_t digit = tf_kind_of(*span.at++) & TF_DIGIT;
    if (digit && tf_text.digits == TF_DIGITS_APART) return span.at;
    while (span.at < span.end && (tf_kind_of(*span.at) & TF_DIGIT) == digit) span.at++;
    return span.at;
}

void tf_encode_piece(tf_work *work, tf_span piece, int is_first) {
    if (tf_text.has_metaspace) tf_mark_spaces(piece);
    int wants_prefix =
        tf_text.prefix == TF_PREFIX_PIECES || (tf_text.prefix == TF_PREFIX_FIRST && is_first);
    while (piece.at < piece.end) {
        tf_span part = {piece.at, end_by_digits(piece)};
        with_prefix(work, part, wants_prefix, encode_words);
        piece.at = part.end;
    }
}
