"""Language models at the command line: recognising, inspecting and timing one."""

import os
import statistics
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from torchferry import terminal
from torchferry.programs.checkpoint_kind import CheckpointKind
from torchferry.programs.llm import chat

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.programs.llm.session import LlmSession

_PROMPT_TOKENS, _NEW_TOKENS = 128, 32
_BUDGET_THREADS = 4  # the most that a session takes unasked


def _name_if_causal(reference: str) -> str | None:
    """Of a hub ID or a folder, whose weights it does not read."""
    from torchferry.importers import hub

    transformers = hub.import_transformers()
    with hub.open_checkpoint(reference) as checkpoint:
        config = checkpoint.config
        if hub.sentence_modules(checkpoint.location):  # some embedders are built on a causal model
            return None
    if config.architectures:
        is_causal = config.architectures[0].endswith(("ForCausalLM", "LMHeadModel"))
    else:
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder
    return hub.name_of(reference) if is_causal else None


class LanguageModel(CheckpointKind):
    noun = "a causal language model"
    run_options = chat.RunOptions
    rates: ClassVar = {
        "prefill_tokens_per_second": "prompt tokens/s",
        "decode_tokens_per_second": "new tokens/s",
    }
    bench_inputs = ([0], 0)
    run = staticmethod(chat.run)

    def name_of(self, model: str) -> str | None:
        if model == "sample:phi":
            return "phi"
        is_folder = os.path.isfile(os.path.join(os.path.expanduser(model), "config.json"))
        if is_folder or model.startswith("hf:"):
            return _name_if_causal(model.removeprefix("hf:"))
        return None

    def compile(self, model: str, **options: Any) -> "Library[LlmSession]":
        from torchferry.programs.llm.compile import compile_llm

        return compile_llm(model, **options)

    def inspect(self, signature: Mapping[str, Any]) -> None:
        """A phone counts private memory against an app, and can drop mapped pages at any time."""
        from torchferry.programs.llm.procedures import session_bytes

        facts = signature["llm"]
        private = {
            f"KV cache, at {facts['context']} tokens": signature["state_bytes"],
            f"arena, for {facts['chunk']} tokens at a time": signature["arena_bytes"],
            f"scratch, for {_BUDGET_THREADS} threads": signature["scratch_bytes"] * _BUDGET_THREADS,
            "sampling and text": session_bytes(facts),
        }
        rows = {
            "weights, mapped read-only": signature["weights"]["bytes"],
            **private,
            "private memory at a full context": sum(private.values()),
            "largest single buffer": signature["largest_buffer_bytes"],
        }
        terminal.say()
        terminal.table(
            ("memory budget of a session", "size", "bytes"),
            [(name, terminal.format_size(size), str(size)) for name, size in rows.items()],
        )

    def time(self, library: "Library[LlmSession]", threads: int, seconds: float) -> dict[str, Any]:
        """Medians, over a prompt that is read anew each round and the tokens that follow it."""
        facts = library.signature["llm"]
        length = min(_PROMPT_TOKENS, facts["context"] // 2)
        count = min(_NEW_TOKENS, facts["context"] - length)
        prefill, decode = list[float](), list[float]()
        with library.session(threads) as session:
            end = time.perf_counter() + seconds
            while len(prefill) < 2 or time.perf_counter() < end:
                ids = [(len(prefill) + place) % facts["vocabulary"] for place in range(length)]
                for times, tokens in (prefill, 1), (decode, count):
                    start = time.perf_counter()
                    session.generate_ids(ids, tokens, stop_at_eos=False)
                    times.append(time.perf_counter() - start)
        return {
            "prompt_tokens": length,
            "prefill_tokens_per_second": length / statistics.median(prefill[1:]),
            "decode_tokens_per_second": count / statistics.median(decode[1:]),
        }

    def summary(self, figures: Mapping[str, Any]) -> str:
        return (
            f"Reads a prompt of {figures['prompt_tokens']} tokens at "
            f"{figures['prefill_tokens_per_second']:.1f} a second, then generates "
            f"{figures['decode_tokens_per_second']:.1f} a second."
        )
