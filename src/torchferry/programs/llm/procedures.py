"""Text generation in C, over the method that a language model compiles to."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torchferry.runtime.extension import Argument, Extension, Procedure, sources_in

_OPTIONS = (
    Argument("max_tokens", "int64"),
    Argument("temperature", "float64"),
    Argument("top_k", "int64"),
    Argument("top_p", "float64"),
    Argument("repetition_penalty", "float64"),
    Argument("seed", "int64"),
    Argument("stop_at_eos", "int64"),
    Argument("stop", "uint8", ["stop_bytes"]),
    Argument("stop_ends", "int64", ["stops"]),
)
_STARTED = [
    Argument(name, "int64") for name in ("generation", "prompt_tokens", "reused_tokens", "seed")
]
_NEXT = Procedure(
    "llm.next",
    [Argument("generation", "int64")],
    [Argument("id", "int64"), Argument("finish_reason", "int64"), Argument("text", "uint8", ["n"])],
)
_TAKES_THE_PROMPT_OF = {"text.encode": "llm.start_text", "text.chat": "llm.start_chat"}
_DEFAULTS: dict[str, Any] = {
    "max_tokens": None,
    "temperature": 0,
    "top_k": 0,
    "top_p": 1,
    "repetition_penalty": 1,
    "stop": [],
}
_COUNTS = ("max_length", "min_length", "min_new_tokens", "no_repeat_ngram_size")


def _sequences(sequences: Iterable[Sequence[int]]) -> str:
    """As llm_rules.c reads them."""
    return "".join(f"{int(number)}, " for ids in sequences for number in (len(ids), *ids)) + "0"


def _start(name: str, prompt: Sequence[Argument]) -> Procedure:
    return Procedure(name, [*prompt, *_OPTIONS], _STARTED)


def session_bytes(facts: Mapping[str, Any]) -> int:
    """What a session keeps for generating, but for the room that its longest token takes."""
    return 12 * int(facts["vocabulary"]) + 15 * int(facts["context"]) + 2**15


def extension(facts: Mapping[str, Any], text: Extension | None) -> Extension:
    """`facts` becomes the description's key `llm`, but for its `rules`, which become C.

    `text` is the compiled tokenizer.
    """
    described = {**facts, "defaults": _DEFAULTS | facts.get("defaults", {})}
    rules = described.pop("rules", {})
    procedures = [_start("llm.start_ids", [Argument("ids", "int64", ["n"])]), _NEXT]
    procedures += [
        _start(_TAKES_THE_PROMPT_OF[one.name], one.inputs)
        for one in (text.procedures if text else ())
        if one.name in _TAKES_THE_PROMPT_OF
    ]
    macros = {
        **{key.upper(): int(facts[key]) for key in ("context", "chunk", "vocabulary")},
        **{key.upper(): int(rules.get(key, 0)) for key in _COUNTS},
        **{key.upper(): _sequences(rules.get(key, ())) for key in ("banned", "banned_first")},
        "MIN_P": float(rules.get("min_p", 0)),
        "EOS": _sequences([token] for token in facts["eos"]),
        "BUDGET": session_bytes(facts),
        "HAS_TEXT": int(text is not None),
    }
    header = "".join(f"#define TF_LLM_{name} {value}\n" for name, value in macros.items())
    sources = {**sources_in(Path(__file__).with_name("c")), "llm_facts.h": header}
    return Extension(procedures, sources, {"llm": described})
