"""What TorchScript can say, compiled from modules in memory and compared with them."""

from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like, randomise_norms

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(4, 5), nn.LayerNorm(5))

    def forward(self, pixels):
        x = self.body(pixels.to(torch.float32) / 255.0)
        n, c, h, w = x.shape
        x = functional.interpolate(x, scale_factor=2.0).view(n, c, 4 * h * w)
        halves = x.reshape(n * 2, c // 2, -1).amax(-1) * c**-0.5
        return {"scores": self.head(x.mean(-1)).softmax(1), "halves": halves}


def pixels(n, width):
    return torch.randint(256, (n, 3, 6, width), dtype=torch.uint8)


@pytest.mark.parametrize("how", ["traced", "scripted", "frozen"])
def test_a_network_runs_at_other_sizes(how):
    model = randomise_norms(Vision())
    script = (
        torch.jit.trace(model, pixels(2, 8), strict=False)
        if how == "traced"
        else torch.jit.script(model)
    )
    script = torch.jit.freeze(script) if how == "frozen" else script
    sizes = {0: Dim("n", min=1, max=5), 3: 2 * Dim("half", min=2, max=9)}
    lib = torchferry.compile(script, (pixels(2, 8),), dynamic_shapes={"pixels": sizes})
    for n, width in ((1, 4), (5, 14)):
        assert_runs_like(lib, script, pixels(n, width))


def test_a_traced_module_brings_the_inputs_of_each_method():
    class Two(nn.Linear):
        def twice(self, x):
            return 2 * self.forward(x)

    inputs = {"forward": torch.randn(2, 3), "twice": torch.randn(5, 3)}
    script = torch.jit.trace_module(Two(3, 4).eval(), inputs)
    lib = torchferry.compile(script)
    assert_runs_like(lib, script, torch.randn(2, 3))
    assert_matches(lib.twice(-inputs["twice"]), script.twice(-inputs["twice"]))


class Pair(NamedTuple):
    first: Tensor
    rest: tuple[Tensor, int]


class Scale:
    def __init__(self, by: Tensor):
        self.by = by

    def of(self, x: Tensor):
        return x * self.by


class Language(nn.Module):
    names: list[str]

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.names, self.offsets = ["a", "b"], {"a": 1.5, "b": -2.0}
        self.scale = torch.jit.script(Scale)(torch.randn(4))

    def forward(self, x, extra: list[Tensor], mask: Tensor | None = None, power: int = 2):
        assert x.dim() == 2, f"a matrix, not {x.shape}"
        parts = [layer(x) for layer in self.layers]
        for index, name in enumerate(self.names):
            parts[index] = parts[index] + self.offsets[name]
        for step in range(5, 0, -2):
            if step == 3:
                continue
            parts.append(x + extra[0] * step + (-7) // step + (-7) % step)
        if mask is not None:
            parts.append(mask)
        with torch.no_grad():
            future = torch.jit.fork(torch.tanh, x)
        sizes = torch.tensor([x.size(0), max(x.size(0), 3)])
        ramp = torch.arange(x.size(0), device=x.device, dtype=x.dtype)[:, None]
        first = Scale(ramp).of(self.scale.of(torch.stack(parts[::-1][1:]) ** power))
        return Pair(first + torch.jit.wait(future), (sizes, len(parts)))


def test_lists_objects_loops_and_defaults():
    script = torch.jit.script(Language().eval())
    sizes = ({0: Dim("n", min=1, max=9)}, [None])
    lib = torchferry.compile(
        script, (torch.randn(4, 4), [torch.randn(4, 4)[:1]]), dynamic_shapes=sizes
    )
    for n in (2, 7):
        args = torch.randn(n, 4), [torch.randn(1, 4)]
        got, expected = lib(*args), script(*args)
        assert_matches((got.first, got.rest), tuple(expected))


class Deciding(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        if bool(x.abs().max() > 100):
            raise ValueError("too large")
        if x.sum() > 0 and float(x[0, 0]) < 0.5:
            y, gain = self.left(x).view(x.size(0), 3), 2
        else:
            y, gain = self.right(x), 3
        count = 0
        while y.abs().sum() < 50:
            y = y * gain
            count += 1
        state = torch.zeros(3)
        for row in range(x.size(0)):
            state = torch.tanh(self.left(state) + x[row])
        return y + count / 4, state


def test_branches_and_loops_on_data_and_on_sizes():
    script = torch.jit.script(Deciding().eval())
    sizes = ({0: Dim("n", min=1, max=9)},)
    lib = torchferry.compile(script, (torch.randn(4, 3),), dynamic_shapes=sizes)
    for x in (torch.rand(2, 3) / 2, torch.rand(9, 3) + 1, -torch.rand(1, 3), torch.rand(3, 3) * 99):
        assert_runs_like(lib, script, x)
    with pytest.raises(torchferry.Error):
        lib(torch.full((2, 3), 101.0))


def writing(x):
    y = x * 2
    if x.sum() > 0:
        y += 1
    y *= 3
    history, total = torch.zeros_like(x), torch.zeros(3)
    for step in range(x.size(0)):
        total += x[step]
        history[step] = total
    total -= 1
    return y, history, total


def test_branches_and_loops_write_in_place():
    script, sizes = torch.jit.script(writing), ({0: Dim("n", min=1, max=9)},)
    lib = torchferry.compile(script, (torch.rand(4, 3),), dynamic_shapes=sizes)
    for x in (torch.rand(2, 3), -torch.rand(9, 3)):
        assert_runs_like(lib, script, x)


def writing_to_a_result(x):
    y = x * 2
    z = x * 3 if x.sum() > 0 else y
    z += 1
    return y, z


def writing_to_an_original(x):
    y = x * 2
    z = x * 3 if x.sum() > 0 else y[:]
    y += 1
    return z


def writing_beside_a_view(x):
    y = x * 2
    z = view = y[:]
    if x.sum() < 0:
        y += 1
        z = view * 2
    return z


def writing_to_a_start(x):
    start = total = x.abs() + 1
    while total.sum() < 3:
        total += 1
        total = total * 2
    return start, total


@pytest.mark.parametrize(
    "function",
    [writing_to_a_result, writing_to_an_original, writing_beside_a_view, writing_to_a_start],
)
def test_a_write_that_another_name_might_see_is_refused(function):
    with pytest.raises(torchferry.UnsupportedError, match="may have a second name"):
        torchferry.compile(torch.jit.script(function), (torch.rand(3),))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.last = torch.zeros(3)

    def forward(self, x):
        before = self.last
        self.last = x * 2
        self.total.add_(x)
        return self.total + before


def test_state_carries_over_and_the_module_is_left_alone():
    script = torch.jit.script(Remembering().eval())
    lib = torchferry.compile(script, (torch.randn(3),))
    assert script.total.tolist() == [1, 1, 1]
    for x in torch.randn(3, 3):
        assert_matches(lib(x), script(x))


def test_attention_layers_take_their_ordinary_path():
    script = torch.jit.script(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval())
    lib = torchferry.compile(script, (torch.randn(2, 5, 8),))
    assert_runs_like(lib, script, torch.randn(2, 5, 8))


def test_a_traced_function_computes_with_sizes():
    def function(x):
        n = x.size(0)
        n += 1
        return x.new_ones(n * 2 - 1).cumsum(0) / n, x.new_ones(x.size(0) // 2).sum() * x

    script = torch.jit.trace(function, torch.randn(6, 2))
    sizes = ({0: Dim("n", min=4, max=20)},)
    lib = torchferry.compile(script, (torch.randn(6, 2),), dynamic_shapes=sizes)
    assert_runs_like(lib, script, torch.randn(11, 2))


def test_a_scripted_function_branches_on_a_size_from_data():
    def function(boxes, scores):
        kept = boxes[scores > 0.3]
        if kept.size(0) == 0:
            return -boxes.sum(0)
        return kept.sum(0) / boxes.size(0) ** 0.5 + boxes.new_ones(int(boxes.size(0) / 2)).sum()

    script, n = torch.jit.script(function), Dim("n", min=4, max=9)
    lib = torchferry.compile(
        script, (torch.randn(6, 4), torch.rand(6)), dynamic_shapes=[{0: n}] * 2
    )
    for scores in (torch.zeros(5), torch.rand(9)):
        assert_runs_like(lib, script, torch.randn(len(scores), 4), scores)


@pytest.mark.newest_torch
def test_a_script_module_can_be_part_of_a_model():
    script = torch.jit.script(nn.Linear(3, 3).eval())
    model = nn.Sequential(script, nn.Sequential(nn.Tanh(), script)).eval()
    assert_runs_like(torchferry.compile(model, (torch.randn(3),)), model, torch.randn(3))
    assert model[0] is model[1][1] is script
    with pytest.raises(torchferry.UsageError, match="the model or a submodule"):
        torchferry.compile(lambda x: script(x), (torch.randn(3),))


def test_recurrent_layers_take_any_length():
    script = torch.jit.script(Recurrent().eval())
    sizes = ({0: Dim("n", min=1, max=20)},)
    lib = torchferry.compile(script, (torch.randn(5, 2, 3),), dynamic_shapes=sizes)
    assert_runs_like(lib, script, torch.randn(9, 2, 3))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4)

    def forward(self, x):
        return self.lstm(x)[0]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Collecting(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = [torch.zeros(3)]

    def forward(self, x):
        self.seen.append(x)
        return torch.stack(self.seen).sum(0)


class Filtering(nn.Module):
    def forward(self, x):
        kept = [x]
        if x.sum() > 0:
            kept.append(x)
        return torch.cat(kept)


class Escaping(nn.Module):
    @torch.jit.ignore
    def in_python(self, x):
        return x + 1

    def forward(self, x):
        return self.in_python(x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Counting().eval(), "assigns to its attribute calls"),
        (Collecting().eval(), "changes a list.*attribute seen"),
        (Filtering().eval(), "changes a list.*depends on a tensor"),
        (Escaping().eval(), "PythonOp"),
        (nn.Dropout(), r"training mode.*eval\(\)"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(torchferry.Error, match=message):
        torchferry.compile(torch.jit.script(model), (torch.randn(3),))
