"""Whatever a call changes becomes state, is shown to be a cache, or is refused by name."""

import copy
import functools
import itertools
import os
import queue
import random
import time
from collections import deque
from types import SimpleNamespace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches
from torchferry.programs.llm.capture.loading import sample_model

CALLS = 0
SEEN = []


class Slotted:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0


class Holder:
    def __init__(self, inner):
        self.inner = inner


class Hiding(nn.Module):
    """`step` is handed the module, to keep things in it."""

    shared = 0

    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.last, self.table = step, 0, None, {}
        self.plain, self.gain = torch.zeros(3), nn.Parameter(torch.ones(3))
        self.past, self.line = torch.zeros(6, 3), [torch.zeros(3)] * 20
        self.recent, self.outer = deque(maxlen=50), Holder(Holder(SimpleNamespace(calls=0)))
        self.slotted, self.array, self.ticks = Slotted(), np.zeros(1), itertools.count()
        self.order = dict.fromkeys("abcdefghijklmnopqrstuvwxyz")
        self.python, self.numpy = random.Random(1), np.random.default_rng(1)
        self.first, self.second = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.zeros(3))

    def forward(self, x):
        return self.step(self, x)

    @functools.cache  # noqa: B019
    def centre(self):
        return self.last + 0


def counting(self, x):
    self.calls += 1
    return x * (2 if self.calls > 999 else 1)


def counting_deep_down(self, x):
    self.outer.inner.inner.calls += 1
    return x * (self.outer.inner.inner.calls < 999)


def counting_in_a_slot(self, x):
    self.slotted.calls += 1
    return x * (self.slotted.calls < 999)


def counting_in_an_array(self, x):
    self.array += 1
    return x * bool(self.array[0] < 999)


def counting_in_the_class(self, x):
    type(self).shared += 1
    return x * (self.shared < 999)


def counting_in_a_global(self, x):
    global CALLS
    CALLS += 1
    return x * (CALLS < 999)


def counting_from_the_second_call(self, x):
    if self.last:
        counting_in_a_global(self, x)
    self.last = True
    return x + 1


def counting_in_a_default(self, x, calls=[]):  # noqa: B006
    calls.append(0)
    return x * (len(calls) < 999)


def counting_in_a_closure():
    calls = 0

    def step(self, x):
        nonlocal calls
        calls += 1
        return x * (calls < 999)

    return step


def iterating(self, x):
    return x * (next(self.ticks) < 999)


def smoothing(self, x):
    self.last = x if self.last is None else 0.5 * (self.last + x)
    return self.last + 0


def initialising(self, x):
    if self.last is None:
        self.first.copy_(x)
        self.last = "done"
    return x - self.first


def remembering(self, x):
    return self.table.setdefault("first", x + 1) + x


def remembering_a_number(self, x):
    if self.last is None:
        self.last = x.max().item()
    return x.clamp(max=self.last + 1e6)


def remembering_in_a_function(self, x):
    self.last = x
    return x - self.centre()


def clamping_later(self, x):
    y = x.clamp(max=1e9) if self.last else x + 0
    self.last = True
    return y


def queueing(self, x):
    self.recent.append(x)
    return torch.stack(list(self.recent)).mean(0) if len(self.recent) == 50 else x * 1


def queueing_in_a_global(self, x):
    SEEN.append(x)
    return x + SEEN[-99] if len(SEEN) > 99 else x * 1


def delaying(self, x):
    self.line = [*self.line[1:], x]
    return x + self.line[0]


def rotating(self, x):
    key = next(iter(self.order))
    self.order[key] = self.order.pop(key)
    return x * (key != "z")


def counting_on_a_tensor(self, x):
    self.first.calls = getattr(self.first, "calls", 0) + 1
    return x * (self.first.calls < 999)


def reacting_to_the_last_peak(self, x):
    was_loud, self.last = self.last is not None and self.last > 1e9, x.max().item()
    return x * (not was_loud)


