"""A checkpoint's generation_config.json, as facts of the library. What would change the tokens in
transformers' `generate` is followed or refused."""

from collections.abc import Mapping
from typing import Any

from torchferry.errors import UnsupportedError, UsageError

# Each with the values, besides None, at which it does nothing.
_LACKING: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "penalty_alpha": (0,),
    "dola_layers": (),
    "constraints": (),
    "force_words_ids": (),
    "guidance_scale": (1,),
    "sequence_bias": (),
    "encoder_repetition_penalty": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
    "exponential_decay_length_penalty": (),
    "token_healing": (False,),
    "watermarking_config": (),
    "max_time": (),
}
_LACKING_IN_SAMPLING: dict[str, tuple[object, ...]] = {
    "top_h": (),
    "typical_p": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
}
_TOP_K_OF_TRANSFORMERS = 50
_MOST = 2**31 - 1


def _number(stated: Mapping[str, Any], name: str, usual: Any, most: float = _MOST) -> Any:
    value = stated.get(name, usual)
    kinds = int | float if isinstance(usual, float) else int
    if name in stated and not (isinstance(value, kinds) and 0 <= value <= most):
        raise UsageError(f"the model's generation_config has {name}={value!r}, which is not valid")
    return value


def _refuse_lacking(stated: Mapping[str, Any]) -> None:
    lacking = _LACKING | (_LACKING_IN_SAMPLING if stated.get("do_sample") else {})
    named = [f"{k}={v!r}" for k, v in stated.items() if k in lacking and v not in lacking[k]]
    if named:
        raise UnsupportedError(
            f"the model's generation_config has {', '.join(named)}, which a library cannot follow. "
            "To generate without, load the model with transformers, set that to None in "
            "model.generation_config, and pass the model and its tokenizer to compile_llm"
        )


def _defaults(stated: Mapping[str, Any], has_tokenizer: bool) -> dict[str, Any]:
    samples, stop = stated.get("do_sample"), stated.get("stop_strings", [])
    if stop and not has_tokenizer:
        raise UnsupportedError(
            "the model's generation_config has stop_strings, which need a tokenizer"
        )
    max_tokens = _number(stated, "max_new_tokens", None)
    return {
        "max_tokens": -1 if max_tokens is None and stated.get("max_length") else max_tokens,
        "temperature": _number(stated, "temperature", 1.0) if samples else 0,
        "top_k": _number(stated, "top_k", _TOP_K_OF_TRANSFORMERS if samples else 0),
        "top_p": _number(stated, "top_p", 1.0, 1),
        "repetition_penalty": _number(stated, "repetition_penalty", 1.0),
        "stop": [stop] if isinstance(stop, str) else list(stop),
    }


def _rules(stated: Mapping[str, Any], eos: list[int], vocabulary: int) -> dict[str, Any]:
    ends = [[token] for token in eos]
    banned = [list(words) for words in stated.get("bad_words_ids", []) if list(words) not in ends]
    banned += [[token] for token in stated.get("suppress_tokens", [])]
    banned_first = [[token] for token in stated.get("begin_suppress_tokens", [])]

    def possible(sequences: list[list[int]]) -> list[list[int]]:
        return [ids for ids in sequences if ids and all(0 <= one < vocabulary for one in ids)]

    return {
        "max_length": _number(stated, "max_length", 0),
        "min_length": 0 if "min_new_tokens" in stated else _number(stated, "min_length", 0),
        "min_new_tokens": _number(stated, "min_new_tokens", 0),
        "min_p": _number(stated, "min_p", 0.0, 1),
        "no_repeat_ngram_size": _number(stated, "no_repeat_ngram_size", 0),
        "banned": possible(banned),
        "banned_first": possible(banned_first),
    }


def _end_tokens(*holders: Any) -> list[int]:
    """Those of the first that names any."""
    for holder in holders:
        ids = getattr(holder, "eos_token_id", None)
        if ids is not None and ids != []:
            return sorted(set(map(int, ids if isinstance(ids, list | tuple) else [ids])))
    return []


def generation_facts(model: Any, tokenizer: Any) -> dict[str, Any]:
    """`eos`, the options' `defaults`, and the `rules` that hold in every generation."""
    config = getattr(model, "generation_config", None)
    stated = {k: v for k, v in (vars(config) if config else {}).items() if v is not None}
    _refuse_lacking(stated)
    vocabulary = model.config.get_text_config().vocab_size
    eos = [one for one in _end_tokens(config, model.config, tokenizer) if 0 <= one < vocabulary]
    return {
        "eos": eos,
        "defaults": _defaults(stated, tokenizer is not None),
        "rules": _rules(stated, eos, vocabulary),
    }
