"""Takes the place of transformers' attention and masks, and refuses what the kernel lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from torchferry.capture.compat.dispatch import real_tensors
from torchferry.capture.kv_cache import ATTEND
from torchferry.errors import UnsupportedError

IMPLEMENTATION = "torchferry"
_PROBED_ROWS = 256
# The mask says all that the first of these does; the others are passed to every attention.
_HARMLESS = ("sliding_window", "position_ids", "use_cache", "cache_position", "return_dict")
_FEATURES = {
    "softcap": "a soft cap on its scores",
    "s_aux": "sinks",
    "alibi": "ALiBi",
    "position_bias": "a bias by position",
}


@dataclass
class Step:
    """One call of the model."""

    model_name: str
    positions: torch.Tensor
    context: int
    layers: int = 0
    """Those that have attended so far."""

    def refusal(self, feature: str) -> UnsupportedError:
        return UnsupportedError(
            f"the attention of {self.model_name} has {feature}, which compile_llm does not support"
        )


@dataclass(frozen=True)
class _Mask:
    """Stands for a causal mask. Without a window, one that the kernel cannot apply."""

    window: int | None


_STEP: ContextVar[Step] = ContextVar("step")


def _mask(mask_function: Callable[..., torch.Tensor], **_sizes: Any) -> _Mask:
    """A model may make masks that no layer uses, so nothing is refused yet."""
    context = _STEP.get().context
    with real_tensors():
        zero, keys = torch.zeros((), dtype=torch.int64), torch.arange(context)
        window = int(mask_function(zero, zero, keys[-1], keys).sum())
        rows = torch.cat([keys[:: -(-context // _PROBED_ROWS)], keys[-_PROBED_ROWS:]])[:, None]
        band = (keys <= rows) & (keys > rows - window)
        is_band = bool((mask_function(zero, zero, rows, keys) == band).all())
    return _Mask(window if is_band and window else None)


def _attention(
    _module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    step = _STEP.get()
    for name, option in options.items():
        is_off = option is None or (isinstance(option, int | float) and not option)
        if not is_off and name not in _HARMLESS:
            raise step.refusal(_FEATURES.get(name, f"the option {name}"))
    if not isinstance(attention_mask, _Mask) or attention_mask.window is None:
        raise step.refusal("a mask that is neither causal nor a sliding window")
    shared = key.shape[1]
    is_grouped = value.shape[1] == shared and query.shape[1] % shared == 0
    if not is_grouped or query.shape[3] != key.shape[3]:
        raise step.refusal("heads of keys and values that do not pair with those of its queries")
    scale = float(query.shape[3] ** -0.5 if scaling is None else scaling)
    tensors = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    result = ATTEND(
        *tensors, step.positions, step.layers, scale, attention_mask.window, step.context
    )
    step.layers += 1
    return result[None], None


@contextmanager
def attending(step: Step) -> Iterator[None]:
    """For a model whose configuration names IMPLEMENTATION."""
    import transformers

    transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
    transformers.AttentionMaskInterface.register(IMPLEMENTATION, _mask)
    token = _STEP.set(step)
    try:
        yield
    except (TypeError, AttributeError) as error:
        if _Mask.__name__ not in str(error):
            raise
        raise step.refusal("arithmetic of its own on the mask, as for ALiBi") from None
    finally:
        _STEP.reset(token)