def growing(self, x):
    self.past = torch.cat([self.past, x[None]])
    return x + self.past[0]


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (counting, "calls"),
        (counting_deep_down, "outer.inner.inner.calls"),
        (counting_in_a_slot, "slotted.calls"),
        (counting_in_an_array, "array"),
        (counting_in_the_class, "Hiding.shared"),
        (counting_in_a_global, "CALLS"),
        (counting_from_the_second_call, "CALLS"),
        (counting_in_a_default, "a default argument of counting_in_a_default"),
        (counting_in_a_closure(), "calls"),
        (iterating, "ticks"),
        (smoothing, "last"),
        (initialising, "last"),
        (remembering, "table.first"),
        (remembering_a_number, "last"),
        (remembering_in_a_function, "the cache of centre"),
        (clamping_later, "last"),
        (queueing, "recent"),
        (queueing_in_a_global, "SEEN"),
        (delaying, "line"),
        (growing, "past"),
        (rotating, "order"),
        (counting_on_a_tensor, "first.calls"),
        (reacting_to_the_last_peak, "last"),
    ],
)
def test_what_cannot_be_state_is_refused_by_name_and_put_back(step, name):
    model = Hiding(step)
    with pytest.raises(torchferry.UnsupportedError, match="register_buffer") as refusal:
        torchferry.compile(model, (torch.zeros(3),))
    assert f" {name}" in str(refusal.value).partition(", which")[0].partition(", and a")[0]
    assert (model.calls, model.last, model.table, len(model.recent)) == (0, None, {}, 0)
    assert (model.outer.inner.inner.calls, model.slotted.calls, model.array[0]) == (0, 0, 0)
    assert (Hiding.shared, CALLS, SEEN, len(model.past)) == (0, 0, [], 6)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda self: self.python.random(), "python"),
        (lambda self: self.numpy.random(), "numpy"),
        (lambda self: random.random(), "Python's global generator"),
        (lambda self: np.random.rand(), "NumPy's global generator"),
        (lambda self: np.random.default_rng().random(), "a generator with no seed"),
        (lambda self: os.urandom(1)[0], "a generator with no seed"),
        (lambda self: random.SystemRandom().random(), "a generator with no seed"),
    ],
)
def test_a_rare_choice_by_another_generator_is_refused(draw, name):
    model, before = Hiding(lambda self, x: x * (draw(self) > 1e-9)), random.getstate()
    with pytest.raises(torchferry.UnsupportedError, match=f"each call draws from {name}"):
        torchferry.compile(model, (torch.ones(3),))
    assert (model.python.random(), random.getstate()) == (random.Random(1).random(), before)


def test_the_clock_is_refused():
    with pytest.raises(torchferry.UnsupportedError, match="computes with the clock"):
        torchferry.compile(lambda x: x + time.perf_counter() / 1e12, (torch.ones(3),))


def test_a_queue_is_seen_into():
    waiting = queue.Queue()

    def model(x):
        waiting.put(x)
        return x * (waiting.qsize() < 999)

    with pytest.raises(torchferry.UnsupportedError, match=r"waiting\.queue"):
        torchferry.compile(model, (torch.ones(3),))
    assert waiting.empty()


def echoing(self, x):
    y = x + 0.5 * self.past[0]
    self.past = torch.cat([self.past[1:], x[None]])
    self.plain += x
    return y + self.plain


def writing_through_data(self, x):
    held, old = self.first, self.first[:2]
    self.first.data = 0.9 * self.first + x
    self.second.data.add_(x)
    self.gain.data *= 0.9
    return held + self.second * self.gain, old


def using_scratch(self, x):
    return self.plain.copy_(x).exp()


@pytest.mark.parametrize("step", [echoing, writing_through_data, using_scratch])
@torch.no_grad()
def test_tensors_that_keep_their_shape_become_state(step):
    model = Hiding(step)
    lib = torchferry.compile(model, (torch.zeros(3),))
    assert not model.past.any() and not model.first.any() and model.gain.eq(1).all()
    assert list(model.state_dict()) == ["gain", "first", "second"]
    for _ in range(12):
        x = torch.randn(3)
        assert_matches(lib(x), model(x))


@pytest.mark.newest_torch
def test_a_setter_reaches_the_other_methods():
    class Settable(Hiding):
        def set_gain(self, gain):
            self.plain = gain

        def switch(self):
            self.last = "on"

    model = Settable(lambda self, x: (x + self.plain).clamp(max=1e9 if self.last else 1e10))
    lib = torchferry.compile(model, (torch.ones(3),), methods={"set_gain": (torch.zeros(3),)})
    lib.set_gain(torch.arange(3.0))
    assert lib(torch.ones(3)).tolist() == [1, 2, 3]
    with pytest.raises(torchferry.UnsupportedError, match="a call changes last"):
        torchferry.compile(model, (torch.ones(3),), methods={"switch": ()})


