#include "text_work.h"

#define LEAST_ROOM 1024
/* So that a word's symbols can be numbered in 31 bits, however normalising swells it. */
#define MOST_TEXT_BYTES (1 << 28)

void *tf_reserve(tf_work *work, tf_buffer *buffer, uint64_t more, size_t item_bytes) {
    if (work->status) return NULL;
    if (!buffer->data || more > buffer->room - buffer->count) {
        uint64_t room = buffer->data ? 2 * (uint64_t)buffer->room : LEAST_ROOM;
        if (room < buffer->count + more) room = buffer->count + more;
        void *data = tf_borrow(work->request, room, item_bytes);
        if (!data) {
            work->status = TF_NO_RESOURCES;
            return NULL;
        }
        if (buffer->data) memcpy(data, buffer->data, buffer->count * item_bytes);
        *buffer = (tf_buffer){data, buffer->count, (size_t)room};
    }
    return (char *)buffer->data + buffer->count * item_bytes;
}

void tf_add_char(tf_work *work, tf_buffer *buffer, tf_char character) {
    tf_char *slot = tf_reserve(work, buffer, 1, sizeof *slot);
    if (!slot) return;
    *slot = character;
    buffer->count++;
}

void tf_add_id(tf_work *work, uint32_t id) {
    int64_t *slot = tf_reserve(work, &work->ids, 1, sizeof *slot);
    if (!slot) return;
    *slot = id;
    work->ids.count++;
}

void tf_push(tf_work *work, uint64_t key) {
    if (!tf_reserve(work, &work->heap, 1, sizeof key)) return;
    uint64_t *keys = work->heap.data;
    size_t at = work->heap.count++;
    for (; at && keys[(at - 1) / 2] > key; at = (at - 1) / 2) keys[at] = keys[(at - 1) / 2];
    keys[at] = key;
}

uint64_t tf_pop(tf_work *work) {
    uint64_t *keys = work->heap.data;
    size_t count = --work->heap.count, at = 0;
    uint64_t least = keys[0], last = keys[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && keys[child + 1] < keys[child];
        if (last <= keys[child]) break;
        keys[at] = keys[child];
    }
    keys[at] = last;
    return least;
}

int32_t tf_read_bytes(tf_request *request, int32_t index, const char *name, const uint8_t **bytes,
                      size_t *count) {
    int32_t status = tf_expect_input(request, index, name, TF_UINT8, 1, (int64_t[]){-1});
    if (status) return status;
    int64_t length = request->inputs[index].shape[0];
    if (length > MOST_TEXT_BYTES) {
        tf_say(request->error, name);
        tf_say_with(request->error, ": expected at most \1 bytes, got \2", MOST_TEXT_BYTES, length);
        return TF_BAD_ARGUMENT;
    }
    *count = (size_t)length;
    *bytes = length ? tf_elements(request, index) : (const void *)"";
    return *bytes ? TF_OK : TF_NO_RESOURCES;
}

int32_t tf_deliver(tf_request *request, const char *name, int32_t dtype, const void *data,
                   int64_t count) {
    int32_t status = tf_declare_output(request, 0, name, dtype, 1, &count);
    if (!status && request->session && count)
        memcpy(request->outputs[0].data, data, (size_t)count * (size_t)tf_dtype_bytes(dtype));
    return status;
}

int32_t tf_serve_ids(tf_request *request, int32_t inputs,
                     int32_t (*encode)(tf_request *, tf_ids *)) {
    tf_ids ids;
    int32_t status = tf_expect_counts(request, inputs, 1);
    if (!status) status = encode(request, &ids);
    return status ? status : tf_deliver(request, "ids", TF_INT64, ids.data, ids.count);
}
