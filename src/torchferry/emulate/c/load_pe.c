/* Loads an arm64 Windows DLL on Linux, whose calling convention is the same for all that torchferry
 * uses. It knows sections, relocations, imports and exports. It trusts the file, as running it does
 * anyway. */
#include "foreign.h"

enum { DOS_MAGIC = 0x5a4d, HEADER_POINTER = 0x3c, PE_MAGIC = 0x4550 };

typedef struct {
    uint32_t address, bytes;
} table;
typedef struct {
    uint32_t magic;
    uint16_t machine, section_count;
    uint32_t unused[3];
    uint16_t optional_bytes, flags;
    uint32_t optional_start[6];
    uint64_t preferred_base;
    uint32_t alignments_and_versions[6], image_bytes, header_bytes, rest[12];
    table exports, imports, resources, exceptions, certificates, relocations;
} file_header;
typedef struct {
    char name[8];
    uint32_t memory_bytes, address, file_bytes, offset, unused[3], flags;
} section_header;
typedef struct {
    uint32_t names, unused[2], library_name, slots;
} import_header;
typedef struct {
    uint32_t unused[6], count, functions, names, ordinals;
} export_header;

static uint8_t *image;

static const char *relocate(table relocations, uint64_t slide) {
    enum { PADDING = 0, POINTER = 10 };
    for (uint32_t done = 0; done < relocations.bytes;) {
        const table *page = (const table *)(image + relocations.address + done);
        const uint16_t *entries = (const uint16_t *)(page + 1);
        for (uint32_t i = 0; i < (page->bytes - sizeof *page) / sizeof *entries; i++) {
            int kind = entries[i] >> 12, offset = entries[i] & 0xfff;
            if (kind == POINTER)
                *(uint64_t *)(image + page->address + offset) += slide;
            else if (kind != PADDING)
                return "it has an unknown relocation";
        }
        done += page->bytes;
    }
    return NULL;
}

static const char *bind(table imports) {
    enum { HINT_BYTES = 2 };
    if (!imports.bytes) return NULL;
    for (const import_header *dll = (void *)(image + imports.address); dll->slots; dll++)
        for (uint64_t *slot = (uint64_t *)(image + dll->slots); *slot; slot++)
            if (!(*slot = (uint64_t)find_import((const char *)image + *slot + HINT_BYTES)))
                return "it imports a function that the loader cannot supply";
    return NULL;
}

static void *find_export(table exports, const char *name) {
    if (!exports.bytes) return NULL;
    const export_header *header = (const export_header *)(image + exports.address);
    const uint32_t *names = (const uint32_t *)(image + header->names);
    const uint32_t *functions = (const uint32_t *)(image + header->functions);
    const uint16_t *ordinals = (const uint16_t *)(image + header->ordinals);
    for (uint32_t i = 0; i < header->count; i++)
        if (strcmp((const char *)image + names[i], name) == 0)
            return image + functions[ordinals[i]];
    return NULL;
}

static int protection(const section_header *section) {
    enum { EXECUTE_BIT = 29, WRITE_BIT = 31 };
    return PROT_READ | (section->flags >> EXECUTE_BIT & 1 ? PROT_EXEC : 0) |
           (section->flags >> WRITE_BIT ? PROT_WRITE : 0);
}

const char *load_function(const char *path, const char *name, void **function) {
    uint64_t file_bytes;
    const uint8_t *file = map_file(path, &file_bytes);
    if (!file || *(const uint16_t *)file != DOS_MAGIC) return "it is not a PE file";
    const file_header *header = (const void *)(file + *(const uint32_t *)(file + HEADER_POINTER));
    if (header->magic != PE_MAGIC) return "it is not a PE file";
    if (!(image = allocate_image(header->image_bytes))) return "there is not enough memory";

    const section_header *sections =
        (const void *)((const uint8_t *)header->optional_start + header->optional_bytes);
    const section_header *end = sections + header->section_count;
    for (const section_header *each = sections; each < end; each++) {
        if ((uint64_t)each->offset + each->file_bytes > file_bytes) return "it is truncated";
        memcpy(image + each->address, file + each->offset, each->file_bytes);
    }
    const char *why = relocate(header->relocations, (uint64_t)image - header->preferred_base);
    if (why || (why = bind(header->imports))) return why;
    for (const section_header *each = sections; each < end; each++)
        if (mprotect(image + each->address, each->memory_bytes, protection(each)))
            return "its sections cannot be protected";
    *function = find_export(header->exports, name);
    return *function ? NULL : "it does not export the function";
}
