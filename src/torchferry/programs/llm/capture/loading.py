"""From whatever the user names as a language model to the model, its tokenizer and its limits."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torchferry.errors import UnsupportedError, UsageError
from torchferry.halves import HALVES
from torchferry.importers import hub, samples
from torchferry.importers.hub import files
from torchferry.importers.source import suggest_name
from torchferry.programs.llm.capture import tokenizer_files

DEFAULT_CONTEXT = 2048
MOST_CONTEXT = 2**24
_FORMS = '"hf:ID", a folder, or a transformers model such as AutoModelForCausalLM gives'


@dataclass(frozen=True)
class Loaded:
    model: Any
    tokenizer: Any
    name: str
    description: str


def _read_tokenizer(reference: str) -> Any:
    is_folder = Path(reference).expanduser().is_dir()
    location = os.path.expanduser(reference) if is_folder else reference
    with hub.reading(f"the tokenizer of {reference}"):
        return tokenizer_files.read_tokenizer(location)


def _reference(what: str, given: str | os.PathLike[str]) -> str:
    text = os.fspath(given)
    if not text.startswith("hf:") and not Path(text).expanduser().is_dir():
        raise UsageError(f"{what}: {text!r} is no folder; for one from the hub write hf:{text}")
    return text.removeprefix("hf:")


def _read_model(transformers: Any, reference: str) -> Any:
    """In the type that it is stored in, which spares a large model a float32 copy."""
    with hub.open_checkpoint(reference) as checkpoint:
        config = checkpoint.config
        _check_kind(transformers, config, (config.architectures or [None])[0], checkpoint.label)
        # transformers would pass over a damaged one.
        files.read_json(checkpoint.location, "generation_config.json")
        return hub.read_model(checkpoint, "CausalLM", dtype="auto")


def _check_kind(transformers: Any, config: Any, architecture: str | None, label: str) -> None:
    causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    is_causal = str(architecture).endswith(("ForCausalLM", "LMHeadModel"))
    if not is_causal and (causal is None or architecture not in (None, causal.__name__)):
        raise UnsupportedError(
            f"{label} is a {architecture or config.model_type}, not a causal language model"
        )


def _check_object(transformers: Any, model: Any) -> None:
    if not isinstance(model, transformers.PreTrainedModel):
        raise UsageError(f"the model must be {_FORMS}, not {type(model).__name__}")
    known = (
        kind for kind in type(model).__mro__ if kind.__module__.startswith("transformers.models")
    )
    _check_kind(transformers, model.config, next(known, type(model)).__name__, "the model")
    for name, weight in model.named_parameters():
        if weight.device.type != "cpu" or weight.dtype not in (torch.float32, *HALVES):
            raise UsageError(
                f"{name} is {str(weight.dtype).removeprefix('torch.')} on {weight.device}; "
                "weights must be float32, bfloat16 or float16, on the CPU"
            )


def sample_model() -> Any:
    transformers = hub.import_transformers()
    config = transformers.PhiConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=256,
        initializer_range=0.1,  # at the usual scale, attention is flat
        bos_token_id=None,
        eos_token_id=None,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return transformers.PhiForCausalLM(config).eval()


def load(model: Any, tokenizer: Any) -> Loaded:
    """No code from a checkpoint ever runs. A tokenizer is named like a model, or is an object.

    None asks for the model's own, and False for none.
    """
    transformers = hub.import_transformers()
    if isinstance(tokenizer, str | os.PathLike):
        reference = _reference("tokenizer", tokenizer)
        if (tokenizer := _read_tokenizer(reference)) is None:
            raise UsageError(f"tokenizer: none was found at {reference}")
    if isinstance(model, str) and model == samples.LANGUAGE_MODEL:
        model = sample_model()
    if not isinstance(model, str | os.PathLike):
        _check_object(transformers, model)
        tokenizer = None if tokenizer is False else tokenizer
        return Loaded(model, tokenizer, suggest_name(model.config.model_type), type(model).__name__)
    reference = _reference("model", model)
    model = _read_model(transformers, reference)
    _check_object(transformers, model)
    if tokenizer is None or tokenizer is False:
        tokenizer = None if tokenizer is False else _read_tokenizer(reference)
    description = f"{hub.title_of(reference)} ({type(model).__name__})"
    return Loaded(model, tokenizer, hub.name_of(reference), description)


def _limit(config: Any) -> tuple[int, str]:
    """The longest context, and why."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        reason = "past that, longrope changes its frequencies, and every cached key with them"
        return int(rope["original_max_position_embeddings"]), reason
    stated = getattr(config, "max_position_embeddings", None)
    if stated and 0 < stated < MOST_CONTEXT:
        return int(stated), "that is its max_position_embeddings"
    return MOST_CONTEXT, "float32 tells no more positions apart"


def choose_context(model: Any, context: int | None) -> int:
    limit, reason = _limit(model.config.get_text_config())
    if context is not None and context > limit:
        raise UsageError(
            f"context={context} is too long; the model takes {limit} at most: {reason}"
        )
    return min(DEFAULT_CONTEXT, limit) if context is None else context
