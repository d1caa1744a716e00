import copy

import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches


class Copying(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 3))
        self.register_buffer("whole", torch.zeros(3, dtype=torch.int32))
        self.register_buffer("level", torch.zeros(2, dtype=torch.float64))

    def forward(self, x):
        before = self.rows + self.whole, self.level.clone()
        self.rows.copy_(x)
        self.whole.copy_(x * 10)
        self.level.copy_(x.argmax())
        return before, self.rows.sum(0), self.whole * 0.5


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.newest_torch
def test_a_copy_into_a_buffer_broadcasts_and_converts(is_exported):
    model, args = Copying(), (torch.randn(3),)
    lib = torchferry.compile(torch.export.export(Copying(), args) if is_exported else model, args)
    for x in torch.randn(3, 3):
        assert_matches(lib(x), model(x))


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)
        self.register_buffer("total", torch.ones(64))
        self.register_buffer("previous", torch.zeros(64), persistent=False)
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("cache", torch.zeros(6, 64))

    def forward(self, x):
        self.previous.copy_(self.total)
        self.total.add_(self.linear(x))
        self.calls += 1
        return self.total - self.previous * 0.5, self.calls

    def store(self, rows, places):
        self.calls += 10
        self.cache.index_copy_(0, places, self.linear(rows))

    def read(self):
        return self.cache + self.total


@pytest.fixture(scope="module")
def compiled():
    model = Memory()
    n = Dim("n", min=1, max=6)
    store = torchferry.Method(
        (torch.randn(2, 64), torch.tensor([1, 4])), dynamic_shapes=({0: n}, {0: n})
    )
    methods = {"store": store, "read": ()}
    return model, torchferry.compile(model, (torch.randn(64),), methods=methods)


def test_compiling_leaves_the_model_as_it_was(compiled):
    model, _ = compiled
    assert model.calls == 0
    assert model.total.eq(1).all()
    assert model.cache.eq(0).all()


@torch.no_grad()
def test_methods_share_state_until_a_reset(compiled):
    model, lib = compiled
    session = lib.session()
    for _ in range(2):
        eager = copy.deepcopy(model)
        for length in (1, 3, 6):
            x, rows, places = torch.randn(64), torch.randn(length, 64), torch.randperm(6)[:length]
            assert_matches(session(x), eager(x))
            assert_matches(session.store(rows, places=places), eager.store(rows, places))
            assert_matches(session.run("read"), eager.read())
        session.reset()


def test_sessions_have_their_own_state(compiled):
    _, lib = compiled
    first, second, x = lib.session(), lib.session(), torch.randn(64)
    assert [int(session(x)[1]) for session in (first, first, second, lib, first)] == [1, 2, 1, 1, 3]
    lib.reset()
    assert lib.read().eq(1).all()


def test_a_failed_call_leaves_the_state_alone(compiled):
    session = compiled[1].session()
    with pytest.raises(torchferry.InputError, match="places: expected an index"):
        session.store(torch.randn(2, 64), torch.tensor([0, 6]))
    assert session.read().eq(1).all()
    assert session(torch.randn(64))[1] == 1


def test_methods_share_weights(compiled):
    assert compiled[1].signature["weights"]["bytes"] < 1.5 * 64 * 64 * 4


def test_verify_runs_every_method(compiled):
    assert compiled[1].verify().error < 1e-5


def test_a_buffer_that_is_assigned_to():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("hidden", torch.ones(3))
            self.register_buffer("previous", torch.zeros(3))

        def forward(self, x):
            oldest = self.previous
            self.hidden, self.previous = self.hidden * x, self.hidden
            return oldest

    model = Recurrent()
    lib = torchferry.compile(model, (torch.randn(3),))
    assert [lib(torch.full((3,), 2.0))[0] for _ in range(4)] == [0, 1, 2, 4]
    assert model.hidden.eq(1).all()


def test_a_function_that_calls_a_module_with_state():
    model = Memory()
    lib = torchferry.compile(lambda x: model(x)[1] * 2, (torch.randn(64),))
    assert [lib(torch.randn(64)) for _ in range(3)] == [2, 4, 6]
    assert model.calls == 0


def test_a_branch_on_size_one_that_only_the_state_shows():
    class Decoding(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("first", torch.zeros(3))

        def forward(self, x):
            self.first = self.first + x[0] if x.shape[0] == 1 else x.sum(0)
            return self.first * 1

    dims = ({0: Dim("n", min=1, max=9)},)
    with pytest.raises(torchferry.MismatchError, match="at n = 1"):
        torchferry.compile(Decoding(), (torch.randn(4, 3),), dynamic_shapes=dims)


def test_later_changes_to_the_model_do_not_reach_the_library():
    model, x = nn.Linear(3, 2), torch.randn(3)
    lib, expected = torchferry.compile(model, (x,)), model(x)
    model.weight.data.zero_()
    assert_matches(lib(x), expected)
    assert lib.verify().error < 1e-5


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no method 'absent'"), ("reset", "cannot be called"), ("a b", "identifier")],
)
def test_bad_method_names(name, message):
    with pytest.raises(torchferry.UsageError, match=message):
        torchferry.compile(Memory(), methods={name: ()})
