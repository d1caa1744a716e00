/* A checkpoint is a run of pieces. All but the state's contents is known when compiling. */
#ifndef TF_CHECKPOINT_H
#define TF_CHECKPOINT_H

#include "procedure.h"

/* After the header's length, every version of the format has this text, then the checksum. */
#define TF_CHECKPOINT_START "{\"__metadata__\":{\"format\":\"pt\",\"crc32\":\""
/* After the checksum comes this text, then the version's digit. */
#define TF_CHECKPOINT_VERSION "\",\"torchferry\":\""
#define TF_GENERATOR UINT64_MAX

typedef struct tf_piece {
    const char *text;      /* comes first, and is the same in each checkpoint of this model */
    const char *complaint; /* what it means if a file's text is another */
    uint64_t place, bytes; /* then these bytes of the state, or of the generator */
    int32_t is_base64;
    int32_t version; /* the only version of the format that has this piece, or 0 */
} tf_piece;

typedef struct tf_checkpoint {
    uint64_t header_bytes, bytes;
    int32_t version, piece_count; /* `version` is the one that is written */
    const tf_piece *pieces;       /* from the end of the checksum to the end of the file */
} tf_checkpoint;

extern const tf_checkpoint tf_the_checkpoint;

#endif
