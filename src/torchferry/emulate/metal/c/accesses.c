/* Every load and store of a shader comes here first, to be checked for range, alignment and races.
 *
 * Time is counted in phases: a new one starts with each threadgroup and after each barrier. Two
 * threads race if one writes what the other touches, with no barrier of their group in between. */
#include "metal.h"

enum { THREAD_BITS = 11, SEVERAL_THREADS = (1 << THREAD_BITS) - 1, WORD = 4 };
enum { MOST_SLOTS = 1 << (64 - SLOT_SHIFT), GARBAGE = 0xff, CORRUPTION = 0x42 };

/* The last write of a place, and the read that a write could most easily race with. Each is a
 * stamp: a phase, then a thread's index. */
typedef struct history {
    uint64_t write, read;
} history;

typedef struct slot {
    uint8_t *memory;
    uint64_t first, end, words; /* the bytes that may be touched, and the size of the whole */
    uint64_t lowest, reach;     /* the bytes that have been touched lie between these */
    history *histories;         /* null if nothing in this dispatch can write it */
    const uint64_t *ordered_before;
    int is_writable;
} slot;

typedef struct span {
    uint8_t *start;
    uint64_t bytes;
} span;

static slot slots[MOST_SLOTS];
static const program *pipeline;
/* Stamps of the first thread in a phase. */
static uint64_t now, dispatch_start, group_start, device_barrier, threadgroup_barrier;
static uint32_t *shared_slots;
static size_t shared_count;

static int corrupts;
static span *written;
static size_t written_count;

/* Threads may write one place together if they all write the same, which shows only afterwards. */
static struct {
    const uint8_t *place;
    uint64_t pointer, bytes;
    uint8_t before[16];
} rewrite;

void shader_fault(const char *what) {
    violation("%s, thread %u: %s", pipeline->kernel->name, running_thread, what);
}

__attribute__((noreturn, cold)) static void fault_at(uint64_t pointer, const char *what) {
    uint64_t number = pointer >> SLOT_SHIFT;
    char place[32] = "a null pointer", text[256];
    if (number >= FIRST_VARIABLE_SLOT)
        snprintf(place, sizeof place, "a %s variable",
                 slots[number].is_writable ? "threadgroup" : "constant");
    else if (number >= FIRST_BUFFER_SLOT)
        snprintf(place, sizeof place, "buffer(%lu)", number - FIRST_BUFFER_SLOT);
    snprintf(text, sizeof text, "%s at byte %ld of %s, which has %lu", what,
             (int64_t)(pointer - START_OF(number)), place, slots[number].end - slots[number].first);
    shader_fault(text);
}

static uint64_t words_in(uint64_t bytes) {
    return (bytes + WORD - 1) / WORD;
}

static uint64_t history_bytes(uint64_t bytes) {
    return words_in(bytes) * WORD * sizeof(history);
}

void forget_histories(buffer *dead) {
    if (dead->histories) munmap(dead->histories, history_bytes(dead->bytes));
}

static int may_write(const dispatch *work, const buffer *asked) {
    const compiled_kernel *kernel = work->pipeline->kernel;
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        if (kernel->parameters[i].is_writable &&
            work->bindings[kernel->parameters[i].index].buffer == asked)
            return 1;
    return 0;
}

static void bind_buffers(const dispatch *work) {
    const compiled_kernel *kernel = pipeline->kernel;
    for (uint32_t i = 0; i < kernel->parameter_count; i++) {
        const buffer_parameter *parameter = &kernel->parameters[i];
        binding bound = work->bindings[parameter->index];
        buffer *used = bound.buffer;
        require_mapped(used);
        int is_watched = may_write(work, used);
        if (is_watched && !used->histories)
            used->histories = allocate_pages(history_bytes(used->bytes));
        slots[FIRST_BUFFER_SLOT + parameter->index] = (slot){
            .memory = used->memory,
            .first = bound.offset,
            .end = used->bytes,
            .lowest = UINT64_MAX,
            .words = words_in(used->bytes),
            .histories = is_watched ? used->histories : NULL,
            .ordered_before = &device_barrier,
            .is_writable = parameter->is_writable,
        };
    }
}

static void bind_variables(void) {
    const compiled_library *library = pipeline->library;
    uint32_t number = FIRST_VARIABLE_SLOT;
    shared_count = 0;
    for (const shader_variable *each = library->variables; each->memory; each++, number++) {
        slots[number] = (slot){.memory = each->memory, .end = each->bytes};
        if (each->kernel != pipeline->kernel - library->kernels) continue;
        slots[number].words = words_in(each->bytes);
        slots[number].histories = allocate(history_bytes(each->bytes));
        slots[number].ordered_before = &threadgroup_barrier;
        slots[number].is_writable = 1;
        shared_slots = with_room(shared_slots, shared_count, sizeof *shared_slots);
        shared_slots[shared_count++] = number;
    }
}

void begin_dispatch(const dispatch *work) {
    pipeline = work->pipeline;
    corrupts = !strcmp(record->corrupts, pipeline->kernel->name) || !strcmp(record->corrupts, "*");
    dispatch_start = now += 1 << THREAD_BITS;
    bind_buffers(work);
    bind_variables();
}

void pass_barrier(uint32_t flags) {
    now += 1 << THREAD_BITS;
    if (flags & ORDERS_DEVICE) device_barrier = now;
    if (flags & ORDERS_THREADGROUP) threadgroup_barrier = now;
}

