"""Calls that export gets wrong, said another way while it traces."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from torchferry.errors import UnsupportedError

MOST_COMBINED = 2**20
"""Elements in the table of indices that `combinations` adds to the weights."""
_PACKED = (
    "packed sequences are not supported: torch.export cannot trace them. Give the layer one "
    "sequence at a time, without its padding, and make the length a dynamic size"
)


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Export bounds the result by the input's size, though the mask may broadcast it."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _combinations(input: torch.Tensor, r: int = 2, with_replacement: bool = False) -> torch.Tensor:
    """Export cannot find the result's length, which hangs on the input's alone."""
    if input.dim() == 1 and r > 0 and isinstance(length := input.shape[0], int):
        choose = (
            itertools.combinations_with_replacement if with_replacement else itertools.combinations
        )
        rows = list(itertools.islice(choose(range(length), r), MOST_COMBINED // r + 1))
        if len(rows) * r <= MOST_COMBINED:
            return input[torch.tensor(rows, dtype=torch.int64).view(len(rows), r)]
    return torch.combinations(input, r, with_replacement)


def _packs_rows(encoder: torch.nn.TransformerEncoder, src: torch.Tensor) -> bool:
    """The conditions of its fast path that do not hang on the masks."""
    layer = encoder.layers[0]
    has_gradient = any(x.requires_grad for x in (src, *layer.parameters()))
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not (layer.training or torch.is_autocast_enabled())
        and not (torch.is_grad_enabled() and has_gradient)
        and src.dim() == 3
    )


_ENCODE = torch.nn.TransformerEncoder.forward


def _encode(
    encoder: torch.nn.TransformerEncoder,
    src: torch.Tensor,
    mask: torch.Tensor | None = None,
    src_key_padding_mask: torch.Tensor | None = None,
    is_causal: bool | None = None,
) -> torch.Tensor:
    """If all padding is at the ends of the rows, eager leaves it out, and gives zeros there."""
    padding = src_key_padding_mask
    if padding is None or mask is not None or not _packs_rows(encoder, src):
        return _ENCODE(encoder, src, mask, padding, is_causal)
    is_padding = padding.bool()
    is_left_out = torch.arange(src.shape[1]) >= (~is_padding).sum(1, keepdim=True)
    is_checked = getattr(encoder, "mask_check", True)
    packs = (is_left_out == is_padding).all() if is_checked else torch.tensor(True)
    is_left_out = is_left_out & packs
    bias = padding if padding.is_floating_point() else _as_bias(is_padding, src.dtype)
    bias = torch.where(packs, _as_bias(is_left_out, bias.dtype), bias)
    output = src.masked_fill(is_left_out[..., None], 0)  # padding may hold anything
    for layer in encoder.layers:
        output = layer(output, src_key_padding_mask=bias, is_causal=bool(is_causal))
    output = output.masked_fill(is_left_out[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


def _as_bias(is_masked: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros(is_masked.shape, dtype=dtype).masked_fill(is_masked, -torch.inf)


@contextlib.contextmanager
def mending() -> Iterator[None]:
    with mock.patch.object(torch.nn.TransformerEncoder, "forward", _encode), _MendingCalls():
        yield


class _MendingCalls(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if func in (torch.masked_select, torch.Tensor.masked_select) and "out" not in kwargs:
            return _masked_select(*args, **kwargs)
        if name == "_pack_padded_sequence":
            raise UnsupportedError(_PACKED)
        if func is torch.combinations:
            return _combinations(*args, **kwargs)
        if name == "unique_consecutive" and kwargs.get("dim") == -1:
            kwargs = {**kwargs, "dim": args[0].dim() - 1}  # export would add an axis
        return func(*args, **kwargs)
