"""Has PyTorch compute in the types that the library does, if that keeps the model's meaning."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.compat import Phase, patched
from torchferry.capture.compat.dispatch import RewritingArguments, without_dynamo
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.check.rng_replay import library_rng_for
from torchferry.errors import UnsupportedError
from torchferry.halves import as_array, is_half, widened
from torchferry.ir.value import Array

MOST_ROUNDING = 0.25
"""Of an output's largest magnitude. Past it, rounding is no noise but a part of the model."""


@contextmanager
def precision_of(method: AtenMethod) -> Iterator[None]:
    if method.widens_halves:
        with without_dynamo(), RewritingArguments(widened), patched(Phase.CHECKING_HALVES):
            yield
    else:
        yield


def _answers(method: Captured, precision: AbstractContextManager[None]) -> list[torch.Tensor]:
    args, kwargs = method.structure.call_with([example.clone() for example in method.examples])
    rng = library_rng_for([method.aten])
    with torch.no_grad(), Snapshot(method.eager, method.written), rng, precision:
        return [
            x.double().clone() for x in method.structure.tensors_of(method.eager(*args, **kwargs))
        ]


def check_widening(method: Captured) -> None:
    """Refuses a model that means its rounding, as `(x + 1024) - 1024` or a count in bfloat16 does.
    Where eager overflows, or rounding tips a choice between integers, float32 is the more exact."""
    try:
        narrow = _answers(method, nullcontext())
    except RuntimeError:  # eager lacks a half kernel, and so has no answer to differ from
        return
    wide = _answers(method, precision_of(method.aten))
    for (name, node), theirs, ours in zip(method.aten.outputs.items(), narrow, wide, strict=True):
        traced = node.meta.get("val")
        is_float = isinstance(traced, torch.Tensor) and traced.is_floating_point()
        if not is_float or theirs.shape != ours.shape:
            continue
        is_finite = theirs.isfinite() & ours.isfinite()
        theirs, ours = theirs[is_finite], ours[is_finite]
        if not theirs.numel():
            continue
        gap, size = (theirs - ours).abs().max(), torch.maximum(theirs.abs(), ours.abs()).max()
        if gap > MOST_ROUNDING * size:
            raise UnsupportedError(
                f"{method.aten.name}'s {name} rests on rounding to half precision, and the library "
                f"computes in float32, which moves it by {gap / size:.0%} of its largest "
                "magnitude. Compile model.float() if that answer is the one you want; a cast such "
                "as x.half().float() then rounds as in eager"
            )


def as_output(result: torch.Tensor, node: fx.Node) -> Array:
    """A copy, rounded if tracing gave the node a half type."""
    traced = node.meta["val"] if is_half(node.meta.get("val")) else result
    return as_array(result.to(traced.dtype)).copy()
