"""Small seeded language models, whose tokens vary and depend on position and context."""

import copy
from typing import Any

import torch
import transformers

VOCABULARY = 211
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1000.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1000.0,
    "short_factor": [1 + n / 8 for n in range(8)],
    "long_factor": [2.0 + n for n in range(8)],
}
CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "llama": {
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
        "rope_parameters": _LLAMA3_ROPE,
    },
    "phi": {"hidden_size": 160, "num_attention_heads": 2, "partial_rotary_factor": 0.4},
    "phi3": {
        "num_key_value_heads": 1,
        "sliding_window": 37,
        "original_max_position_embeddings": 160,
        "rope_parameters": _LONGROPE,
    },
    "qwen2": {
        "hidden_size": 120,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "use_sliding_window": True,
        "sliding_window": 70,
        "max_window_layers": 1,
    },
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}


def tiny(kind: str, seed: int = 0, **changes: Any) -> Any:
    """`kind` is a model type of transformers; `changes` go to its configuration."""
    fields = _COMMON | CONFIGURATIONS.get(kind, {}) | changes
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(fields))
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config)
        # At transformers' own scale attention is flat, and a tied model repeats its last token.
        for name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight += 0.1 * torch.randn_like(weight)
            else:
                is_table = any(word in name for word in ("embed", "wte", "wpe"))
                weight.normal_(0, 0.3 if is_table else 1.3 / config.hidden_size**0.5)
    return model.eval()


@torch.no_grad()
def greedy(model: Any, prompt: list[int], count: int = 64) -> list[int]:
    """transformers' own tokens, with its own cache."""
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    tokens = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return tokens[0, len(prompt) :].tolist()
