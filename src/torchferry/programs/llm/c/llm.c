/* Generation: the llm.start procedures take a prompt, and each llm.next runs the model once. */
#include "llm_rules.h"
#include "llm_sampling.h"
#include "llm_stream.h"
#if TF_LLM_HAS_TEXT
#include "text.h"
#endif

#define SEED_BITS 53 /* so that a double holds it, for R */
#define BYTES_A_TOKEN 256

static const char owner = 0;

typedef struct options {
    tf_sampling sampling;
    int64_t max_tokens, seed, stop_at_eos;
} options;

/* What a session keeps. */
typedef struct generation {
    tf_candidates candidates;
    int64_t ids[TF_LLM_CONTEXT];
    int64_t count, prompt_count;
    int64_t cached; /* the KV cache holds this many of `ids`, as of the session's `epoch` */
    uint64_t epoch, key;
    int64_t number, reason;
    options options;
    tf_stream stream; /* last, since its pending bytes follow */
} generation;

_Static_assert(sizeof(generation) <= TF_LLM_BUDGET, "the memory budget counts too little");

static generation *generation_of(tf_request *request) {
    generation *kept = tf_keep(request, &owner, sizeof *kept + tf_longest_piece());
    if (kept && kept->epoch != request->session->epoch) {
        kept->epoch = request->session->epoch;
        kept->cached = 0; /* the caller has run the model directly */
    }
    return kept;
}

/* Every start ends with the same options, so it reads them as llm.start_ids, from its end. */
static int32_t read_options(tf_request *request, options *read, tf_stops *stops) {
    int32_t shift = request->input_count - LLM_START_IDS_INPUTS;
    tf_request tail = *request;
    tail.inputs += shift;
    tf_sampling *sampling = &read->sampling;
    int32_t status = tf_read_integer(&tail, LLM_START_IDS_IN_MAX_TOKENS, "max_tokens",
                                     TF_LLM_MAX_LENGTH ? -1 : 0, INT64_MAX, &read->max_tokens);
    if (!status) status = LLM_START_IDS_READ_TEMPERATURE(&tail, &sampling->temperature);
    if (!status) status = LLM_START_IDS_READ_TOP_K(&tail, &sampling->top_k);
    if (!status) status = LLM_START_IDS_READ_TOP_P(&tail, &sampling->top_p);
    if (!status)
        status = LLM_START_IDS_READ_REPETITION_PENALTY(&tail, &sampling->repetition_penalty);
    if (!status) status = LLM_START_IDS_READ_SEED(&tail, &read->seed);
    if (!status) status = LLM_START_IDS_READ_STOP_AT_EOS(&tail, &read->stop_at_eos);
    return status ? status : tf_read_stops(request, shift + LLM_START_IDS_IN_STOP, stops);
}

/* A max_tokens of -1 stands for the checkpoint's limit on prompt and answer together. */
static int32_t apply_max_length(const tf_request *request, int64_t count, options *options) {
    if (options->max_tokens >= 0) return TF_OK;
    options->max_tokens = TF_LLM_MAX_LENGTH - count;
    if (options->max_tokens > 0) return TF_OK;
    tf_say_with(request->error,
                "the prompt has \1 tokens, and the model's max_length is \2: give max_tokens",
                count, TF_LLM_MAX_LENGTH);
    return TF_BAD_ARGUMENT;
}

/* The last output of a start, the seed, may be left out. */
static int32_t expect_start(const tf_request *request, int32_t inputs) {
    int32_t outputs = LLM_START_IDS_OUTPUTS - (request->output_count == LLM_START_IDS_OUTPUTS - 1);
    return tf_expect_counts(request, inputs, outputs);
}

static int32_t refuse_empty(const tf_request *request) {
    return tf_fail(request->error, TF_BAD_ARGUMENT, "the prompt is empty");
}

static int32_t check_prompt(const tf_request *request, const int64_t *ids, int64_t count) {
    if (!count) return refuse_empty(request);
    if (count > TF_LLM_CONTEXT) {
        tf_say_with(request->error, "the prompt has \1 tokens, but the context holds \2", count,
                    TF_LLM_CONTEXT);
        return TF_BAD_ARGUMENT;
    }
    for (int64_t at = 0; at < count; at++)
        if (ids[at] < 0 || ids[at] >= TF_LLM_VOCABULARY) {
            tf_say_with(request->error, "token id \1, at position \2, is out of range", ids[at],
                        at);
            tf_say_with(request->error, ": expected 0 to \1", TF_LLM_VOCABULARY - 1, 0);
            return TF_BAD_VALUE;
        }
    return TF_OK;
}

