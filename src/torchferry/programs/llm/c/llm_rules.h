/* What the checkpoint's generation_config.json says of every text: which tokens end it, and which
 * may not come next. */
#ifndef TF_LLM_RULES_H
#define TF_LLM_RULES_H

#include <stdint.h>

int tf_is_eos(int64_t id);
/* The last `new_count` of the `count` ids so far are the answer's. */
void tf_ban_tokens(float *logits, const int64_t *ids, int64_t count, int64_t new_count);

#endif
