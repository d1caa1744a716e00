"""RNN, GRU and LSTM. All inputs go through one product; only the recurrence is a loop."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torchferry.ir.dtype import DType
from torchferry.ir.index import Shape, axes_of
from torchferry.ir.nodes import Assemble, Piece
from torchferry.ir.scalar import Expr, apply, load, lookup, position
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.operators.control import loop
from torchferry.lower.operators.elementwise import sigmoid
from torchferry.lower.operators.matmul import matmul
from torchferry.lower.operators.views import permute
from torchferry.lower.table import Refusal, decomposes, lowers

Gate = Callable[[int, Shape], Expr]

# One direction of one layer. It returns the hidden state at every step, then the last states.
torch.library.define(
    "torchferry::recur",
    "(Tensor from_input, Tensor[] states, Tensor weight, Tensor? bias, Tensor? projection, "
    "str cell, bool is_reversed) -> Tensor[]",
)


@torch.library.register_fake("torchferry::recur")  # type: ignore[untyped-decorator]
def _shapes(from_input: Tensor, states: Sequence[Tensor], *_: object) -> list[Tensor]:
    shapes = [(from_input.shape[0], *states[0].shape), *(state.shape for state in states)]
    return [from_input.new_empty(shape) for shape in shapes]


@torch.library.impl("torchferry::recur", "cpu")
def _in_pytorch(
    from_input: Tensor,
    states: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    cell: str,
    is_reversed: bool,
) -> list[Tensor]:
    """PyTorch's own layer, with the identity for input weights."""
    identity = torch.eye(len(weight), dtype=from_input.dtype)
    biases = [] if bias is None else [torch.zeros_like(bias), bias]
    parameters = [identity, weight, *biases, *([] if projection is None else [projection])]
    initial = [state[None] for state in states] if cell == "lstm" else states[0][None]
    x = from_input.flip(0) if is_reversed else from_input
    layer = getattr(torch, cell)
    sequence, *ends = layer(x, initial, parameters, bool(biases), 1, 0.0, False, False, False)
    return [sequence.flip(0) if is_reversed else sequence, *(end[0] for end in ends)]


def _layers(
    cell: str,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    starts = [initial] if isinstance(initial, Tensor) else initial
    directions = 1 + is_bidirectional
    count = len(parameters) // (layers * directions)
    x, ends = x.transpose(0, 1) if is_batch_first else x, []
    for layer in range(layers):
        if layer and dropout and is_training:
            x = torch.dropout(x, dropout, True)
        sequences = []
        for slot in range(layer * directions, (layer + 1) * directions):
            input_weight, weight, *rest = parameters[slot * count : (slot + 1) * count]
            biases = rest[:2] if has_biases else (None, None)
            sequence, *states = torch.ops.torchferry.recur(
                torch.nn.functional.linear(x, input_weight, biases[0]),
                [start[slot] for start in starts],
                weight,
                biases[1],
                rest[-1] if len(rest) % 2 else None,
                cell,
                bool(slot % directions),
            )
            sequences.append(sequence)
            ends.append(states)
        x = torch.cat(sequences, 2) if is_bidirectional else sequences[0]
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*ends, strict=True))


for _cell in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    decomposes(f"{_cell}.input")(partial(_layers, _cell))


def _next_states(
    b: Builder, cell: str, from_input: Gate, from_hidden: Gate, states: Sequence[Value]
) -> list[Value]:
    """The gates are numbered as PyTorch stacks their weights."""

    def gate(number: int, at: Shape) -> Expr:
        return from_input(number, at) + from_hidden(number, at)

    def lstm_cell_state(at: Shape) -> Expr:
        kept = sigmoid(gate(1, at)) * load(states[1], at)
        return kept + sigmoid(gate(0, at)) * apply("tanh", gate(2, at))

    def gru_hidden(at: Shape) -> Expr:
        new = apply("tanh", from_input(2, at) + sigmoid(gate(0, at)) * from_hidden(2, at))
        return (load(states[0], at) - new) * sigmoid(gate(1, at)) + new

    shape = states[-1].shape
    if cell == "lstm":
        cell_state = b.map(shape, lstm_cell_state)
        hidden = b.map(shape, lambda at: sigmoid(gate(3, at)) * apply("tanh", load(cell_state, at)))
        return [hidden, cell_state]
    formulas: dict[str, Callable[[Shape], Expr]] = {
        "gru": gru_hidden,
        "rnn_tanh": lambda at: apply("tanh", gate(0, at)),
        "rnn_relu": lambda at: apply("max", gate(0, at), 0),
    }
    return [b.map(shape, formulas[cell])]


@lowers("torchferry::recur")
def recur(
    b: Builder,
    from_input: Value,
    initial: Sequence[Value],
    weight: Value,
    bias: Value | None,
    projection: Value | None,
    cell: str,
    is_reversed: bool,
) -> list[Value]:
    sequence, *states = b.results
    (length, batch, gates), width = from_input.shape, initial[-1].shape[1]
    if weight.shape != (gates, initial[0].shape[1]):
        raise Refusal("the initial state does not fit the layer")
    b.require_positive(length)
    for state in initial:
        b.require_equal(state.shape[0], batch)
    weight, projection = permute(b, weight, (1, 0)), projection and permute(b, projection, (1, 0))
    counter = b.value(DType.int64, ())
    done = load(counter, ())
    step = lookup(position(length - 1) - done if is_reversed else done, length)

    def body() -> list[Value]:
        from_hidden = matmul(b, states[0], weight, bias)
        hidden, *others = _next_states(
            b,
            cell,
            lambda gate, at: load(from_input, (step, at[0], at[1] + width * gate)),
            lambda gate, at: load(from_hidden, (at[0], at[1] + width * gate)),
            states,
        )
        hidden = matmul(b, hidden, projection) if projection else hidden
        at = axes_of(hidden.shape)
        row = Piece(hidden.shape, (step, *at), load(hidden, at))
        b.add(Assemble(output=sequence, pieces=(row,)))
        return [b.map((), lambda _: done + 1), hidden, *others]

    loop(
        b,
        [counter, *states],
        [b.full((), 0, DType.int64), *initial],
        lambda: b.map((), lambda _: done < position(length)),
        body,
        filled=[sequence],
    )
    return [sequence, *states]