static int32_t declare_started(const tf_request *request) {
    int32_t status = LLM_START_IDS_DECLARE_GENERATION(request, NULL);
    if (!status) status = LLM_START_IDS_DECLARE_PROMPT_TOKENS(request, NULL);
    if (!status) status = LLM_START_IDS_DECLARE_REUSED_TOKENS(request, NULL);
    if (status || request->output_count < LLM_START_IDS_OUTPUTS) return status;
    return LLM_START_IDS_DECLARE_SEED(request, NULL);
}

static int64_t *number_out(const tf_request *request, int32_t index) {
    return request->outputs[index].data;
}

static int64_t limit_reached(const generation *state) {
    if (state->count - state->prompt_count == state->options.max_tokens)
        return TF_FINISH_REASON_MAX_TOKENS;
    return state->count == TF_LLM_CONTEXT ? TF_FINISH_REASON_CONTEXT : TF_FINISH_REASON_NONE;
}

/* The first after `random.seed` is that seed itself, if it is short enough. */
static int64_t next_seed(tf_random *random) {
    int is_first = !random->streams && !(random->seed >> SEED_BITS);
    uint64_t drawn = tf_random_key(random) >> (64 - SEED_BITS);
    return (int64_t)(is_first ? random->seed : drawn);
}

/* Everything is checked first, so that a refused prompt leaves the last generation alive. */
static int32_t start(tf_request *request, const int64_t *ids, int64_t count, int is_reply) {
    options options;
    tf_stops stops;
    int32_t status = check_prompt(request, ids, count);
    if (!status) status = read_options(request, &options, &stops);
    if (!status) status = apply_max_length(request, count, &options);
    if (!status) status = declare_started(request);
    tf_session *session = request->session;
    if (status || !session) return status;
    generation *state = generation_of(request);
    if (!state) return TF_NO_RESOURCES;

    /* The last token is always run, for its logits. */
    int64_t same = 0;
    while (same < state->cached && same < count - 1 && state->ids[same] == ids[same]) same++;
    state->cached = same;
    memcpy(state->ids, ids, (size_t)count * sizeof *ids);
    state->count = state->prompt_count = count;
    state->options = options;
    state->reason = limit_reached(state);
    if (options.seed < 0 && options.sampling.temperature > 0)
        options.seed = next_seed(&session->random);
    state->key = tf_random_key(&(tf_random){(uint64_t)options.seed, 0});
    /* The epoch outlasts a reset, so no number comes twice. */
    state->number = (int64_t)(state->epoch = ++session->epoch);
    tf_stream_open(&state->stream, &stops, ids, is_reply ? 0 : count);

    *number_out(request, LLM_START_IDS_OUT_GENERATION) = state->number;
    *number_out(request, LLM_START_IDS_OUT_PROMPT_TOKENS) = count;
    *number_out(request, LLM_START_IDS_OUT_REUSED_TOKENS) = same;
    if (request->output_count == LLM_START_IDS_OUTPUTS)
        *number_out(request, LLM_START_IDS_OUT_SEED) = options.seed;
    return TF_OK;
}

int32_t tf_serve_llm_start_ids(tf_request *request) {
    const int64_t any = -1;
    int32_t status = expect_start(request, LLM_START_IDS_INPUTS);
    if (!status) status = LLM_START_IDS_EXPECT_IDS(request, &any);
    if (status) return status;
    const int64_t *ids = tf_elements(request, LLM_START_IDS_IN_IDS);
    return ids ? start(request, ids, request->inputs[LLM_START_IDS_IN_IDS].shape[0], 0)
               : TF_NO_RESOURCES;
}

#if TF_LLM_HAS_TEXT
/* A text far too long is refused without the wait for its tokens. */
static int32_t check_length(const tf_request *request, int32_t index, const char *name) {
    int32_t status = tf_expect_input(request, index, name, TF_UINT8, 1, (int64_t[]){-1});
    int64_t longest = tf_text_decoding.longest_token;
    int64_t most = TF_LLM_CONTEXT * (longest > BYTES_A_TOKEN ? longest : BYTES_A_TOKEN);
    if (status || request->inputs[index].shape[0] <= most) return status;
    tf_say_with(request->error, "the prompt has \1 bytes, but the context holds \2 tokens",
                request->inputs[index].shape[0], TF_LLM_CONTEXT);
    return TF_BAD_ARGUMENT;
}

