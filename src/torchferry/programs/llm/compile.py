"""From a causal language model to a library that generates text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchferry.artifact import backend_choice, describe, options
from torchferry.artifact.artifact import Progress, Settings, Translation, optimized, silence
from torchferry.aten import AtenMethod
from torchferry.backends import BACKENDS
from torchferry.capture.compat import torch_lock
from torchferry.check.quantization import fitting
from torchferry.check.quantization.judging import Judge
from torchferry.errors import UnsupportedError, UsageError
from torchferry.importers import samples
from torchferry.ir.graph import Program
from torchferry.lower import DECOMPOSITIONS
from torchferry.programs.llm import tokenizer as text
from torchferry.programs.llm.capture import loading
from torchferry.programs.llm.capture.generation_config import generation_facts
from torchferry.programs.llm.capture.tracing import capture_decoder
from torchferry.programs.llm.check import CALL_LENGTHS, GENERATION_LENGTHS, LlmOracle
from torchferry.programs.llm.logits_judge import LogitsJudge
from torchferry.programs.llm.session import LlmLibrary, with_generation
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
        return text.extension(tokenizer)
    except UnsupportedError as error:
        advice = "With tokenizer=False, compile_llm builds a library that takes token ids."
        raise UnsupportedError(f"{error}\n{advice}") from None


def _built(oracle: LlmOracle, settings: Settings, progress: Progress | None) -> LlmLibrary:
    say, quantize, limit = progress or silence, settings.quantize, settings.max_buffer_bytes
    if limit and quantize == "f16":
        limit //= 4  # each part of a matrix is widened in the working memory
    lengths = [len(one.inputs[0]) for one in oracle.samples] + GENERATION_LENGTHS

    def library_of(program: Program, judge: Judge | None = None) -> LlmLibrary:
        flops = sum(describe.flops(program.methods[0], {"n": length}) for length in lengths)
        return LlmLibrary(Translation(program, settings, say), oracle, flops, progress, judge)

    def build(methods: Sequence[AtenMethod], judge: Judge) -> LlmLibrary:
        return library_of(optimized(methods, judge.format, limit, settings.backend), judge)

    if quantize:
        methods = {oracle.method.aten.name: oracle.method.aten}
        return fitting.quantized(LogitsJudge(methods, oracle.samples, quantize), build, say)
    say("Lowering and fusing operators")
    program = optimized([oracle.method.aten], None, limit, settings.backend)
    library = library_of(program)
    with library.session() as session:
        say("Checking against transformers")
        oracle.check(session, program.methods)
    return library


@torch_lock()
def compile_llm(
    model: Any,
    context: int | None = None,
    quantize: str | None = None,
    *,
    backend: str = "cpu",
    backend_library: backend_choice.LibraryPath = None,
    name: str | None = None,
    tokenizer: Any = None,
    chunk: int = 256,
    max_buffer_bytes: int | None = 256_000_000,
    weights: str | None = None,
    description: str | None = None,
    progress: Progress | None = None,
) -> LlmLibrary:
    """Compile a causal language model, and check it against transformers.

    `model` is "hf:ID", a folder, or a transformers model, which is left as it is. The first two
    bring their tokenizer; without one, or with `tokenizer=False`, the library takes and gives only
    token ids. `context` is how many tokens a session can hold: by default 2,048, or the model's
    limit if that is less. A prompt is read `chunk` tokens at a time. The rest is as in `compile`.
    """
    say = progress or silence
    if name is not None:
        options.check_name("the model name", name)
    options.check_choice("quantize", quantize, (None, "f16", "int8", "int4"))
    library_path = backend_choice.check(backend, backend_library)
    options.check_choice("weights", weights, (None, "embedded", "file"))
    _check_count("context", 2 if context is None else context, 2)
    _check_count("chunk", chunk, 2)
    options.check_buffer_limit(max_buffer_bytes)

    say("Loading the model")
    if isinstance(model, str) and model == samples.LANGUAGE_MODEL:
        model = samples.language_model()
    loaded = loading.load(model, tokenizer)
    context = loading.choose_context(loaded.model, context)
    chunk = min(chunk, context)
    generating = generation_facts(loaded.model, loaded.tokenizer)
    words = _compiled_tokenizer(loaded.tokenizer, say)

    say("Tracing the model")
    captured = capture_decoder(loaded.model, context, chunk, DECOMPOSITIONS)
    (logits,) = captured.aten.outputs.values()
    vocabulary = logits.meta["val"].numel()

    say("Running transformers")
    ids = _ids_to_check(loaded.tokenizer, vocabulary)
    oracle = LlmOracle(captured, ids, context, chunk, BACKENDS[backend].least_rows)
    facts = {
        "context": context,
        "chunk": chunk,
        "vocabulary": vocabulary,
        **generating,
        "has_tokenizer": words is not None,
        "has_chat": words is not None and words.facts["text"]["has_chat"],
    }
    settings = Settings(
        name or loaded.name,
        loaded.description if description is None else str(description),
        weights=weights,
        example_shapes={"forward": [x.shape for x in oracle.samples[0].inputs]},
        max_buffer_bytes=max_buffer_bytes,
        backend=backend,
        backend_library=library_path,
    )
    settings = with_generation(settings, facts, words)
    if quantize and loaded.model.num_parameters() > MOST_PARAMETERS_BUILT_TWICE:
        say("Checking the traced graph against transformers")
        oracle.check_trace(oracle.samples)
    elif quantize:
        _built(oracle, settings, progress)
    library = _built(oracle, replace(settings, quantize=quantize), progress)
    if words:
        say("Checking the tokenizer")
        with library.session() as session:
            text.check(loaded.tokenizer, words, session.run_flat)
    backend_choice.announce(backend, library._translation.facts.values())
    return library
