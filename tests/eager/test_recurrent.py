"""Recurrent layers and packed sequences, which op_db lacks."""

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, raised_on_ours, seeded

KINDS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"nonlinearity": "relu"}),
    "gru": ("GRU", {}),
    "lstm": ("LSTM", {}),
}


def _module(name, dtype, *sizes, **options):
    module = getattr(torch.nn, name)(*sizes, **options, dtype=getattr(torch, dtype))
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(seeded(*parameter.shape, seed=seed) / 5)
    return module


def _leaves(value):
    return [value] if isinstance(value, torch.Tensor) else [x for v in value for x in _leaves(v)]


def _with_gradients(outputs, inputs, orders=1):
    found = [_leaves(outputs)]
    for order in range(orders):
        loss = sum((each * seeded(*each.shape)).sin().mean() for each in found[-1])
        found.append(torch.autograd.grad(loss, inputs, create_graph=order + 1 < orders))
    return [[each.detach().contiguous() for each in group] for group in found]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{"bias": False}, {"bidirectional": True, "num_layers": 2}])
def test_padded_batches(kind, dtype, options):
    name, own = KINDS[kind]

    def run():
        layer = _module(name, dtype, 5, 19, batch_first=True, **own, **options)
        x = seeded(27, 4, 5, dtype=dtype, requires_grad=True)
        with torch.no_grad():
            inferred = layer(x)[0].contiguous()
        return inferred, _with_gradients(layer(x), [x, *layer.parameters()])

    assert_same(run)


@pytest.mark.parametrize("kind", [*KINDS, "projected"])
@pytest.mark.parametrize("orders", [1, 2])
def test_packed_sequences_from_a_state(kind, orders):
    name, own = KINDS.get(kind, ("LSTM", {"proj_size": 2}))

    def run():
        rnn, layer = torch.nn.utils.rnn, _module(name, "float64", 3, 4, bidirectional=True, **own)
        x = seeded(5, 4, 3, dtype="float64", requires_grad=True)
        packed = rnn.pack_padded_sequence(x, [2, 5, 1, 2], enforce_sorted=False)
        _, state = layer(packed)  # so that the state depends on the weights
        output, state = layer(packed, state)
        padded, lengths = rnn.pad_packed_sequence(output, True, -1.0, total_length=6)
        return lengths, _with_gradients((padded, state), [x, *layer.parameters()], orders)

    assert_same(run)


@pytest.mark.parametrize("kind", KINDS)
def test_cells(kind):
    name, own = KINDS[kind]

    def run():
        cell, x = _module(f"{name}Cell", "float32", 3, 4, **own), seeded(2, 3, requires_grad=True)
        return _with_gradients(cell(x, cell(x)), [x, *cell.parameters()])

    assert_same(run)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pad_sequence(batch_first, side):
    def run():
        sequences = [seeded(length, 2, requires_grad=True) for length in (2, 4, 1)]
        padded = torch.nn.utils.rnn.pad_sequence(sequences, batch_first, 7.0, side)
        return padded, _with_gradients(padded, sequences)

    assert_same(run)


@pytest.mark.parametrize("lengths", [[1, 2], [2, 0], [2]])
def test_bad_lengths(lengths):
    assert_same_error(lambda: torch.nn.utils.rnn.pack_padded_sequence(seeded(3, 2, 1), lengths))


@pytest.mark.parametrize("sizes", [[1, 2], [2, 2], [4, -1]])
def test_bad_batch_sizes_never_reach_the_kernel(sizes):
    def run():
        weights = list(torch.nn.GRU(1, 2).parameters())
        state = torch.zeros(1, sizes[0], 2)
        return torch.gru(
            seeded(3, 1), torch.tensor(sizes), state, weights, True, 1, 0, False, False
        )

    assert "batch_sizes must be" in raised_on_ours(run).trace
