"""Text generation in C, over the method that a language model compiles to."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torchferry.programs.llm.tokenizer.procedures import CHAT, ENCODE, HEADERS
from torchferry.runtime.extension import Extension
from torchferry.runtime.modules import c_files
from torchferry.runtime.schema import (
    INT64_MAX,
    Argument,
    Enum,
    Interface,
    Procedure,
    choice,
    flag,
    integer,
    real,
    tensor,
    text,
    texts,
)

_DOC = """\
In a library from `compile_llm`. A start only checks and stores; if it fails, the running generation
lives on. Without a tokenizer there are only `llm.start_ids` and `llm.next`, and `stop` and `text`
are empty. An empty prompt, one past the context, and a generation that a later start has replaced
give `TF_BAD_ARGUMENT`; an id out of range and logits that are not finite give `TF_BAD_VALUE`.

The description's `llm` holds `context`, `chunk`, `vocabulary`, `eos`, `has_tokenizer`, `has_chat`
and `defaults`. These are the checkpoint's, and come before the tables'. A `max_tokens` of -1 there
stands for its `max_length`, and null for no limit of its own.
"""
NO_LIMIT = INT64_MAX
FINISH_REASON = Enum("finish_reason", ("none", "eos", "stop", "max_tokens", "context"))


def _checkpoints(name: str, default: object) -> dict[str, Any]:
    return {"default": default, "fact": f"llm.defaults.{name}"}


_OPTIONS = (
    real(
        "temperature",
        "0 takes the likeliest token; above 0, tokens are drawn",
        0,
        1e30,
        **_checkpoints("temperature", 0),
    ),
    integer(
        "top_k",
        "Draws from only this many of the likeliest; 0 turns it off",
        0,
        **_checkpoints("top_k", 0),
    ),
    real(
        "top_p",
        "Then from the fewest whose probabilities reach it; 1 turns it off",
        0,
        1,
        **_checkpoints("top_p", 1),
    ),
    real(
        "repetition_penalty",
        "Above 1, makes tokens that have occurred less likely",
        1e-30,
        1e30,
        **_checkpoints("repetition_penalty", 1),
    ),
    integer("seed", "-1 draws one from the session's RNG", -1, default=-1),
    flag("stop_at_eos", "Ends at the end-of-text token", default=True),
    texts(
        text("stop", "Texts that end it, and are not shown", "stop_bytes"),
        "stop_ends",
        "stops",
        **_checkpoints("stop", ()),
    ),
)
_STARTED = (
    integer("generation", "For `llm.next`"),
    integer("prompt_tokens", ""),
    integer("reused_tokens", "Those that were in the KV cache already"),
    integer("seed", "Repeats the generation; -1 if none was needed. It may be left out."),
)


def _start(name: str, doc: str, prompt: Sequence[Argument], max_tokens: int) -> Procedure:
    limit = integer(
        "max_tokens", "The most new tokens", 0, **_checkpoints("max_tokens", max_tokens)
    )
    return Procedure(name, [*prompt, limit, *_OPTIONS], _STARTED, doc)


START_IDS = _start(
    "llm.start_ids", "Starts to continue ids.", [tensor("ids", "", "int64", "n")], 32
)
START_TEXT = _start("llm.start_text", "Starts to continue a text.", ENCODE.inputs, 64)
START_CHAT = _start("llm.start_chat", "Starts the assistant's reply.", CHAT.inputs, NO_LIMIT)
NEXT = Procedure(
    "llm.next",
    [integer("generation", "0 means the latest", 0)],
    [
        integer("id", "-1 during the prefill, and after the end"),
        choice(
            "finish_reason", "The call that first reports one may give an id too", FINISH_REASON
        ),
        text("text", "Whole characters, or none; `measure` gives a bound", "n"),
    ],
    "Runs the model once, and allocates nothing. A call that was cancelled can be repeated.",
)
INTERFACE = Interface(
    "llm", [START_IDS, NEXT, START_TEXT, START_CHAT], _DOC, constants={"no_limit": NO_LIMIT}
)
MODULE = INTERFACE.c_module(c_files(Path(__file__).with_name("c")), needs=[HEADERS])
_COUNTS = ("max_length", "min_length", "min_new_tokens", "no_repeat_ngram_size")


def _sequences(sequences: Iterable[Sequence[int]]) -> str:
    """As llm_rules.c reads them."""
    return "".join(f"{int(number)}, " for ids in sequences for number in (len(ids), *ids)) + "0"


def session_bytes(facts: Mapping[str, Any]) -> int:
    """What a session keeps for generating, but for the room that its longest token takes."""
    return 12 * int(facts["vocabulary"]) + 15 * int(facts["context"]) + 2**15


def extension(facts: Mapping[str, Any], tokenizer: Extension | None) -> Extension:
    """`facts` becomes the description's key `llm`, but for its `rules`, which become C."""
    defaults = {"max_tokens": None, **{one.name: one.default for one in _OPTIONS if one.fact}}
    described = {**facts, "defaults": defaults | facts.get("defaults", {})}
    rules = described.pop("rules", {})
    macros = {
        **{key.upper(): int(facts[key]) for key in ("context", "chunk", "vocabulary")},
        **{key.upper(): int(rules.get(key, 0)) for key in _COUNTS},
        **{key.upper(): _sequences(rules.get(key, ())) for key in ("banned", "banned_first")},
        "MIN_P": float(rules.get("min_p", 0)),
        "EOS": _sequences([token] for token in facts["eos"]),
        "BUDGET": session_bytes(facts),
        "HAS_TEXT": int(tokenizer is not None),
    }
    header = "".join(f"#define TF_LLM_{name} {value}\n" for name, value in macros.items())
    procedures = INTERFACE.procedures if tokenizer else [START_IDS, NEXT]
    return Extension(
        INTERFACE, procedures, MODULE.plus({"llm_facts.h": header}), {"llm": described}
    )