int32_t tf_serve_llm_start_text(tf_request *request) {
    tf_ids ids;
    int32_t status = expect_start(request, LLM_START_TEXT_INPUTS);
    if (!status) status = check_length(request, LLM_START_TEXT_IN_TEXT, "text");
    if (!status) status = tf_text_encode(request, &ids);
    if (!status && !request->inputs[LLM_START_TEXT_IN_TEXT].shape[0])
        status = refuse_empty(request);
    return status ? status : start(request, ids.data, ids.count, 0);
}

int32_t tf_serve_llm_start_chat(tf_request *request) {
    tf_ids ids;
    int32_t status = expect_start(request, LLM_START_CHAT_INPUTS);
    if (!status) status = check_length(request, LLM_START_CHAT_IN_CONTENTS, "contents");
    if (!status) status = tf_text_chat(request, &ids);
    return status ? status : start(request, ids.data, ids.count, 1);
}
#endif

/* Runs the next ids that the KV cache lacks: a chunk of the prefill, or the latest token.
 * A failure leaves `cached` correct. */
static int32_t run_chunk(const tf_request *request, generation *state) {
    int64_t rest = state->count - state->cached, count = rest < TF_LLM_CHUNK ? rest : TF_LLM_CHUNK;
    void *arguments[] = {state->ids + state->cached, &state->cached, state->candidates.logits};
    tf_input inputs[] = {{arguments[0], TF_INT64, 1, &count, NULL},
                         {arguments[1], TF_INT64, 0, NULL, NULL}};
    tf_output logits = {.data = arguments[2], .bytes = sizeof state->candidates.logits};
    tf_call call;
    int32_t status = tf_check_call(&call, "forward", inputs, 2, &logits, 1, request->error);
    if (!status) status = tf_check_outputs(&call, &logits, request->error);
    if (!status) status = tf_session_run(request->session, &call, arguments, 0, request->error);
    if (!status) state->cached += count;
    return status;
}

static int32_t add_token(const tf_request *request, generation *state, int64_t *id) {
    int64_t new_count = state->count - state->prompt_count;
    double uniform = tf_random_unit(state->key, (uint64_t)new_count);
    *id = tf_choose_token(&state->candidates, &state->options.sampling, state->ids, state->count,
                          new_count, uniform);
    if (*id < 0) {
        state->cached = 0; /* whatever went wrong may be in the cache too */
        tf_say_with(request->error,
                    "the model's logits after \1 tokens are not finite: NaN or infinity",
                    state->count, 0);
        return TF_BAD_VALUE;
    }
    state->ids[state->count++] = *id;
    int ends_text = state->options.stop_at_eos && tf_is_eos(*id);
    state->reason = ends_text ? TF_FINISH_REASON_EOS : limit_reached(state);
    tf_output *piece = &request->outputs[LLM_NEXT_OUT_TEXT];
    if (tf_stream_add(&state->stream, ends_text ? -1 : *id, state->reason != TF_FINISH_REASON_NONE,
                      piece->data, piece->shape))
        state->reason = TF_FINISH_REASON_STOP;
    return TF_OK;
}

int32_t tf_serve_llm_next(tf_request *request) {
    int64_t number = 0, room = tf_longest_piece(), id = -1;
    int32_t status = tf_expect_counts(request, LLM_NEXT_INPUTS, LLM_NEXT_OUTPUTS);
    if (!status) status = LLM_NEXT_READ_GENERATION(request, &number);
    if (!status) status = LLM_NEXT_DECLARE_ID(request, NULL);
    if (!status) status = LLM_NEXT_DECLARE_FINISH_REASON(request, NULL);
    if (!status) status = LLM_NEXT_DECLARE_TEXT(request, &room);
    if (status) return status;
    request->outputs[LLM_NEXT_OUT_TEXT].shape[0] = request->session ? 0 : -1;
    if (!request->session) return TF_OK;

    generation *state = generation_of(request);
    if (!state) return TF_NO_RESOURCES;
    if (!state->number)
        return tf_fail(request->error, TF_BAD_ARGUMENT,
                       "no generation has started since the session was opened or reset");
    if (number && number != state->number)
        return tf_fail(request->error, TF_BAD_ARGUMENT,
                       "a newer generation has replaced this one: a session runs one at a time");
    if (state->reason == TF_FINISH_REASON_NONE) {
        status = run_chunk(request, state);
        if (!status && state->cached == state->count) status = add_token(request, state, &id);
    }
    *number_out(request, LLM_NEXT_OUT_ID) = id;
    *number_out(request, LLM_NEXT_OUT_FINISH_REASON) = state->reason;
    return status;
}
