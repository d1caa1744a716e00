/* Serves the tokenizer's procedures over pipes, with every buffer at its exact size.
 * In, as int64: the procedure and its number of inputs; for each, item size, rank, count and data.
 * Out: the status, the output's bytes, and the output. */
#include <stdio.h>
#include <stdlib.h>

#include "procedure.h"

int32_t tf_serve_text_encode(tf_request *), tf_serve_text_decode(tf_request *),
    tf_serve_text_chat(tf_request *);
static const tf_procedure PROCEDURES[] = {
    {"text.encode", tf_serve_text_encode},
    {"text.decode", tf_serve_text_decode},
    {"text.chat", tf_serve_text_chat},
};

void *tf_os_allocate(size_t bytes) {
    return calloc(1, bytes);
}

void tf_os_release(void *memory, size_t bytes) {
    (void)bytes;
    free(memory);
}

static void *receive(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(1);
    return to;
}

int main(void) {
    static tf_session session; /* only its presence counts */
    for (int64_t call[2]; fread(call, sizeof call, 1, stdin);) {
        int64_t heads[4][3];
        tf_input inputs[4];
        for (int index = 0; index < call[1]; index++) {
            int64_t *head = receive(heads[index], sizeof heads[index]);
            size_t bytes = (size_t)(head[0] * head[2]);
            inputs[index] =
                (tf_input){receive(malloc(bytes), bytes), head[0] == 1 ? TF_UINT8 : TF_INT64,
                           (int32_t)head[1], &head[2], NULL};
        }
        tf_output output = {0};
        tf_error error = {0};
        tf_request request = {"serve", NULL, inputs, (int32_t)call[1], &output, 1, &error, NULL};
        int32_t status = tf_serve(&PROCEDURES[call[0]], &request);
        output.data = malloc(output.bytes);
        request.session = &session;
        if (!status) status = tf_serve(&PROCEDURES[call[0]], &request);
        fwrite((int64_t[]){status, (int64_t)output.bytes}, sizeof(int64_t), 2, stdout);
        fwrite(output.data, 1, output.bytes, stdout);
        fflush(stdout);
        free(output.data);
        for (int index = 0; index < call[1]; index++) free((void *)inputs[index].data);
    }
    return 0;
}
