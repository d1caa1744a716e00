"""The inputs of an `hf:` text model: those that its tokenizer gives."""

import inspect
from typing import Any

import torch

from torchferry.errors import UnsupportedError
from torchferry.importers.hub import files

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_SENTENCES = ("When does it leave?", "The ferry leaves the harbour at seven.")
_RANDOM_TOKENS = 10
_EXAMPLE_PADDING = 3
# For encoders with relative or rotary positions whose checkpoint states no limit.
_DEFAULT_TOKEN_LIMIT = 512


def _parameters(model: Any) -> list[str]:
    return list(inspect.signature(model.forward).parameters)


def check_inputs(model: Any, label: str) -> None:
    """Some models fill in zeros for an input that they cannot do without."""
    parameters, fault = _parameters(model), ""
    if not set(_INPUTS[:2]) <= set(parameters):
        fault = "does not take input_ids and attention_mask"
    elif "bbox" in parameters:
        fault = "also needs bbox, the place of each token on its page"
    elif hasattr(model.config, "type_vocab_sizes"):
        fault = "also needs several token_type_ids for each token"
    if fault:
        raise UnsupportedError(
            f"{label}: {type(model).__name__} {fault}. Write a file.py:factory that returns "
            "(model, args)"
        )


def tokenizer_at(location: str) -> Any:
    """None also for one that cannot be loaded: it may need a package that the model does not."""
    try:
        return files.read_tokenizer(location)
    except (ImportError, ValueError, OSError):
        return None


def takes_token_types(model: Any, tokenizer: Any) -> bool:
    """Whether the model can tell the two texts of a pair apart by them, and is ever asked to."""
    if _INPUTS[2] not in _parameters(model) or getattr(model.config, "type_vocab_size", 2) < 2:
        return False
    return tokenizer is None or any(tokenizer("a", "b", return_token_type_ids=True)[_INPUTS[2]])


def token_limit(model: Any) -> int:
    limit = int(getattr(model.config, "max_position_embeddings", None) or _DEFAULT_TOKEN_LIMIT)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its relatives number positions from just after the padding index.
    padding = getattr(table, "padding_idx", None)
    return limit if padding is None else limit - int(padding) - 1


def _tokens(config: Any, tokenizer: Any, is_pair: bool, count: int) -> tuple[list[int], list[int]]:
    """Ids and their types. Text where possible, since quantized builds are judged on it."""
    if tokenizer is not None:
        found = tokenizer(*_SENTENCES[not is_pair :], return_token_type_ids=True)
        if len(found.input_ids) <= count and max(found.input_ids) < config.vocab_size:
            return found.input_ids, found.token_type_ids
    count = min(count, _RANDOM_TOKENS)
    ids = torch.randint(config.vocab_size - 1, [count], generator=torch.Generator().manual_seed(0))
    return (ids + (ids >= _padding(config))).tolist(), [int(2 * at >= count) for at in range(count)]


def _padding(config: Any) -> int:
    return getattr(config, "pad_token_id", None) or 0


def example(
    config: Any, tokenizer: Any, limit: int, takes_types: bool
) -> tuple[tuple[torch.Tensor, ...], Any]:
    """The arguments and their dynamic shapes: a padded text, or a pair."""
    ids, types = _tokens(config, tokenizer, takes_types, max(1, limit - _EXAMPLE_PADDING))
    room = min(_EXAMPLE_PADDING, limit - len(ids))
    rows = [ids + [_padding(config)] * room, [1] * len(ids) + [0] * room, types + [0] * room]
    args = tuple(torch.tensor([row]) for row in rows[: 2 + takes_types])
    n = torch.export.Dim("n", min=1, max=limit)
    return args, tuple({1: n} for _ in args)


class _InOrder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types)


def with_inputs_in_order(model: Any, count: int) -> Any:
    is_in_order = _parameters(model)[:count] == list(_INPUTS[:count])
    return model if is_in_order else _InOrder(model).eval()
