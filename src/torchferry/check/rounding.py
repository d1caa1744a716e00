"""Tells a fault from what rounding alone can do to a made-up input: a near tie may go either way,
and a sum may cancel. Eager shows how much that is, when its own numbers are moved a little."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import InterceptingOperators, makes_new_tensors
from torchferry.check.tolerance import JITTER, Sample, is_match
from torchferry.ir.value import Array

_LEAST_INEXACT_WHOLE = 2**20


class Jitter:
    """One run's. Runs come in pairs that move each number in opposite ways, so that one of the two
    tips any near tie."""

    def __init__(self, seed: int, sign: int) -> None:
        self._generator, self._share = np.random.default_rng(seed), sign * JITTER
        self.made_nan = False

    def moved(self, item: Any) -> Any:
        """In place. Whole numbers, such as counts and masks, are exact and stay."""
        is_dense = isinstance(item, torch.Tensor) and item.layout == torch.strided
        if is_dense and not item.is_nested and (item.is_floating_point() or item.is_complex()):
            real = torch.view_as_real(item) if item.is_complex() else item
            noise = torch.from_numpy(np.asarray(self._generator.random(real.shape, np.float32)))
            is_inexact = real.frac().ne_(0).add_(real.abs().gt_(_LEAST_INEXACT_WHOLE))
            self.made_nan |= bool(real.isnan().any())
            real.mul_(noise.sub_(0.5).mul_(2 * self._share).mul_(is_inexact.sign_()).add_(1))
        return item

    def _run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        is_computed = makes_new_tensors(operator) and "empty" not in str(operator)
        return pytree.tree_map(self.moved, result) if is_computed else result

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with InterceptingOperators(self._run):
            yield


def jitters() -> list[Jitter]:
    return [Jitter(seed, sign) for seed in range(2) for sign in (1, -1)]


def _distance(got: Array, expected: Array) -> float:
    if got.shape != expected.shape or expected.dtype.kind in "iub":
        return 0 if is_match(got, expected) else np.inf
    with np.errstate(all="ignore"):
        ours, eagers = got.astype(np.float64), expected.astype(np.float64)
        apart = np.nan_to_num(np.abs(ours - eagers), nan=np.inf, posinf=np.inf)
    is_same = (ours == eagers) | (np.isnan(ours) & np.isnan(eagers))
    return float(np.where(is_same, 0, apart).max(initial=0))


def is_finite(sample: Sample) -> bool:
    return all(np.isfinite(output).all() for output in sample.outputs.values())


def is_within_rounding(sample: Sample, outputs: Sequence[Array], moved: Sequence[Sample]) -> bool:
    """Each output matches eager's, or is no further off than twice the furthest of `moved`."""
    return all(
        is_match(got, expected)
        or _distance(got, expected) <= 2 * max(_distance(x.outputs[name], expected) for x in moved)
        for got, (name, expected) in zip(outputs, sample.outputs.items(), strict=True)
    )
