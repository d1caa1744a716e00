import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.ir import compiled_graphs, nodes_of
from tests.support.oracle import assert_runs_like, compile_and_compare
from torchferry.ir.control import While, all_nodes


class Layers(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.layers]


def test_a_bidirectional_lstm_traced_at_16_steps_runs_at_any_length():
    model = nn.LSTM(8, 8, bidirectional=True).eval()
    steps = Dim("steps", min=1, max=64)
    with compiled_graphs() as graphs:
        lib = torchferry.compile(model, (torch.randn(16, 2, 8),), dynamic_shapes=({0: steps},))
    for length in (1, 5, 40):
        assert_runs_like(lib, model, torch.randn(length, 2, 8))
    assert len(nodes_of(*graphs, While)) == 2, "the steps are a loop"


def test_every_cell_and_option_at_dynamic_length_and_batch():
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.5}
    model = Layers(
        nn.LSTM(5, 19, proj_size=7, **options),
        nn.LSTM(5, 6, proj_size=3, bias=False, batch_first=True),
        nn.GRU(5, 19, **options),
        nn.GRU(5, 4, bias=False, batch_first=True),
        nn.RNN(5, 19, **options),
        nn.RNN(5, 3, nonlinearity="relu", batch_first=True),
    ).eval()
    shapes = ({0: Dim("batch", min=1, max=9), 1: Dim("steps", min=1, max=30)},)
    lib = torchferry.compile(model, (torch.randn(3, 4, 5),), dynamic_shapes=shapes)
    for batch, length in ((1, 1), (9, 30), (2, 7)):
        assert_runs_like(lib, model, torch.randn(batch, length, 5) * 3)


def test_initial_states_unbatched_input_cells_and_float64():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(4, 6, 2), nn.GRU(4, 6, 2)
            self.cells = nn.ModuleList([nn.LSTMCell(4, 6), nn.GRUCell(4, 6), nn.RNNCell(4, 6)])

        def forward(self, x, hidden, memory):
            return self.lstm(x, (hidden, memory)), self.gru(x, hidden), [c(x) for c in self.cells]

    def make_args():
        return tuple(torch.randn(shape).double() for shape in ((7, 4), (2, 6), (2, 6)))

    compile_and_compare(Model().double().eval(), make_args)


def test_a_stream_keeps_its_state_in_a_buffer():
    class Stream(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(3, 5)
            self.register_buffer("hidden", torch.ones(1, 1, 5))

        def forward(self, x):
            sequence, self.hidden = self.gru(x, self.hidden)
            return sequence

    model, x = Stream().eval(), torch.randn(12, 1, 3)
    steps = Dim("steps", min=1, max=12)
    lib = torchferry.compile(model, (torch.randn(4, 1, 3),), dynamic_shapes=({0: steps},))
    pieces = [lib(piece) for piece in x.split([5, 1, 6])]
    torch.testing.assert_close(torch.cat(pieces), model(x))


def test_an_exported_program_is_not_unrolled():
    model = nn.GRU(4, 6).eval()
    with compiled_graphs() as graphs:
        lib = torchferry.compile(torch.export.export(model, (torch.randn(50, 2, 4),)))
    assert_runs_like(lib, model, torch.randn(50, 2, 4))
    assert len(nodes_of(*graphs, While)) == 1
    assert len(list(all_nodes(*graphs))) < 30


def test_dropout_between_layers_in_training_is_refused():
    with pytest.raises(torchferry.UnsupportedError, match=r"model\.eval\(\)"):
        torchferry.compile(nn.LSTM(4, 4, 2, dropout=0.5), (torch.randn(3, 1, 4),))


def test_packed_sequences_are_refused_by_name():
    class Packing(Layers):
        def forward(self, x, lengths):
            return super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths))[0][1]

    with pytest.raises(torchferry.UnsupportedError, match=r"packed sequences .* dynamic size"):
        torchferry.compile(Packing(nn.GRU(4, 4)), (torch.randn(3, 2, 4), torch.tensor([3, 1])))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.newest_torch
def test_any_length_inside_a_branch_and_a_loop():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(4, 2, bidirectional=True), nn.GRU(4, 4)

        def forward(self, x, rounds):
            if x.sum() > 0:
                x = self.lstm(x)[0]
            for _ in range(int(rounds)):
                x = self.gru(x)[0]
            return x

    script = torch.jit.script(Model().eval())  # torch.cond itself takes no recurrent layer
    shapes = ({0: Dim("steps", min=1, max=9)}, None)
    lib = torchferry.compile(script, (torch.rand(5, 2, 4), torch.tensor(1)), dynamic_shapes=shapes)
    for length, sign, rounds in ((1, 1, 2), (9, -1, 3), (7, 1, 0)):
        assert_runs_like(lib, script, torch.rand(length, 2, 4) * sign, torch.tensor(rounds))
