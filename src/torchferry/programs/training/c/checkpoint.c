/* state.save and state.restore. docs/guides/training.md has the format. */
#include "checkpoint.h"

#include "training_procedures.h"

#define LENGTH_BYTES 8
#define SUM_AT (LENGTH_BYTES + sizeof TF_CHECKPOINT_START - 1)
#define SUM_DIGITS 8
#define FIRST_PIECE_AT (SUM_AT + SUM_DIGITS)
#define VERSION_AT (FIRST_PIECE_AT + sizeof TF_CHECKPOINT_VERSION - 1)
#define SLICES 8

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* On the heap, to keep the stack small. */
typedef struct tables {
    uint32_t crc[SLICES][256]; /* of a byte, followed by as many zeros as the slice's number */
    uint8_t digit_values[256];
} tables;

static tables *make_tables(tf_request *request) {
    tables *made = tf_borrow(request, 1, sizeof *made);
    if (!made) return NULL;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int slice = 0; slice < SLICES; slice++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            made->crc[slice][byte] = crc;
        }
    }
    for (uint8_t value = 0; value < 64; value++) made->digit_values[(uint8_t)DIGITS[value]] = value;
    return made;
}

static uint32_t crc_with(const tables *known, uint32_t crc, const uint8_t *data, size_t bytes) {
    for (; bytes >= SLICES; data += SLICES, bytes -= SLICES) {
        uint64_t word;
        memcpy(&word, data, sizeof word);
        word ^= crc;
        crc = 0;
        for (int at = 0; at < SLICES; at++)
            crc ^= known->crc[SLICES - 1 - at][word >> 8 * at & 255];
    }
    for (; bytes; bytes--) crc = crc >> 8 ^ known->crc[0][(crc ^ *data++) & 255];
    return crc;
}

/* The CRC-32 of all the file but these digits themselves. */
static void write_sum(const tables *known, const uint8_t *file, size_t bytes, uint8_t *digits) {
    uint32_t crc = crc_with(known, UINT32_MAX, file, SUM_AT);
    crc = ~crc_with(known, crc, file + FIRST_PIECE_AT, bytes - FIRST_PIECE_AT);
    for (int at = 0; at < SUM_DIGITS; at++)
        digits[at] = (uint8_t)"0123456789abcdef"[crc >> 4 * (SUM_DIGITS - 1 - at) & 15];
}

static void encode(uint8_t *to, const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 3) {
        uint32_t bits = 0;
        for (size_t n = 0; n < 3; n++) bits = bits << 8 | (at + n < bytes ? from[at + n] : 0u);
        for (size_t n = 0; n < 4; n++)
            *to++ = (uint8_t)(at + n <= bytes ? DIGITS[bits >> (18 - 6 * n) & 63] : '=');
    }
}

static void decode(const tables *known, uint8_t *to, const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 3) {
        uint32_t bits = 0;
        for (size_t n = 0; n < 4; n++) bits = bits << 6 | known->digit_values[*from++];
        for (size_t n = 0; n < 3 && at + n < bytes; n++)
            to[at + n] = (uint8_t)(bits >> (16 - 8 * n));
    }
}

static size_t length_of(const char *text) {
    const volatile char *end = text; /* or the compiler would import strlen */
    while (*end) end++;
    return (size_t)(end - text);
}

static size_t stored_bytes(const tf_piece *piece) {
    return (size_t)(piece->is_base64 ? (piece->bytes + 2) / 3 * 4 : piece->bytes);
}

static int is_in(const tf_piece *piece, int32_t version) {
    return !piece->version || piece->version == version;
}

/* A version that is not known counts as the latest, whose pieces then object to the file. */
static int32_t version_of(const uint8_t *file, size_t bytes) {
    int32_t stated = bytes > VERSION_AT ? file[VERSION_AT] - '0' : 0;
    return stated >= 1 && stated < tf_the_checkpoint.version ? stated : tf_the_checkpoint.version;
}

static uint8_t *home_of(tf_session *session, const tf_piece *piece) {
    if (piece->place == TF_GENERATOR) return (uint8_t *)&session->random;
    return (uint8_t *)session->buffers[TF_BUFFER_STATE] + (size_t)piece->place;
}

