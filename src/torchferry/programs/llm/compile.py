"""From a causal language model to a library that generates text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from torchferry.api.library import Library
from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.backend_choice import LibraryPath
from torchferry.artifact.options import Options, Progress, check_choice
from torchferry.backends import BACKENDS
from torchferry.capture.compat import torch_lock
from torchferry.errors import UnsupportedError, UsageError
from torchferry.halves import as_tensor
from torchferry.lower import DECOMPOSITIONS
from torchferry.programs.llm import procedures
from torchferry.programs.llm.capture import loading
from torchferry.programs.llm.capture.generation_config import generation_facts
from torchferry.programs.llm.capture.tracing import capture_decoder
from torchferry.programs.llm.check import CALL_LENGTHS, LlmChecker
from torchferry.programs.llm.session import LlmSession
from torchferry.programs.llm.tokenizer import check as check_tokenizer
from torchferry.programs.llm.tokenizer import extension as compile_tokenizer
from torchferry.quant import llm_formats
from torchferry.runtime import rng
from torchferry.runtime.extension import Extension

MOST_PARAMETERS_BUILT_TWICE = 50_000_000
"""Before quantizing, a model up to this size is built and checked in float32. Of a larger one,
the traced graph is checked."""
_PASSAGE = (
    "The ferry leaves the harbour at seven in the morning, and it takes about two hours to reach "
    "the island on the other side of the bay."
)


def _check_count(name: str, count: object, least: int) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {count!r}")


def _ids_to_check(tokenizer: Any, vocabulary: int) -> Sequence[int]:
    """Text where possible, since quantizing costs more on nonsense."""
    ids = tokenizer(_PASSAGE)["input_ids"] if callable(tokenizer) else []
    if ids and max(ids) < vocabulary:
        return list(ids)
    return list(np.random.default_rng(0).integers(vocabulary, size=sum(CALL_LENGTHS)))


def _compiled_tokenizer(tokenizer: Any, say: Progress) -> Extension | None:
    if tokenizer is None:
        return None
    say("Compiling the tokenizer")
    try:
        return compile_tokenizer(tokenizer)
    except UnsupportedError as error:
        advice = "With tokenizer=False, compile_llm builds a library that takes token ids."
        raise UnsupportedError(f"{error}\n{advice}") from None


def extensions(facts: Mapping[str, Any], text: Extension | None) -> list[Extension]:
    """`facts` becomes the description's key `llm`; `text` is the compiled tokenizer."""
    has_chat = text is not None and text.facts["text"]["has_chat"]
    facts = {**facts, "has_tokenizer": text is not None, "has_chat": has_chat}
    return [procedures.extension(facts, text), rng.extension(), *filter(None, [text])]


@torch_lock()
def compile_llm(
    model: Any,
    context: int | None = None,
    quantize: str | None = None,
    *,
    backend: str = "cpu",
    backend_library: LibraryPath = None,
    name: str | None = None,
    tokenizer: Any = None,
    chunk: int = 256,
    max_buffer_bytes: int | None = 256_000_000,
    weights: str | None = None,
    description: str | None = None,
    progress: Progress | None = None,
) -> Library[LlmSession]:
    """Compile a causal language model, and check it against transformers.

    `model` is "hf:ID", a folder, or a transformers model, which is left as it is. The first two
    bring their tokenizer; without one, or with `tokenizer=False`, the library takes and gives only
    token ids. `context` is how many tokens a session can hold: by default 2,048, or the model's
    limit if that is less. A prompt is read `chunk` tokens at a time. The rest is as in `compile`.
    """
    check_choice("quantize", quantize, (None, *llm_formats()))
    options = Options(
        name="model" if name is None else name,
        quantize=quantize,
        weights=weights,
        max_buffer_bytes=max_buffer_bytes,
        backend=backend,
        backend_library=backend_library,
        progress=progress,
    )
    _check_count("context", 2 if context is None else context, 2)
    _check_count("chunk", chunk, 2)
    say = options.say

    say("Loading the model")
    loaded = loading.load(model, tokenizer)
    context = loading.choose_context(loaded.model, context)
    chunk = min(chunk, context)
    generating = generation_facts(loaded.model, loaded.tokenizer)
    text = _compiled_tokenizer(loaded.tokenizer, say)

    say("Tracing the model")
    captured = capture_decoder(loaded.model, context, chunk, DECOMPOSITIONS)
    (logits,) = captured.aten.outputs.values()
    vocabulary = logits.meta["val"].numel()

    say("Running transformers")
    ids = _ids_to_check(loaded.tokenizer, vocabulary)
    check_text = partial(check_tokenizer, loaded.tokenizer, text) if text else None
    checker = LlmChecker(captured, ids, context, chunk, BACKENDS[backend].least_rows, check_text)
    is_large = loaded.model.num_parameters() > MOST_PARAMETERS_BUILT_TWICE
    if quantize and is_large:
        say("Checking the traced graph against transformers")
        checker.check_trace(checker.samples)

    facts = {"context": context, "chunk": chunk, "vocabulary": vocabulary, **generating}
    recipe = Recipe(
        methods=[replace(captured, examples=list(map(as_tensor, checker.samples[0].inputs)))],
        extensions=extensions(facts, text),
        checker=checker,
        session=LlmSession,
        builds_in_float_first=not is_large,
    )
    description = loaded.description if description is None else description
    return build(recipe, replace(options, name=name or loaded.name, description=description))