static void settle_rewrite(void) {
    if (rewrite.bytes && memcmp(rewrite.place, rewrite.before, rewrite.bytes) != 0)
        fault_at(rewrite.pointer, "race: two threads write different values");
    rewrite.bytes = 0;
}

void begin_group(void) {
    settle_rewrite();
    pass_barrier(ORDERS_DEVICE | ORDERS_THREADGROUP);
    group_start = now;
    for (size_t i = 0; i < shared_count; i++)
        memset(slots[shared_slots[i]].memory, GARBAGE, slots[shared_slots[i]].end);
}

/* The language forbids aliased arguments, even to read. A binding has no length, so what a shader
 * has touched stands for it. */
static void reject_aliases(void) {
    const compiled_kernel *kernel = pipeline->kernel;
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        for (uint32_t j = 0; j < i; j++) {
            const uint32_t early = kernel->parameters[j].index, late = kernel->parameters[i].index;
            const slot *a = &slots[FIRST_BUFFER_SLOT + early],
                       *b = &slots[FIRST_BUFFER_SLOT + late];
            const int overlaps = a->reach && b->reach &&
                                 a->memory + a->lowest < b->memory + b->reach &&
                                 b->memory + b->lowest < a->memory + a->reach;
            require(!overlaps && a->memory + a->first != b->memory + b->first,
                    "%s: buffer(%u) and buffer(%u) are aliases of the same memory", kernel->name,
                    early, late);
        }
}

void end_dispatch(void) {
    settle_rewrite();
    reject_aliases();
    for (size_t i = 0; i < shared_count; i++) free(slots[shared_slots[i]].histories);
    for (; written_count > 0; written_count--)
        memset(written[written_count - 1].start, CORRUPTION, written[written_count - 1].bytes);
}

static inline int races_with(uint64_t stamp, const slot *in) {
    if (stamp >= *in->ordered_before) return (stamp & SEVERAL_THREADS) != running_thread;
    /* Other groups have threadgroup memory of their own, but share the buffers. */
    return in->ordered_before == &device_barrier && stamp >= dispatch_start && stamp < group_start;
}

/* An access is known by its first byte and each fourth after it. The histories of aligned words lie
 * together, so that the others cost no memory until they are used. */
static inline history *history_at(const slot *in, uint64_t offset) {
    return &in->histories[offset % WORD * in->words + offset / WORD];
}

static inline uint64_t offset_of(uint64_t pointer, uint64_t bytes, uint64_t alignment,
                                 const char *out_of_range) {
    slot *in = &slots[pointer >> SLOT_SHIFT];
    uint64_t distance = pointer - START_OF(pointer >> SLOT_SHIFT), room = in->end - in->first;
    if (distance > room || bytes > room - distance) fault_at(pointer, out_of_range);
    const uint64_t offset = in->first + distance;
    if (offset & (alignment - 1)) fault_at(pointer, "misaligned access");
    if (offset < in->lowest) in->lowest = offset;
    if (offset + bytes > in->reach) in->reach = offset + bytes;
    return offset;
}

__attribute__((noinline)) static uint64_t note_read(const slot *in, uint64_t offset, uint64_t bytes,
                                                    uint64_t pointer) {
    history *past = history_at(in, offset);
    for (history *end = past + words_in(bytes); past < end; past++) {
        if (races_with(past->write, in))
            fault_at(pointer, "race: it reads what another thread writes");
        past->read =
            races_with(past->read, in) ? past->read | SEVERAL_THREADS : now | running_thread;
    }
    return (uint64_t)(in->memory + offset);
}

uint64_t checked_read(uint64_t pointer, uint64_t bytes, uint64_t alignment) {
    const slot *in = &slots[pointer >> SLOT_SHIFT];
    uint64_t offset = offset_of(pointer, bytes, alignment, "out-of-range read");
    /* Once two threads have read a word in this phase, a third has nothing to add. */
    if (in->histories && (bytes > WORD || history_at(in, offset)->read != (now | SEVERAL_THREADS)))
        return note_read(in, offset, bytes, pointer);
    return (uint64_t)(in->memory + offset);
}

uint64_t checked_write(uint64_t pointer, uint64_t bytes, uint64_t alignment) {
    const slot *in = &slots[pointer >> SLOT_SHIFT];
    settle_rewrite();
    uint64_t offset = offset_of(pointer, bytes, alignment, "out-of-range write");
    uint8_t *place = in->memory + offset;
    if (!in->is_writable) fault_at(pointer, "write through a read-only pointer");
    if (corrupts && in->ordered_before == &device_barrier) {
        written = with_room(written, written_count, sizeof *written);
        written[written_count++] = (span){place, bytes};
    }
    history *past = history_at(in, offset);
    int is_contested = 0;
    for (history *end = past + words_in(bytes); past < end; past++) {
        if (races_with(past->read, in))
            fault_at(pointer, "race: it writes what another thread reads");
        int races = races_with(past->write, in);
        past->write = races ? past->write | SEVERAL_THREADS : now | running_thread;
        is_contested |= races;
    }
    if (is_contested) {
        if (bytes > sizeof rewrite.before) fault_at(pointer, "race: two threads write");
        rewrite.place = place, rewrite.pointer = pointer, rewrite.bytes = bytes;
        memcpy(rewrite.before, place, bytes);
    }
    return (uint64_t)place;
}
