"""One recurrent layer in one direction, in the native library or step by step in operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Tensor, is_tracking, record_jointly, wrap
from .._core.modes import thread
from .._core.table import NAMESPACES
from .._native import call

State = Sequence[Tensor]
"""The hidden state, and for an LSTM the cell."""
_PANEL = 16


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = NAMESPACES["nn"]["linear"](input, weight, bias)
    return result


def _gru_step(inputs: Tensor, recurrent: Tensor, state: State) -> State:
    (x_reset, x_update, x_new), (reset, update, new) = inputs.chunk(3, -1), recurrent.chunk(3, -1)
    fresh = (x_new + (x_reset + reset).sigmoid() * new).tanh()
    return [(state[0] - fresh) * (x_update + update).sigmoid() + fresh]


def _lstm_step(inputs: Tensor, recurrent: Tensor, state: State) -> State:
    entering, staying, fresh, leaving = (inputs + recurrent).chunk(4, -1)
    cell = staying.sigmoid() * state[1] + entering.sigmoid() * fresh.tanh()
    return [leaving.sigmoid() * cell.tanh(), cell]


class Cell(NamedTuple):
    number: int
    """This and `kept` are as in native/recurrent.c."""
    gates: int
    kept: int
    step: Callable[[Tensor, Tensor, State], State]
    """From the gates' parts that come from the input and from the state, to the next state."""


TANH = Cell(0, 1, 2, lambda inputs, recurrent, _: [(inputs + recurrent).tanh()])
RELU = Cell(1, 1, 2, lambda inputs, recurrent, _: [(inputs + recurrent).relu()])
GRU, LSTM = Cell(2, 3, 5, _gru_step), Cell(3, 4, 6, _lstm_step)


class Pass(NamedTuple):
    cell: Cell
    batch_sizes: Sequence[int]
    """Of each step. They never rise."""
    is_reversed: bool


def recur(
    how: Pass,
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: State,
    projection: Tensor | None,
) -> Sequence[Tensor]:
    """The packed outputs and then the last state. Sizes and types must have been checked."""
    is_native = projection is None and inputs._dtype.is_floating_point and inputs.numel()
    if not is_native or len(how.batch_sizes) == 1:  # one step does not repay packing the weights
        return _in_operators(how, inputs, weight, bias, state, projection)
    rows, size, kind = len(inputs), weight.shape[1], inputs._array.dtype
    given = inputs, weight, bias, *state
    kept = np.empty((rows, how.cell.kept, size), kind) if is_tracking(*given) else None
    out, last = np.empty((rows, size), kind), [each._array.copy() for each in state]
    flat_bias = None if bias is None else np.ascontiguousarray(bias._array)
    rest = kept, np.ascontiguousarray(inputs._array), flat_bias, out
    _call(f"recurrent_{inputs._dtype._name}", how, weight._array.T, last, *rest)
    results = [wrap(each) for each in (out, *last)]
    record_jointly(results, "Rnn", given, _backward, how, kept, *given)
    return results


def _call(name: str, how: Pass, matrix: Array, state: Sequence[Array], *rest: Any) -> None:
    depth, columns = matrix.shape
    whole, spare = divmod(columns, _PANEL)
    panels = np.zeros((whole + bool(spare), depth, _PANEL), matrix.dtype)
    panels[:whole] = matrix[:, : columns - spare].reshape(depth, whole, _PANEL).swapaxes(0, 1)
    panels[whole:, :, :spare] = matrix[:, columns - spare :]
    offsets = np.cumsum([0, *how.batch_sizes], dtype=np.int64)
    sizes = len(how.batch_sizes), how.is_reversed, state[0].shape[1]
    call(name, how.cell.number, *sizes, offsets, panels, *(*state, None)[:2], *rest)


def _backward(
    grads: Sequence[Tensor | None], needs: Sequence[bool], how: Pass, kept: Array, *given: Any
) -> Sequence[Tensor | None]:
    if thread.records:
        return _backward_in_operators(grads, needs, how, given)
    inputs, weight, _, *state = given
    first = [
        np.zeros(each.shape, kept.dtype) if grad is None else grad._array.copy()
        for each, grad in zip(state, grads[1:], strict=True)
    ]
    out_grad = None if grads[0] is None else np.ascontiguousarray(grads[0]._array)
    input_grad = np.empty(inputs.shape, kept.dtype)
    recurrent = np.empty_like(input_grad) if how.cell is GRU else input_grad
    name = f"recurrent_backward_{inputs._dtype._name}"
    _call(name, how, weight._array, first, kept, out_grad, input_grad, recurrent)
    weight_grad = wrap(recurrent).t() @ wrap(kept[:, 0]) if needs[1] else None
    bias_grad = wrap(recurrent).sum(0) if needs[2] else None
    return wrap(input_grad), weight_grad, bias_grad, *map(wrap, first)


def _backward_in_operators(
    grads: Sequence[Tensor | None], needs: Sequence[bool], how: Pass, given: Sequence[Any]
) -> Sequence[Tensor | None]:
    from ..autograd import grad

    # One operand may have been computed from another. Aliases keep their derivatives partial.
    aliases = [
        each.view_as(each) if need else each for each, need in zip(given, needs, strict=True)
    ]
    results = _in_operators(how, aliases[0], aliases[1], aliases[2], aliases[3:], None)
    used = [at for at, each in enumerate(grads) if each is not None and results[at].requires_grad]
    wanted = [each for each, need in zip(aliases, needs, strict=True) if need]
    roots, seeds = [results[at] for at in used], [grads[at] for at in used]
    found = iter(grad(roots, wanted, seeds, create_graph=True, allow_unused=True))
    return [next(found) if need else None for need in needs]


def _in_operators(
    how: Pass,
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: State,
    projection: Tensor | None,
) -> Sequence[Tensor]:
    cat, order = NAMESPACES["torch"]["cat"], -1 if how.is_reversed else 1
    outputs = []
    for rows in inputs.split(list(how.batch_sizes))[::order]:
        count, is_whole = len(rows), len(rows) == len(state[0])
        old = state if is_whole else [each[:count] for each in state]
        new = how.cell.step(rows, linear(old[0], weight, bias), old)
        if projection is not None:
            new = [linear(new[0], projection), new[1]]
        outputs.append(new[0])
        state = new if is_whole else [cat([a, b[count:]]) for a, b in zip(new, state, strict=True)]
    return cat(outputs[::order]), *state
