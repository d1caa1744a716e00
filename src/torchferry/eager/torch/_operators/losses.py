"""Losses that compare two tensors element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import (
    Tensor,
    cast,
    operator,
    promoted,
    record,
    require_floating,
    require_real,
    wrap,
)
from ._pointwise import pointwise
from .activations import log_sigmoid
from .distances import pairwise_distance

NONE, MEAN, SUM = range(3)
_LEAST_VARIANCE = float(np.float32(1e-12))


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return losses
    return losses.mean() if reduction == MEAN else losses.sum()


def named(loss: Tensor, name: str) -> Tensor:
    """A loss is the tensor most often printed, so a new one gets PyTorch's `grad_fn` name."""
    if loss._node is not None:
        loss._node.label = name
    return loss


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    difference = input - target
    require_floating(name, difference)
    return difference


@operator("nn.mse_loss")
def mse_loss(input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    error = _difference("mse_loss", input, target)
    squares = wrap(np.square(error._array))
    record(squares, "MseLoss", (error, lambda grad, error: error * (grad * 2), error))
    return named(reduced(squares, reduction), "MseLoss")


@operator("nn.l1_loss")
def l1_loss(input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return reduced(abs(input - target), reduction)


def _huber(error: Tensor, delta: float, scale: float) -> Tensor:
    size = abs(error._array)
    losses = np.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)) * scale

    def backward(grad: Tensor, error: Tensor) -> Any:
        return error.clamp(-delta, delta) * (grad * scale)

    return record(wrap(losses), "HuberLoss", (error, backward, error))


@operator("nn.smooth_l1_loss")
def smooth_l1_loss(
    input: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0
) -> Tensor:
    if beta < 0:
        raise RuntimeError("smooth_l1_loss does not support negative values for beta.")
    error = _difference("smooth_l1_loss", input, target)
    return reduced(_huber(error, float(beta), 1 / float(beta)) if beta else abs(error), reduction)


@operator("nn.huber_loss")
def huber_loss(input: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    if delta <= 0:
        raise RuntimeError("huber_loss does not support non-positive values for delta.")
    return reduced(_huber(_difference("huber_loss", input, target), float(delta), 1), reduction)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return cast(losses * weight.expand(losses._array.shape), losses._dtype)


def _by_probability(grad: Tensor, input: Tensor, target: Tensor) -> Any:
    return grad * (input - target) / ((1 - input) * input).clamp(min=_LEAST_VARIANCE)


@operator("nn.binary_cross_entropy")
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    require_floating("binary_cross_entropy", input)
    if input._dtype is not target._dtype:
        raise RuntimeError(f"Found dtype {target._dtype} but expected {input._dtype}")
    p, y = input._array, target._array
    for name, array in (("input", p), ("target", y)):
        if not ((array >= 0) & (array <= 1)).all():
            raise RuntimeError(f"all elements of {name} should be between 0 and 1")
    losses = (y - 1) * np.maximum(np.log1p(-p), -100) - y * np.maximum(np.log(p), -100)
    result = record(
        wrap(losses),
        "BinaryCrossEntropy",
        (input, _by_probability, input, target),
        (target, lambda grad, input: grad * ((-input).log1p() - input.log()), input),
    )
    return named(reduced(_weighted(result, weight), reduction), "BinaryCrossEntropy")


def _by_logit(grad: Tensor, input: Tensor, target: Tensor) -> Any:
    return (input.sigmoid() - target) * grad


def _by_label(grad: Tensor, input: Tensor) -> Tensor:
    return -(grad * input)


@operator("torch.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    kind = target._dtype
    if input._dtype is not kind or not kind.is_floating_point:
        require_floating("binary_cross_entropy_with_logits", input)
        if not kind.is_floating_point:
            raise RuntimeError(f"result type Float can't be cast to the output type {kind}")
    x, y = promoted(input, target)
    result = record(
        wrap((1 - y) * x - pointwise("log_sigmoid", x)),
        "BinaryCrossEntropyWithLogits",
        (input, _by_logit, input, target),
        (target, _by_label, input),
    )
    if pos_weight is not None:
        result = (1 - target) * input - ((pos_weight - 1) * target + 1) * log_sigmoid(input)
    result = _weighted(cast(result, kind), weight)
    return named(reduced(result, reduction), "BinaryCrossEntropyWithLogits")


@operator("nn.soft_margin_loss")
def soft_margin_loss(input: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    require_floating("soft_margin_loss", input)
    margins = cast(input * target.expand(input._array.shape), input._dtype)
    return reduced(-log_sigmoid(margins), reduction)


@operator("torch.kl_div")
def kl_div(
    input: Tensor, target: Tensor, reduction: int = MEAN, *, log_target: bool = False
) -> Tensor:
    if not (input._dtype.is_floating_point and target._dtype.is_floating_point):
        raise RuntimeError("kl_div: only floating-point inputs are supported")
    if log_target:
        return reduced(target.exp() * (target - input), reduction)
    return reduced(target.xlogy(target) - target * input, reduction)


@operator("torch.poisson_nll_loss")
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced(losses, reduction)


@operator("torch.margin_ranking_loss")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = MEAN
) -> Tensor:
    if not input1.dim() == input2.dim() == target.dim():
        raise RuntimeError("margin_ranking_loss : All input tensors should have same dimension")
    return reduced((-target * (input1 - input2) + float(margin)).clamp(min=0), reduction)


@operator("torch.hinge_embedding_loss")
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = MEAN
) -> Tensor:
    apart = (float(margin) - input).clamp(min=0)
    return reduced(apart.where(target != 1, 0) + input.where(target != -1, 0), reduction)


@operator("torch.cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = MEAN
) -> Tensor:
    require_real("cosine_embedding_loss", input1, input2)
    dim = target.dim()
    if dim > 1 or not input1.dim() == input2.dim() == dim + 1:
        raise RuntimeError(
            "cosine_embedding_loss expects a 0D or 1D target, and inputs of one more dimension"
        )
    first, second = ((x * x).sum(dim) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(dim) / (first * second).sqrt()
    apart = (cosine - margin).clamp(min=0)
    return reduced((1 - cosine).where(target == 1, 0) + apart.where(target == -1, 0), reduction)


@operator("torch.triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = MEAN,
) -> Tensor:
    if not anchor.dim() == positive.dim() == negative.dim():
        raise RuntimeError(
            "The anchor, positive, and negative tensors are expected to have the same number "
            "of dimensions"
        )

    def distance(a: Tensor, b: Tensor) -> Any:
        return pairwise_distance(a, b, p, eps)

    apart = distance(anchor, negative)
    if swap:
        apart = apart.minimum(distance(positive, negative))
    return reduced((margin + distance(anchor, positive) - apart).clamp(min=0), reduction)
