"""Losses of scores over classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    dtypes,
    is_tracking,
    operator,
    record,
    require_floating,
    wrap,
)
from .losses import MEAN, NONE, named, reduced
from .weighted_sums import is_within


def _picked(scores: Tensor, index: tuple[Array, ...]) -> Tensor:
    """No element is picked twice, so the gradient needs no sums."""
    shape = scores._array.shape
    result = wrap(scores._array[index])
    return record(result, "NllLoss", (scores, lambda grad: _placed(grad, index, shape)))


def _placed(values: Tensor, index: tuple[Array, ...], shape: tuple[int, ...]) -> Tensor:
    result = np.zeros(shape, values._array.dtype)
    result[index] = values._array
    return record(wrap(result), "NllLossBackward", (values, lambda grad: _picked(grad, index)))


def _check_weight(weight: Tensor | None, input: Tensor, classes: int) -> None:
    if weight is None:
        return
    if weight._array.shape != (classes,):
        raise RuntimeError(
            f"weight tensor should be defined either for all {classes} classes or no classes "
            f"but got weight tensor of shape: {list(weight.shape)}"
        )
    if weight._dtype is not input._dtype:
        raise RuntimeError(f"expected scalar type {input._dtype} but found {weight._dtype}")


def _check_labels(input: Tensor, target: Tensor) -> None:
    shape, given = input._array.shape, target._array.shape
    if not shape:
        raise BadValue("Expected 1 or more dimensions (got 0)")
    if len(shape) == 1:
        if given not in ((), (1,)):
            raise BadValue(f"For 1D input, 1D target must have size 1, but got {list(given)}")
    elif given[:1] != shape[:1]:
        raise BadValue(
            f"Expected input batch_size ({shape[0]}) to match target batch_size "
            f"({given[0] if given else 0})."
        )
    elif given[1:] != shape[2:]:
        raise RuntimeError(f"Expected target size {[shape[0], *shape[2:]]}, got {list(given)}")
    require_floating("nll_loss", input)
    if target._dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"expected target dtype to be Long or Byte, but got {target._dtype}")


def _negative_likelihood(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float = 0.0,
) -> Tensor:
    _check_labels(input, target)
    if input._array.ndim == 1:
        rest = weight, reduction, ignore_index, smoothing
        return _negative_likelihood(input.unsqueeze(0), target.reshape(1), *rest).reshape(())
    classes, labels = input._array.shape[1], target._array.astype(np.int64, copy=False)
    _check_weight(weight, input, classes)
    if is_tracking(weight):
        raise RuntimeError("nll_loss is not differentiable with respect to argument 'weight'")
    kept = np.nonzero(labels != ignore_index)
    chosen = labels[kept]
    if not is_within(chosen, classes):
        first = chosen[(chosen < 0) | (chosen >= classes)][0]
        raise IndexError(f"Target {first} is out of bounds.")
    scores = _picked(input, (kept[0], chosen, *kept[1:]))
    total: Any = len(chosen)
    if weight is not None:
        shares = wrap(weight._array[chosen])
        scores, total = scores * shares, shares.sum()
    if smoothing:
        spread = (input if weight is None else input * _along_classes(weight, input)).sum(1)
        scores = (1 - smoothing) * scores + _picked(spread, kept) * (smoothing / classes)
    if reduction == NONE:
        return _placed(-scores, kept, labels.shape)
    return named(scores.sum() / -total if reduction == MEAN else 0 - scores.sum(), "NllLoss")


def _along_classes(weight: Tensor, input: Tensor) -> Any:
    return weight.reshape(len(weight), *[1] * (input._array.ndim - 2))


@operator("nn.nll_loss_nd", "nn.nll_loss", "nn.nll_loss2d")
def nll_loss_nd(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
) -> Tensor:
    return _negative_likelihood(input, target, weight, reduction, ignore_index)


@operator("nn.cross_entropy_loss")
def cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    if label_smoothing > 1:
        raise RuntimeError(f"label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}")
    smoothing, dim = max(label_smoothing, 0.0), int(input._array.ndim != 1)
    scores = input.log_softmax(dim)
    if input._array.shape != target._array.shape:
        return _negative_likelihood(scores, target, weight, reduction, ignore_index, smoothing)
    if not target._dtype.is_floating_point:
        raise RuntimeError(
            f"Expected floating point type for target with class probabilities, got {target._dtype}"
        )
    if ignore_index >= 0:
        raise RuntimeError("ignore_index is not supported for floating point target")
    classes = input._array.shape[dim]
    if smoothing:
        target = target * (1 - smoothing) + smoothing / (classes or 1)
    scores = scores * target
    if weight is not None:
        _check_weight(weight, weight, classes)
        scores = scores * _along_classes(weight, input)
    if reduction == MEAN:
        return -scores.sum() / (input.numel() // (classes or 1))
    return reduced(-scores.sum(dim), reduction)


def _as_batch(name: str, input: Tensor, target: Tensor) -> Any:
    shape = input._array.shape
    require_floating(name, input)
    if len(shape) > 2 or shape[-1:] == (0,):
        raise RuntimeError(
            f"Expected non-empty vector or matrix with optional 0-dim batch size, "
            f"but got: {list(shape)}"
        )
    if target._dtype is not dtypes.int64:
        raise RuntimeError(f"expected scalar type Long but found {target._dtype}")
    return input if len(shape) == 2 else input.reshape(1, -1)


@operator("nn.multi_margin_loss")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    if p not in (1, 2):
        raise RuntimeError("only p == 1 and p == 2 supported")
    scores = _as_batch("multi_margin_loss", input, target)
    (count, classes), labels = scores.shape, target._array.flatten()
    if target.dim() > 1 or len(labels) != count:
        raise RuntimeError(f"inconsistent target size, expected {count} but got {target.shape}")
    if not is_within(labels, classes):
        raise RuntimeError("target out of range")
    _check_weight(weight, input, classes)
    gaps = margin - _picked(scores, (np.arange(count), labels)).unsqueeze(1) + scores
    gaps = gaps.where(wrap((gaps._array > 0) & (np.arange(classes) != labels[:, None])), 0)
    losses = (gaps if p == 1 else gaps * gaps).sum(1) / classes
    if weight is not None:
        losses = losses * wrap(weight._array[labels])
    return reduced(losses.reshape(target.shape), reduction)


@operator("nn.multilabel_margin_loss")
def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    scores = _as_batch("multilabel_margin_loss", input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(f"inconsistent target size: {target.shape} for input {input.shape}")
    labels, classes = target._array.reshape(scores.shape), scores.shape[1]
    if not is_within(labels + 1, classes + 1):
        raise RuntimeError("argument #2 'target' is out of range")
    is_listed = np.logical_and.accumulate(labels >= 0, 1)
    is_other = np.ones(labels.shape, bool)
    is_other[np.nonzero(is_listed)[0], labels[is_listed]] = False
    losses, rows = scores[:, :0].sum(1), np.arange(len(labels))
    for place in range(is_listed.sum(1).max(initial=0)):
        gaps = 1 - _picked(scores, (rows, labels[:, place].copy())).unsqueeze(1) + scores
        counts = (gaps._array > 0) & is_other & is_listed[:, place, None]
        losses = losses + gaps.where(wrap(counts), 0).sum(1)
    return reduced((losses / classes).reshape(input.shape[:-1]), reduction)
