/* Loads a Mach-O library on Linux. It knows what torchferry's libraries use and no more: segments,
 * rebase and bind opcodes, and the export trie. It trusts the file, as running it does anyway. */
#include "foreign.h"

#define MAGIC 0xfeedfacfu
#define LC_SEGMENT_64 0x19u
#define LC_DYLD_INFO_ONLY 0x80000022u
enum { MAX_SEGMENTS = 16, POINTER = 8 };

typedef struct {
    uint32_t magic, cpu, cpu_subtype, type, command_count, command_bytes, flags, reserved;
} file_header;
typedef struct {
    uint32_t kind, bytes;
} command;
typedef struct {
    command head;
    char name[16];
    uint64_t address, memory_bytes, offset, file_bytes;
    int32_t most_protection, protection;
} segment_command;
typedef struct {
    uint32_t offset, bytes;
} table;
typedef struct {
    command head;
    table rebase, bind, weak_bind, lazy_bind, exports;
} info_command;

static const uint8_t *file;
static uint8_t *image;
static const segment_command *segments[MAX_SEGMENTS];

static uint64_t read_number(const uint8_t **at, int is_signed) {
    uint64_t value = 0;
    int shift = 0;
    uint8_t byte;
    do {
        byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80);
    return is_signed && shift < 64 && byte & 0x40 ? value | UINT64_MAX << shift : value;
}

static uint64_t read_unsigned(const uint8_t **at) {
    return read_number(at, 0);
}

static const char *read_text(const uint8_t **at) {
    const char *text = (const char *)*at;
    while (*(*at)++) continue;
    return text;
}

/* An opcode's upper half says what to do, and its lower half is a small operand. */
static const char *rebase(table opcodes) {
    enum { DONE, TYPE, SEGMENT, ADD, ADD_SCALED, DO_FEW, DO_MANY, DO_AND_ADD, DO_SKIPPING };
    uint8_t *slot = NULL;
    for (const uint8_t *at = file + opcodes.offset, *end = at + opcodes.bytes; at < end;) {
        int action = *at >> 4, operand = *at++ & 15;
        uint64_t count = 0, skip = 0;
        switch (action) {
        case DONE:
            return NULL;
        case TYPE:
            break;
        case SEGMENT:
            slot = image + segments[operand]->address + read_unsigned(&at);
            break;
        case ADD:
            slot += read_unsigned(&at);
            break;
        case ADD_SCALED:
            slot += operand * POINTER;
            break;
        case DO_FEW:
            count = operand;
            break;
        case DO_MANY:
            count = read_unsigned(&at);
            break;
        case DO_AND_ADD:
            count = 1, skip = read_unsigned(&at);
            break;
        case DO_SKIPPING:
            count = read_unsigned(&at), skip = read_unsigned(&at);
            break;
        default:
            return "it has an unknown rebase opcode";
        }
        for (; count > 0; count--, slot += POINTER + skip) *(uint64_t *)slot += (uint64_t)image;
    }
    return NULL;
}

static const char *bind(table opcodes) {
    enum { DONE, LIBRARY, FAR_LIBRARY, SPECIAL_LIBRARY, SYMBOL, TYPE, ADDEND, SEGMENT, ADD };
    enum { DO = 9, DO_AND_ADD, DO_AND_ADD_SCALED, DO_SKIPPING };
    uint8_t *slot = NULL;
    uint64_t function = 0, addend = 0;
    for (const uint8_t *at = file + opcodes.offset, *end = at + opcodes.bytes; at < end;) {
        int action = *at >> 4, operand = *at++ & 15;
        uint64_t count = 0, skip = 0;
        switch (action) {
        case DONE: /* also parts the lazy entries, which are all bound now */
        case LIBRARY:
        case SPECIAL_LIBRARY:
        case TYPE:
            break;
        case FAR_LIBRARY:
            read_unsigned(&at);
            break;
        case SYMBOL: {
            const char *name = read_text(&at);
            function = (uint64_t)find_import(name + (*name == '_'));
            if (!function) return "it imports a function that the loader cannot supply";
            break;
        }
        case ADDEND:
            addend = read_number(&at, 1);
            break;
        case SEGMENT:
            slot = image + segments[operand]->address + read_unsigned(&at);
            break;
        case ADD:
            slot += read_unsigned(&at);
            break;
        case DO:
            count = 1;
            break;
        case DO_AND_ADD:
            count = 1, skip = read_unsigned(&at);
            break;
        case DO_AND_ADD_SCALED:
            count = 1, skip = operand * POINTER;
            break;
        case DO_SKIPPING:
            count = read_unsigned(&at), skip = read_unsigned(&at);
            break;
        default:
            return "it has an unknown bind opcode";
        }
        for (; count > 0; count--, slot += POINTER + skip) *(uint64_t *)slot = function + addend;
    }
    return NULL;
}

/* The trie of a library with one export is a root with one edge, which leads to the address. */
static void *find_export(table exports, const char *name) {
    const uint8_t *trie = file + exports.offset, *at = trie;
    if (read_unsigned(&at) != 0 || *at++ != 1) return NULL;
    const char *edge = read_text(&at);
    if (*edge != '_' || strcmp(edge + 1, name) != 0) return NULL;
    at = trie + read_unsigned(&at);
    if (read_unsigned(&at) == 0 || read_unsigned(&at) != 0) return NULL; /* size, flags */
    return image + read_unsigned(&at);
}

const char *load_function(const char *path, const char *name, void **function) {
    uint64_t file_bytes, image_bytes = 0;
    file = map_file(path, &file_bytes);
    const file_header *header = (const file_header *)file;
    if (!file || file_bytes < sizeof *header || header->magic != MAGIC)
        return "it is not a Mach-O file";

    const info_command *info = NULL;
    int segment_count = 0;
    const command *each = (const command *)(header + 1);
    for (uint32_t i = 0; i < header->command_count; i++) {
        if (each->kind == LC_DYLD_INFO_ONLY) info = (const info_command *)each;
        if (each->kind == LC_SEGMENT_64) {
            const segment_command *segment = (const segment_command *)each;
            if (segment_count == MAX_SEGMENTS) return "it has too many segments";
            if (segment->offset + segment->file_bytes > file_bytes) return "it is truncated";
            segments[segment_count++] = segment;
            image_bytes = segment->address + segment->memory_bytes;
        }
        each = (const command *)((const uint8_t *)each + each->bytes);
    }
    if (!info) return "it has no LC_DYLD_INFO_ONLY";
    if (!(image = allocate_image(image_bytes))) return "there is not enough memory";
    for (int i = 0; i < segment_count; i++)
        memcpy(image + segments[i]->address, file + segments[i]->offset, segments[i]->file_bytes);

    const char *why = open_suppliers();
    if (why) return why;
    if ((why = rebase(info->rebase)) || (why = bind(info->bind)) || (why = bind(info->lazy_bind)))
        return why;
    for (int i = 0; i < segment_count; i++)
        if (mprotect(image + segments[i]->address, segments[i]->memory_bytes,
                     segments[i]->protection))
            return "its segments cannot be protected";
    *function = find_export(info->exports, name);
    return *function ? NULL : "it does not export the function";
}
