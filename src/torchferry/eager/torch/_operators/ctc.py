"""Connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._core import Array, Tensor, cast, operator, record, require_floating, wrap
from .losses import MEAN, NONE
from .weighted_sums import is_within


def _integers(name: str, given: Any) -> Array:
    array = given._array if isinstance(given, Tensor) else np.array([int(n) for n in given], int)
    if array.dtype.kind not in "iu":
        raise RuntimeError(f"{name} must be integral")
    return array.astype(np.int64).ravel()


def _states(targets: Tensor, lengths: Array, blank: int, classes: int) -> Array:
    """Each target, with a blank before, between and after its labels."""
    given, longest = targets._array, lengths.max()
    is_label = np.arange(longest) < lengths[:, None]
    if given.ndim == 1 and len(given) == lengths.sum():
        labels = given
    elif given.ndim == 2 and len(given) == len(lengths) and given.shape[1] >= longest:
        labels = given[:, :longest][is_label]
    else:
        raise RuntimeError(f"targets of size {list(given.shape)} do not fit target_lengths")
    if not is_within(labels, classes):
        raise RuntimeError(f"targets must be from 0 to {classes - 1}")
    states = np.full((len(lengths), 2 * longest + 1), blank)
    states[:, 1::2][is_label] = labels
    return states


def _forward_sums(scores: Array, states: Array) -> Array:
    """The log-probability of reaching each state at each time, before that time's own score."""
    sums = np.full((len(scores) + 1, *states.shape), -np.inf)
    sums[0, :, :2] = 0
    barriers = np.where(states[:, 2:] != states[:, :-2], 0, -np.inf)
    for time, row in enumerate(scores):
        here, after = sums[time] + row, sums[time + 1]
        after[...] = here
        after[:, 1:] = np.logaddexp(after[:, 1:], here[:, :-1])
        after[:, 2:] = np.logaddexp(after[:, 2:], here[:, :-2] + barriers)
    return sums


def _gradient(log_probs: Array, states: Array, times: Array, ends: Array, losses: Array) -> Array:
    """As in PyTorch, this is the gradient by the logits, which log_softmax passes on unchanged."""
    steps, batch, classes = log_probs.shape
    time, rows = np.arange(steps)[:, None, None], np.arange(batch)[:, None]
    places, times, ends = np.arange(states.shape[1]), times[:, None], ends[:, None]
    scores = log_probs[:, rows, states]
    mirror = np.maximum(times - 1 - time, 0), rows, np.maximum(ends - places, 0)
    backward = _forward_sums(scores[mirror], states[mirror[1:]])[mirror]
    paths = _forward_sums(scores, states)[:-1] + scores + backward + losses[:, None]
    shares = np.where(places <= ends, np.exp(paths), 0)
    cells = (time * batch + rows) * classes + states
    visits = np.bincount(cells.ravel(), shares.ravel(), log_probs.size).reshape(log_probs.shape)
    gradient = np.where(np.isinf(losses)[:, None], np.nan, np.exp(log_probs) - visits)
    return np.where(time < times, gradient, 0).astype(log_probs.dtype)


def _no_second_derivative(grad: Tensor) -> NoReturn:
    raise NotImplementedError("the second derivative of ctc_loss")


@operator("torch.ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Any:
    require_floating("ctc_loss", log_probs)
    if log_probs.dim() not in (2, 3) or not log_probs.numel():
        raise RuntimeError("log_probs must be a non-empty tensor of 2 or 3 dimensions")
    batched = log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)
    steps, batch, classes = batched.shape
    times = _integers("input_lengths", input_lengths)
    lengths = _integers("target_lengths", target_lengths)
    if not len(times) == len(lengths) == batch:
        raise RuntimeError("input_lengths and target_lengths must be of size batch_size")
    if not is_within(times, steps + 1) or lengths.min() < 0:
        raise RuntimeError(f"lengths cannot be negative, nor input_lengths exceed {steps}")
    if not 0 <= blank < classes:
        raise RuntimeError("blank must be in label range")
    states, rows, ends = _states(targets, lengths, blank, classes), np.arange(batch), 2 * lengths
    # One more step gathers the last label and the last blank, at the blank.
    losses = -_forward_sums(batched._array[:, rows[:, None], states], states)[times, rows, ends]
    is_zeroed = np.isposinf(losses) & zero_infinity

    def backward(grad: Tensor, input: Tensor) -> Any:
        slopes = _gradient(input._array, states, times, ends, losses)
        slopes[:, is_zeroed] = 0
        return record(wrap(slopes), "CtcLoss", (input, _no_second_derivative)) * grad.unsqueeze(1)

    result = cast(wrap(np.where(is_zeroed, 0, losses)), log_probs._dtype)
    record(result, "CtcLoss", (batched, backward, batched))
    if reduction == NONE:
        return result if log_probs.dim() == 3 else result.squeeze(0)
    return (result / wrap(np.maximum(lengths, 1))).mean() if reduction == MEAN else result.sum()