int32_t tf_serve_state_save(tf_request *request) {
    const tf_checkpoint *layout = &tf_the_checkpoint;
    int64_t bytes = (int64_t)layout->bytes;
    int32_t status = tf_expect_counts(request, STATE_SAVE_INPUTS, STATE_SAVE_OUTPUTS);
    if (!status) status = STATE_SAVE_DECLARE_CHECKPOINT(request, &bytes);
    if (status || !request->session) return status;
    if (request->session->state_loss) return tf_session_refuse(request->session, request->error);
    const tables *known = make_tables(request);
    if (!known) return TF_NO_RESOURCES;

    uint8_t *file = request->outputs[0].data, *to = file + FIRST_PIECE_AT;
    memcpy(file, &layout->header_bytes, LENGTH_BYTES);
    memcpy(file + LENGTH_BYTES, TF_CHECKPOINT_START, SUM_AT - LENGTH_BYTES);
    for (int32_t index = 0; index < layout->piece_count; index++) {
        const tf_piece *piece = &layout->pieces[index];
        if (!is_in(piece, layout->version)) continue;
        const uint8_t *contents = home_of(request->session, piece);
        size_t length = length_of(piece->text);
        memcpy(to, piece->text, length);
        if (piece->is_base64)
            encode(to + length, contents, (size_t)piece->bytes);
        else
            memcpy(to + length, contents, (size_t)piece->bytes);
        to += length + stored_bytes(piece);
    }
    write_sum(known, file, (size_t)bytes, file + SUM_AT);
    return TF_OK;
}

static int has_at(const uint8_t *file, size_t bytes, size_t at, const void *wanted, size_t count) {
    if (at > bytes || count > bytes - at) return 0;
    for (size_t n = 0; n < count; n++)
        if (file[at + n] != ((const uint8_t *)wanted)[n]) return 0;
    return 1;
}

/* Null if the file is whole, and of this model. */
static const char *objection(const tables *known, const uint8_t *file, size_t bytes) {
    const tf_checkpoint *layout = &tf_the_checkpoint;
    const char *damaged = "it is damaged or cut short: its checksum does not match";
    if (bytes < FIRST_PIECE_AT) return "it is cut short, or is no checkpoint of torchferry's";
    if (!has_at(file, bytes, LENGTH_BYTES, TF_CHECKPOINT_START, SUM_AT - LENGTH_BYTES))
        return "it is damaged, or is no checkpoint of torchferry's";
    uint8_t sum[SUM_DIGITS];
    write_sum(known, file, bytes, sum);
    if (!has_at(file, bytes, SUM_AT, sum, SUM_DIGITS)) return damaged;

    size_t at = FIRST_PIECE_AT;
    for (int32_t index = 0; index < layout->piece_count; index++) {
        const tf_piece *piece = &layout->pieces[index];
        if (!is_in(piece, version_of(file, bytes))) continue;
        size_t length = length_of(piece->text);
        if (!has_at(file, bytes, at, piece->text, length)) return piece->complaint;
        at += length + stored_bytes(piece);
    }
    return at == bytes ? NULL : damaged;
}

int32_t tf_serve_state_restore(tf_request *request) {
    const tf_checkpoint *layout = &tf_the_checkpoint;
    const int64_t any = -1;
    int32_t status = tf_expect_counts(request, STATE_RESTORE_INPUTS, STATE_RESTORE_OUTPUTS);
    if (!status) status = STATE_RESTORE_EXPECT_CHECKPOINT(request, &any);
    if (status || !request->session) return status;
    if (request->session->state_loss) return tf_session_refuse(request->session, request->error);
    const tables *known = make_tables(request);
    const uint8_t *file = known ? tf_elements(request, 0) : NULL;
    if (!file) return TF_NO_RESOURCES;
    const size_t bytes = (size_t)request->inputs[0].shape[0];
    const char *fault = objection(known, file, bytes);
    if (fault) {
        tf_say(request->error, "the checkpoint cannot be restored: ");
        return tf_fail(request->error, TF_BAD_VALUE, fault);
    }

    const uint8_t *from = file + FIRST_PIECE_AT;
    for (int32_t index = 0; index < layout->piece_count; index++) {
        const tf_piece *piece = &layout->pieces[index];
        if (!is_in(piece, version_of(file, bytes))) continue;
        uint8_t *contents = home_of(request->session, piece);
        from += length_of(piece->text);
        if (piece->is_base64)
            decode(known, contents, from, (size_t)piece->bytes);
        else
            memcpy(contents, from, (size_t)piece->bytes);
        from += stored_bytes(piece);
    }
    request->session->seeding = TF_SEEDED_BY_CALLER;
    return TF_OK;
}
