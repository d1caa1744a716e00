#include "checksum.h"
#include "message.h"

/* The header's first bytes name the format; the rest holds the length and a hash. */
#define MAGIC_BYTES 8
#define WIDEST_ELEMENT 8

static int32_t bad_weights(const tf_weights *weights, const char *why, int64_t first,
                           int64_t second, tf_error *error) {
    tf_say(error, "weights of ");
    tf_say(error, tf_the_program.name);
    if (weights && weights->kind == TF_WEIGHTS_PATH && weights->path) {
        tf_say(error, " at ");
        tf_say(error, weights->path);
    }
    tf_say(error, ": ");
    tf_say_with(error, why, first, second);
    return TF_BAD_WEIGHTS;
}

static int32_t check_contents(const tf_weights *weights, const unsigned char *data, uint64_t length,
                              tf_error *error) {
    const tf_program *program = &tf_the_program;
    for (uint64_t at = 0; at < TF_WEIGHTS_HEADER_BYTES && at < length; at++) {
        if (data[at] == program->weights_header[at]) continue;
        return bad_weights(weights,
                           at < MAGIC_BYTES
                               ? "expected a torchferry weights file, got some other file"
                               : "expected the file built with this library, got that of another "
                                 "model or build",
                           0, 0, error);
    }
    if (length == program->weights_bytes) return TF_OK;
    return bad_weights(weights,
                       length < program->weights_bytes ? "truncated: expected \1 bytes, got \2"
                                                       : "too long: expected \1 bytes, got \2",
                       (int64_t)program->weights_bytes, (int64_t)length, error);
}

/* `weights` is null once the model is open. */
static int32_t check_sums(const tf_model *model, const tf_weights *weights,
                          const unsigned char *whole, tf_error *error) {
    const enum tf_verdict verdict = tf_check_sums(model, whole);
    if (verdict == TF_INTACT) return TF_OK;
    if (verdict == TF_UNREADABLE)
        return tf_fail(error, TF_NO_RESOURCES, "the system refused to map the weights for a check");
    return bad_weights(weights,
                       weights ? "damaged: the contents do not match their checksum"
                               : "the file has been overwritten since it was loaded",
                       0, 0, error);
}

static int32_t check_file(tf_model *model, const tf_weights *weights, tf_error *error) {
    /* A thread that a fork left behind may have taken the news of a change with it. */
    if (model->lock.inheritance & TF_FORKED_WHILE_LOCKED) model->is_suspect = 1;
    model->lock.inheritance = 0;
    model->is_suspect |= tf_os_may_have_changed(&model->watch);
    if (!model->is_suspect) return TF_OK;
    uint64_t length, end = model->offset + tf_the_program.weights_bytes;
    if (tf_os_file_length(model->watch.file, &length))
        return bad_weights(weights, "the file can no longer be read", 0, 0, error);
    if (length < end)
        return bad_weights(weights, "the file has been cut short since it was loaded", 0, 0, error);
    int32_t status = check_sums(model, weights, NULL, error);
    model->is_suspect = status != TF_OK;
    return status;
}

int32_t tf_model_check(tf_model *model, tf_error *error) {
    if (!model->is_watching) return TF_OK;
    tf_lock_acquire(&model->lock, NULL, NULL);
    int32_t status = check_file(model, NULL, error);
    tf_lock_release(&model->lock);
    return status;
}

static void stop_watching(tf_model *model) {
    if (!model->is_watching) return;
    model->is_watching = 0;
    tf_os_unwatch(&model->watch);
    tf_lock_destroy(&model->lock);
}

static int32_t map_file(tf_model *model, const tf_weights *weights, int64_t file, tf_error *error) {
    uint64_t file_length, expected = tf_the_program.weights_bytes;
    if (tf_os_file_length(file, &file_length))
        return bad_weights(weights, "expected a file that can be read", 0, 0, error);
    uint64_t length = file_length > weights->offset ? file_length - weights->offset : 0;
    /* Inside an archive, other members follow. */
    uint64_t limit = weights->length ? weights->length : weights->offset ? expected : length;
    if (length > limit) length = limit;
    if (expected != (size_t)expected)
        return bad_weights(weights, "\1 bytes are too many for a 32-bit process", (int64_t)expected,
                           0, error);
    for (int32_t index = 0; index < tf_the_program.segment_count; index++) {
        const tf_segment *segment = &tf_the_program.segments[index];
        tf_part *part = &model->parts[index];
        size_t bytes = (size_t)(length < segment->bytes ? length : segment->bytes);
        if (bytes && tf_os_map(file, weights->offset + segment->start, bytes, &part->mapping))
            return bad_weights(weights, "expected a file that can be mapped into memory", 0, 0,
                               error);
        part->data = part->mapping.data;
        int32_t status = index ? TF_OK : check_contents(weights, part->data, length, error);
        if (status) return status;
    }
    if (tf_os_watch(file, &model->watch))
        return tf_fail(error, TF_NO_RESOURCES, "the system refused a descriptor for the weights");
    tf_lock_init(&model->lock);
    model->is_watching = 1;
    model->offset = weights->offset;
    return check_file(model, weights, error);
}

