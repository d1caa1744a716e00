/* A library with the usual ABI that plays a script of calls to Metal, right or wrong. The inputs
 * are the steps and the data that they point into. scripts.py writes both. */
#include "posix.h"

#include "os.h"
#include "idle_session.h"

void *MTLCreateSystemDefaultDevice(void);
void *objc_getClass(const char *name);
void *sel_registerName(const char *name);
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);
void objc_msgSend(void);

enum { OUTPUT_BYTES = 4096, MOST_ARGUMENTS = 8, MOST_STEPS = 1024 };
enum { DEVICE, CLASS, SELECTOR, PUSH, POP, SEND, DISPATCH, COPY, MAP, UNMAP, KEEP };

typedef uint64_t word;
typedef struct size {
    word width, height, depth;
} size;

/* An argument is a number added to one of `values`: zero, the data, the output, a step's result. */
typedef struct step {
    word action;
    struct {
        word base, addend;
    } arguments[MOST_ARGUMENTS];
} step;

static word play(word action, const word *a) {
    switch (action) {
    case DEVICE:
        return (word)MTLCreateSystemDefaultDevice();
    case CLASS:
        return (word)objc_getClass((const char *)a[0]);
    case SELECTOR:
        return (word)sel_registerName((const char *)a[0]);
    case PUSH:
        return (word)objc_autoreleasePoolPush();
    case POP:
        objc_autoreleasePoolPop((void *)a[0]);
        return 0;
    case SEND:
        return ((word (*)(word, word, word, word, word, word))objc_msgSend)(a[0], a[1], a[2], a[3],
                                                                            a[4], a[5]);
    case DISPATCH:
        ((void (*)(word, word, size, size))objc_msgSend)(a[0], a[1], (size){a[2], a[3], a[4]},
                                                         (size){a[5], a[6], a[7]});
        return 0;
    case COPY:
        return (word)memcpy((void *)a[0], (const void *)a[1], a[2]);
    case MAP:
        return (word)mmap(NULL, a[0], a[1], MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    case UNMAP:
        return munmap((void *)a[0], a[1]);
    default:
        return *(word *)a[0] = a[1];
    }
}

static int32_t run(tf_session *session, const char *method, const tf_input *inputs,
                   int32_t input_count, tf_output *outputs, int32_t output_count, tf_error *error) {
    word values[3 + MOST_STEPS] = {0, (word)inputs[1].data, (word)outputs->data};
    const step *steps = inputs[0].data;
    for (int64_t at = 0; at < inputs[0].shape[0]; at++) {
        word arguments[MOST_ARGUMENTS];
        for (int i = 0; i < MOST_ARGUMENTS; i++)
            arguments[i] = values[steps[at].arguments[i].base] + steps[at].arguments[i].addend;
        values[3 + at] = play(steps[at].action, arguments);
    }
    return TF_OK;
}

static int32_t measure(const char *method, const tf_input *inputs, int32_t input_count,
                       tf_output *outputs, int32_t output_count, tf_error *error) {
    *outputs =
        (tf_output){.bytes = OUTPUT_BYTES, .dtype = TF_UINT8, .rank = 1, .shape = {OUTPUT_BYTES}};
    return TF_OK;
}

static const char *describe(void) {
    return "{\"methods\": [{\"name\": \"play\", \"outputs\": [{}]}]}";
}

static int32_t model_open(const tf_weights *weights, tf_model **model, tf_error *error) {
    return TF_OK;
}

static void model_close(tf_model *model) {}

__attribute__((visibility("default"))) const tf_api *player_api(void) {
    static const tf_api api = TABLE_WITH_IDLE_SESSIONS;
    return &api;
}
