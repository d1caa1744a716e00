import pytest
import torch
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like
from torchferry.artifact.session import Session


def test_a_library_that_is_right_only_in_unused_memory_is_refused(monkeypatch):
    """As one would be whose kernel reads the arena before it writes there."""
    run_flat = Session.run_flat

    def right_at_first(session, method, inputs):
        is_used, session.is_used = "is_used" in vars(session), True
        return [output + is_used for output in run_flat(session, method, inputs)]

    monkeypatch.setattr(Session, "run_flat", right_at_first)
    with pytest.raises(torchferry.MismatchError, match="on a second call"):
        torchferry.compile(torch.nn.ReLU(), (torch.randn(2),))


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_made_up_offsets_do_not_crash_eager(mode):
    """Shuffled, cut short or absent, they would make PyTorch's kernel read out of bounds."""

    class Bags(torch.nn.EmbeddingBag):
        def forward(self, ids, offsets):
            bags = super().forward(ids, offsets)
            assert ids.shape[0] != 1
            return bags

    model = Bags(50, 8, mode=mode).eval()
    sizes = {0: Dim("ids", max=9000)}, {0: Dim("bags", max=90)}
    example = torch.randint(50, (4000,)), torch.tensor([0, 1000, 3000])
    lib = torchferry.compile(model, example, dynamic_shapes=sizes)
    assert_runs_like(lib, model, torch.randint(50, (9,)), torch.tensor([0, 2, 2, 7]))
    with pytest.raises(torchferry.InputError):
        lib(torch.tensor([3]), torch.tensor([0]))


def test_made_up_segment_lengths_do_not_crash_eager():
    def totals(x, lengths):
        return torch.segment_reduce(x, "sum", lengths=lengths, unsafe=True)

    sizes = {0: Dim("rows", max=900_000)}, {0: Dim("segments", max=90)}
    example = torch.ones(400_000, 8), torch.tensor([100_000, 300_000])
    lib = torchferry.compile(totals, example, dynamic_shapes=sizes)
    assert_runs_like(lib, totals, torch.randn(6, 8), torch.tensor([1, 2, 3]))


def test_a_loop_is_not_given_inputs_that_the_model_rejects(monkeypatch):
    """Repeated to a larger size, the example no longer rises, and the loop would never end."""

    def climb(x):
        if not torch.compiler.is_compiling() and not (x.diff() > 0).all():
            raise ValueError("x must rise")
        step = x.diff().min()
        return torch.while_loop(lambda t: t < 10, lambda t: (t + step,), (torch.zeros(()),))[0]

    run_flat = Session.run_flat

    def only_if_rising(session, method, inputs):
        assert (inputs[0][1:] > inputs[0][:-1]).all()
        return run_flat(session, method, inputs)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "run_flat", only_if_rising)
        sizes = ({0: Dim("n", min=3, max=9)},)
        lib = torchferry.compile(climb, (torch.tensor([0.5, 1.5, 2.7]),), dynamic_shapes=sizes)
    assert_runs_like(lib, climb, torch.tensor([1.0, 4.0, 8.0, 12.0]))