def test_state_that_has_two_names_is_refused():
    def aliasing(self, x):
        self.second = self.first
        return x + self.second

    model = Hiding(aliasing)
    with pytest.raises(torchferry.UnsupportedError, match="assign a clone"):
        torchferry.compile(model, (torch.zeros(3),))
    assert model.second is not model.first
    model = Hiding(lambda self, x: self.first.add_(x) * 1)
    model.last, model.read = model.first[1:], lambda: model.last * 1
    with pytest.raises(torchferry.UnsupportedError, match="last shares memory with first"):
        torchferry.compile(model, (torch.zeros(3),), methods={"read": ()})


class Caching(nn.Module):
    """All of this is ordinary, and none of it is state."""

    def __init__(self):
        super().__init__()
        with pytest.warns(FutureWarning):
            self.linear = nn.utils.weight_norm(nn.Linear(3, 3))
        self.features, self.has_run = {}, False
        self.register_buffer("table", None)
        self.linear.register_forward_hook(lambda _, __, y: self.features.update(linear=y))

    def forward(self, x):
        self.attention, self.has_run = self.linear(x).softmax(-1), True
        self.peak, _started = x.sum().item(), time.time()
        if self.table is None:
            self.table = torch.arange(3.0).cos()
            self.register_forward_hook(lambda *_: None)
        fixed = torch.from_numpy(np.random.default_rng(0).random(3, np.float32))
        return self.attention * self.table + self.features["linear"] + fixed


@torch.no_grad()
def test_caches_and_attributes_that_are_only_written_compile():
    model, x = Caching(), torch.randn(7, 3)
    lib = torchferry.compile(model, (x[:2],), dynamic_shapes=({0: Dim("n", min=1, max=9)},))
    assert (model.table, model.features, model.has_run) == (None, {}, False)
    assert_matches(lib(x), model(x))


def test_a_size_cached_from_the_example_is_refused():
    def averaging(self, x):
        self.last = self.last or x.shape[0]
        return x.sum() / self.last

    with pytest.raises(torchferry.MismatchError, match="A call changes last"):
        dims = ({0: Dim("n", min=2, max=9)},)
        torchferry.compile(Hiding(averaging), (torch.ones(3),), dynamic_shapes=dims)


@pytest.mark.parametrize("centre", [torch.mean, lambda y: float(y.mean())])
def test_a_pyro_model_may_not_cache_its_data(centre):
    class Model:
        centre = None

        def __call__(self, y):
            if self.centre is None:
                self.centre = centre(y)
            mu = pyro.sample("mu", dist.Normal(self.centre, 1.0))
            pyro.sample("y", dist.Normal(mu, 5.0).expand([4]).to_event(1), obs=y)

    model = Model()
    with pytest.raises(torchferry.UnsupportedError, match="a call changes centre"):
        torchferry.compile_pyro(model, (torch.randn(4),))
    assert model.centre is None


def test_a_language_model_may_not_count_its_calls():
    model, steps = sample_model(), []

    def steer(_module, _inputs, hidden):
        steps.append(0)
        return hidden * (len(steps) < 999)

    model.get_input_embeddings().register_forward_hook(steer)
    with pytest.raises(torchferry.UnsupportedError, match="a call changes steps"):
        torchferry.compile_llm(model, 16)


def test_a_lazy_layer_is_left_as_it_was():
    model = nn.LazyLinear(2)
    with pytest.raises(torchferry.UsageError, match="call the model once"):
        torchferry.compile(model, (torch.ones(3),))
    assert model(torch.ones(3)).shape == (2,)


def test_a_loss_may_not_count_its_calls():
    model, losses = nn.Linear(3, 1), deque(maxlen=100)

    def loss(outputs, targets):
        losses.append(0)
        return (outputs - targets).square().mean() * (1 if len(losses) < 100 else 0.1)

    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), copy.deepcopy(model)
    with pytest.raises(torchferry.UnsupportedError, match="a call changes losses"):
        torchferry.compile_training(model, loss, optimizer, (torch.randn(4, 3), torch.randn(4, 1)))
    assert not losses and torch.equal(model.weight, before.weight)
