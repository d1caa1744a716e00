"""Recurrent layers and their cells, and the packing of sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import Array, Tensor, checked_scalar, dtypes, operator, record, wrap
from .._core.table import NAMESPACES
from ._recurrence import GRU, LSTM, RELU, TANH, Cell, Pass, State, linear, recur

_TORCH = NAMESPACES["torch"]


def _check(name: str, tensor: Tensor | None, shape: Sequence[int], like: Tensor) -> None:
    if tensor is None:
        return
    if tensor._array.shape != tuple(shape):
        raise RuntimeError(f"Expected {name} of size {list(shape)}, got {list(tensor.shape)}")
    if tensor._dtype is not like._dtype:
        raise RuntimeError(f"Expected {name} of type {like._dtype}, got {tensor._dtype}")


def _state(cell: Cell, hx: Any, rank: int) -> State:
    state = list(hx) if cell is LSTM else [hx]
    if len(state) != 1 + (cell is LSTM):
        raise RuntimeError("lstm expects two hidden states")
    if any(each._array.ndim != rank for each in state):
        raise RuntimeError(f"Expected hidden states of {rank} dimensions")
    return state


def _checked_inputs(
    cell: Cell, input: Tensor, batch: int, state: State, weights: Sequence[Any]
) -> Tensor:
    """The input's part of the gates. `weights` has two matrices, two biases and a projection."""
    w_ih, w_hh, b_ih, b_hh, projection = weights
    size = state[-1].shape[1]
    shown, width = size if projection is None else len(projection), cell.gates * size
    if input.ndim != 2:
        raise RuntimeError(f"Expected an input with a batch and features, got {list(input.shape)}")
    _check("input weights", w_ih, (width, input.shape[1]), input)
    _check("recurrent weights", w_hh, (width, shown), input)
    _check("a projection", projection, (shown, size), input)
    for bias in b_ih, b_hh:
        _check("a bias", bias, (width,), input)
    for each, columns in zip(state, (shown, size), strict=False):
        _check("a hidden state", each, (batch, columns), input)
    return linear(input, w_ih, b_ih)