static int32_t point_into(tf_model *model, const unsigned char *whole) {
    for (int32_t index = 0; index < tf_the_program.segment_count; index++)
        model->parts[index].data = whole + tf_the_program.segments[index].start;
    return TF_OK;
}

static int32_t locate(tf_model *model, const tf_weights *weights, tf_error *error) {
    if (!weights) {
        if (tf_the_program.embedded_weights)
            return point_into(model, tf_the_program.embedded_weights);
        tf_say(error, tf_the_program.name);
        return tf_fail(error, TF_BAD_WEIGHTS, " keeps its weights in a file, and none was given");
    }
    if (weights->size < sizeof *weights)
        return tf_fail(error, TF_BAD_ARGUMENT, "weights.size: expected sizeof(tf_weights)");
    if (weights->kind == TF_WEIGHTS_MEMORY) {
        const unsigned char *whole = weights->memory;
        model->is_borrowed = 1;
        int32_t status = check_contents(weights, whole, whole ? weights->length : 0, error);
        if (!status) status = check_sums(model, weights, whole, error);
        return status ? status : point_into(model, whole);
    }
    if (weights->kind == TF_WEIGHTS_DESCRIPTOR)
        return map_file(model, weights, weights->descriptor, error);
    if (weights->kind != TF_WEIGHTS_PATH)
        return tf_fail(error, TF_BAD_ARGUMENT, "weights.kind: expected a tf_weights_kind");
    int64_t file;
    if (!weights->path || tf_os_open(weights->path, &file))
        return bad_weights(weights, "the file is missing or cannot be opened", 0, 0, error);
    int32_t status = map_file(model, weights, file, error);
    tf_os_close(file);
    return status;
}

/* A member of a zip archive can start at any byte. */
static int32_t align(tf_part *part, size_t bytes, tf_error *error) {
    if ((uintptr_t)part->data % WIDEST_ELEMENT == 0) return TF_OK;
    part->copy = tf_os_allocate(bytes);
    if (!part->copy) return tf_fail(error, TF_NO_RESOURCES, "no memory for unaligned weights");
    part->data = memcpy(part->copy, part->data, bytes);
    if (part->mapping.base) tf_os_unmap(&part->mapping);
    part->mapping.base = NULL;
    return TF_OK;
}

static size_t model_bytes(void) {
    return sizeof(tf_model) + (size_t)tf_the_program.segment_count * sizeof(tf_part);
}

int32_t tf_model_open(const tf_weights *weights, tf_model **opened, tf_error *error) {
    tf_clear(error);
    if (!opened) return tf_fail(error, TF_BAD_ARGUMENT, "model: expected a place for the result");
    *opened = NULL;
    tf_model *model = tf_os_allocate(model_bytes());
    if (!model) return tf_fail(error, TF_NO_RESOURCES, "no memory for a model");
    model->owners = 1;
    int32_t status = locate(model, weights, error);
    for (int32_t index = 0; !status && index < tf_the_program.segment_count; index++)
        status = align(&model->parts[index], (size_t)tf_the_program.segments[index].bytes, error);
    if (!status && model->is_watching && model->parts[0].copy) {
        /* The file no longer matters, unless it changed while it was copied. */
        if (tf_os_may_have_changed(&model->watch)) status = check_sums(model, weights, NULL, error);
        stop_watching(model);
    }
    if (status)
        tf_model_release(model);
    else
        *opened = model;
    return status;
}

void tf_model_retain(tf_model *model) {
    __atomic_add_fetch(&model->owners, 1, __ATOMIC_RELAXED);
}

void tf_model_release(tf_model *model) {
    if (!model || __atomic_sub_fetch(&model->owners, 1, __ATOMIC_ACQ_REL)) return;
    for (int32_t index = 0; index < tf_the_program.segment_count; index++) {
        tf_part *part = &model->parts[index];
        if (part->mapping.base) tf_os_unmap(&part->mapping);
        if (part->copy) tf_os_release(part->copy, (size_t)tf_the_program.segments[index].bytes);
    }
    stop_watching(model);
    tf_os_release(model, model_bytes());
}
