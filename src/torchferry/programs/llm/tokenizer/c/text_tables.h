/* What a tokenizer compiles to. It is all constant, so loading it costs nothing. */
#ifndef TF_TEXT_TABLES_H
#define TF_TEXT_TABLES_H

#include "text.h"

/* Little-endian numbers of `width` bytes, then padding. They are written as one string, which
 * compilers read far faster than a list of numbers. */
typedef struct tf_column {
    const char *bytes;
    uint32_t count, width;
} tf_column;

static inline uint32_t tf_at(const tf_column *column, uint32_t row) {
    uint32_t word;
    memcpy(&word, column->bytes + (size_t)row * column->width, sizeof word);
    return word & (UINT32_MAX >> (32 - 8 * column->width));
}

/* The first of the sorted rows from `low` up to `high` that exceeds `key`, or else `high`. */
static inline uint32_t tf_after(const tf_column *column, uint32_t low, uint32_t high,
                                uint32_t key) {
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (tf_at(column, middle) > key)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

#define TF_ABSENT UINT32_MAX

/* A column that may lack a number holds it plus one, and so gives TF_ABSENT for zero. */
static inline uint32_t tf_optional(const tf_column *column, uint32_t row) {
    return tf_at(column, row) - 1;
}

/* A function that is constant from each start to the next. The first start is zero. */
typedef struct tf_ranges {
    tf_column starts, values;
} tf_ranges;

static inline uint32_t tf_in_ranges(const tf_ranges *ranges, uint32_t key) {
    return tf_at(&ranges->values, tf_after(&ranges->starts, 0, ranges->starts.count, key) - 1);
}

/* Maps in groups: the sorted keys of group g are the rows from starts[g] to starts[g + 1]. */
typedef struct tf_maps {
    tf_column starts, keys, values;
} tf_maps;

static inline uint32_t tf_look_up(const tf_maps *maps, uint32_t group, uint32_t key) {
    uint32_t low = tf_at(&maps->starts, group);
    uint32_t row = tf_after(&maps->keys, low, tf_at(&maps->starts, group + 1), key);
    return row > low && tf_at(&maps->keys, row - 1) == key ? tf_at(&maps->values, row - 1)
                                                           : TF_ABSENT;
}

/* Lists: list n is the items from starts[n] to starts[n + 1]. */
typedef struct tf_lists {
    tf_column starts, items;
} tf_lists;

/* TF_NUMBER is the patterns' \p{N}; TF_DIGIT, the Digits step's, is from another Unicode. */
enum tf_kind { TF_LETTER = 1, TF_NUMBER = 2, TF_SPACE = 4, TF_DIGIT = 8, TF_WORD = 16 };
enum tf_trait {
    TF_SPECIAL = 1,
    TF_BYTE = 2,
    TF_LSTRIP = 4,
    TF_RSTRIP = 8,
    TF_SINGLE_WORD = 16,
    TF_SKIPPED = 32, /* by decoding, if it is asked to */
    TF_CONTROL = 64, /* special, or written by the chat template */
};
enum tf_digits { TF_DIGITS_STAY, TF_DIGITS_TOGETHER, TF_DIGITS_APART };
enum tf_pattern { TF_NO_PATTERN, TF_GPT2, TF_LLAMA3, TF_QWEN2, TF_METASPACE };
/* Which pieces of text get a space, or its mark, in front. */
enum tf_prefix { TF_PREFIX_NONE, TF_PREFIX_FIRST, TF_PREFIX_PIECES, TF_PREFIX_WORDS };

typedef struct tf_tokenizer {
    tf_lists tokens; /* each token's bytes, as it decodes */
    tf_column traits;
    tf_column opening, closing; /* the ids that go around a text */
    tf_ranges kinds;

    /* Added tokens, as a trie. Node 0 is the root for raw text, and 1 for normalised text. */
    tf_maps trie;
    tf_column trie_ids; /* optional */

    uint8_t composes, prepends_mark, marks_spaces; /* the normalisers, in their order */
    tf_ranges combining;                           /* classes, by their rank */
    tf_maps decomposed;                            /* in one group: a character's list below */
    tf_lists decompositions;
    tf_maps composed; /* group 0 gives a second character's group, which maps the first */

    uint8_t digits, pattern, prefix, has_metaspace;

    uint8_t fuses_unknown;
    uint32_t unknown;   /* may be TF_ABSENT */
    tf_column byte_ids; /* optional */
    tf_maps characters; /* in one group, with byte fallback: their ids */
    tf_maps ranks;      /* of merges, by the left id and then the right */
    tf_column merged;   /* the id that each rank gives */
    tf_column words;    /* with ignore_merges: ids, in the order of their bytes */
} tf_tokenizer;

enum tf_handling { TF_TRIM_LEFT = 1, TF_TRIM_RIGHT = 2, TF_NOT_EMPTY = 4, TF_NOT_BLANK = 8 };

/* A state machine. Each state has a row for each role, then two for the end of the chat: without
 * the assistant's prompt, and with it. */
#define TF_CHAT_ROWS (TF_ROLE_COUNT + 2)
typedef struct tf_template {
    const char *why_none; /* null if there is a template */
    tf_column piece;      /* optional: the text that comes first */
    tf_column handling;   /* of the message's content, which follows it */
    tf_column next_state;
    tf_lists pieces; /* of code points */
} tf_template;

extern const tf_tokenizer tf_text;
extern const tf_template tf_chat;

#endif