def _layers(
    cell: Cell,
    data: Tensor,
    batch_sizes: Sequence[int],
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    state, directions = _state(cell, hx, 3), 1 + bool(bidirectional)
    projects = state[0].shape[2] != state[-1].shape[2]
    count, each_has = num_layers * directions, 2 + 2 * bool(has_biases) + projects
    if not batch_sizes:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    if count < 1 or len(params) != count * each_has or any(len(each) != count for each in state):
        raise RuntimeError("got an incorrect number of RNN parameters or hidden states")
    lasts = []
    for layer in range(num_layers):
        if layer and dropout and train:
            data = _TORCH["dropout"](data, dropout, True)
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            own, first = params[at * each_has : (at + 1) * each_has], [each[at] for each in state]
            biases = own[2:4] if has_biases else (None, None)
            projection = own[-1] if projects else None
            weights = *own[:2], *biases, projection
            inputs = _checked_inputs(cell, data, batch_sizes[0], first, weights)
            how = Pass(cell, batch_sizes, at % directions == 1)
            output, *last = recur(how, inputs, own[1], biases[1], first, projection)
            outputs.append(output)
            lasts.append(last)
        data = _TORCH["cat"](outputs, 1) if bidirectional else outputs[0]
    return data, *(_TORCH["stack"](each) for each in zip(*lasts, strict=True))


def _batch_sizes(given: Tensor, data: Tensor) -> Array:
    sizes = given._array
    if given._dtype is not dtypes.int64 or sizes.ndim != 1 or not sizes.size:
        raise RuntimeError("batch_sizes must be a 1D int64 tensor that is not empty")
    is_falling = sizes[-1] > 0 and (sizes[1:] <= sizes[:-1]).all()
    if not is_falling or sum(sizes.tolist()) != data.size(0):
        raise RuntimeError("batch_sizes must be positive, never rise, and add up to the rows")
    return sizes


def _define(name: str, cell: Cell) -> None:
    def padded(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        if input.ndim != 3:
            raise RuntimeError(f"{name}: expected an input of 3 dimensions, got {input.ndim}")
        x = input.transpose(0, 1) if batch_first else input
        steps, batch, _ = x.shape
        options = has_biases, num_layers, dropout, train, bidirectional
        data, *last = _layers(cell, x.flatten(0, 1), [batch] * steps, hx, params, *options)
        output = data.view(steps, batch, data.shape[1])
        return output.transpose(0, 1) if batch_first else output, *last

    def packed(data: Tensor, batch_sizes: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return _layers(cell, data, _batch_sizes(batch_sizes, data).tolist(), *args, **kwargs)

    @operator(f"torch.{name}")
    def layers(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        second = args[1] if len(args) > 1 else None
        is_packed = isinstance(second, Tensor) and second._dtype is dtypes.int64
        return (
            packed(*args, **kwargs)
            if is_packed or "batch_sizes" in kwargs
            else padded(*args, **kwargs)
        )

    @operator(f"torch.{name}_cell")
    def step(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        state = _state(cell, hx, 2)
        inputs = _checked_inputs(cell, input, input.size(0), state, (w_ih, w_hh, b_ih, b_hh, None))
        new = cell.step(inputs, linear(state[0], w_hh, b_hh), state)
        return tuple(new) if cell is LSTM else new[0]


for _name, _cell in {"rnn_tanh": TANH, "rnn_relu": RELU, "gru": GRU, "lstm": LSTM}.items():
    _define(_name, _cell)


def _packed(padded: Tensor, is_present: Array) -> Tensor:
    """`is_present` has a flag for each step of each sequence, and may cover fewer of both."""
    steps, batch = is_present.shape
    result = wrap(padded._array[:steps, :batch][is_present])
    saved = is_present, padded._array.shape, 0
    return record(result, "PackPaddedSequence", (padded, _padded, *saved))


def _padded(data: Tensor, is_present: Array, shape: Sequence[int], filler: Any) -> Tensor:
    steps, batch = is_present.shape
    out = np.full(shape, checked_scalar(filler, data._dtype))
    out[:steps, :batch][is_present] = data._array
    return record(wrap(out), "PadPackedSequence", (data, _packed, is_present))


@operator("torch._pack_padded_sequence", structural=True)
def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> Sequence[Tensor]:
    x, counts = input.transpose(0, 1) if batch_first else input, lengths._array
    if lengths._dtype is not dtypes.int64 or counts.ndim != 1:
        raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
    if not input.numel():
        raise RuntimeError("Cannot pack empty tensors.")
    if len(counts) != x.size(1):
        raise RuntimeError(
            f"Expected `len(lengths)` to be equal to batch_size, but got {len(counts)} "
            f"(batch_size={x.size(1)})"
        )
    if counts.min() <= 0:
        raise RuntimeError(
            "Length of all samples has to be greater than 0, but found an element in 'lengths' "
            "that is <= 0"
        )
    if (counts[1:] > counts[:-1]).any():
        raise RuntimeError(
            "`lengths` array must be sorted in decreasing order when `enforce_sorted` is True. "
            "You can pass `enforce_sorted=False` to pack_padded_sequence and/or pack_sequence."
        )
    if counts[0] > len(x):
        raise RuntimeError(f"A length is {counts[0]}, but the input has only {len(x)} steps")
    is_present = np.arange(counts[0])[:, None] < counts
    return _packed(x, is_present), wrap(is_present.sum(1, dtype=np.int64))


@operator("torch._pad_packed_sequence", structural=True)
def pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: Any, total_length: int
) -> Sequence[Tensor]:
    sizes = _batch_sizes(batch_sizes, data)
    if 0 < total_length < len(sizes):
        raise RuntimeError(
            "Expected total_length to be at least the length of the longest sequence in input, "
            f"but got total_length={total_length} and max sequence length being {len(sizes)}"
        )
    is_present = np.arange(sizes[0]) < sizes[:, None]
    shape = max(total_length, len(sizes)), sizes[0], *data.shape[1:]
    out = _padded(data, is_present, shape, padding_value)
    return out.transpose(0, 1) if batch_first else out, wrap(is_present.sum(0, dtype=np.int64))


@operator("nn.pad_sequence", structural=True)
def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    if not sequences:
        raise RuntimeError("received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"Expected padding_side to be one of left or right, but got {padding_side}."
        )
    first, lengths = sequences[0], np.array([each.size(0) for each in sequences])
    steps, rest = np.arange(lengths.max()), first.shape[1:]
    is_present = (steps if padding_side == "right" else steps[::-1]) < lengths[:, None]
    data = _TORCH["cat"]([each.to(first._dtype).expand(len(each), *rest) for each in sequences])
    out = _padded(data, is_present, (*is_present.shape, *rest), padding_value)
    return out if batch_first else out.transpose(0, 1).contiguous()
