"""A quantized build keeps the layers at fault in float, and is refused if it is still far off."""

import numpy as np
import pytest
import torch
from torch import nn

import torchferry
from torchferry import MismatchError, vision
from torchferry.capture.export import Method, capture
from torchferry.check.quantization.evaluator import QuantEvaluator
from torchferry.check.quantization.layer_errors import measure_layers
from torchferry.check.quantization.pictures import natural_calls
from torchferry.check.tolerance import Sample
from torchferry.lower import DECOMPOSITIONS

pytestmark = pytest.mark.filterwarnings("error:quantizing")


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


def rows(count=16, timestamp=0.0):
    return torch.randn(count, 64).index_fill(1, torch.tensor(0), timestamp)


class Tabular(nn.Module):
    """It ignores its first column."""

    def __init__(self, end=lambda y: y):
        super().__init__()
        self.first, self.second, self.end = nn.Linear(64, 64), nn.Linear(64, 100), end
        self.first.weight.data[:, 0] = 0
        self.requires_grad_(False).eval()

    def forward(self, x):
        return self.end(self.second(self.first(x)) * 3)


def traced(model, *args, shapes=None):
    return capture(model, {"forward": Method(args, None, shapes)}, DECOMPOSITIONS)[0]


def sample_of(method, *args):
    results = method.structure.tensors_of(method.eager(*(x.clone() for x in args)))
    outputs = dict(zip(method.aten.outputs, (y.detach().numpy() for y in results), strict=True))
    return Sample("forward", [x.numpy() for x in args], outputs)


def faults(model, x, outputs):
    method = traced(model, x)
    samples = [sample_of(method, x)]
    losses = QuantEvaluator({"forward": method.aten}, samples, "int8").errors(
        samples, [[y.numpy() for y in outputs]]
    )
    return [one.fault for one in losses]


@pytest.mark.parametrize("quantize", ["int8", "int8-blocks", "int4"])
def test_only_the_layer_at_fault_stays_in_float(quantize):
    model = Tabular(lambda y: (y, y.argmax(-1), y[y > 0.5]))
    with pytest.warns(UserWarning, match=r"spoil 1 of 2 layers.*float32: first \(own error"):
        lib = torchferry.compile(model, (rows(timestamp=1e4),), quantize=quantize)
    assert "\n  first (own error" in lib.explain()
    assert lib.signature["weights"]["bytes"] < 4 * 64 * 64 + 1.5 * 64 * 112
    x = rows(timestamp=3e4)
    (scores, classes, high), expected = lib(x), model(x)
    assert error(scores, expected[0]) < (0.1 if quantize == "int4" else 0.02)
    assert (classes == expected[1]).float().mean() > 0.6
    assert len(high) == pytest.approx(len(expected[2]), rel=0.05)
    assert lib.verify(inputs=x).error > 0


def test_inputs_unlike_the_examples_fail_verify_and_serve_as_samples(tmp_path):
    model, x = Tabular(lambda y: y.argmax(-1)), rows(timestamp=1e4)
    lib = torchferry.compile(model, (rows(),), quantize="int8")
    report = lib.verify()
    assert report.error is None and "error" not in str(report) and "integers equal" in str(report)
    with pytest.raises(MismatchError, match=r"(?s)wrong apart from near ties.*25%.*as samples"):
        lib.verify(inputs=x)
    np.save(tmp_path / "x.npy", x.numpy())
    with pytest.warns(UserWarning, match="float32: first"):
        lib = torchferry.compile(model, (rows(),), quantize="int8", samples=[tmp_path / "x.npy"])
    assert (lib(x) == model(x)).float().mean() > 0.8


def test_a_model_that_is_still_far_off_is_refused():
    first, second = nn.Linear(64, 64), nn.Linear(64, 64)
    second.load_state_dict(
        {k: v + 2e-4 * torch.randn_like(v) for k, v in first.state_dict().items()}
    )
    with pytest.raises(MismatchError, match=r"(?s)costs too much.*limit is 25%.*No one layer"):
        torchferry.compile(lambda x: first(x) - second(x), (rows(),), quantize="int8")


def test_a_layer_whose_classes_differ_by_less_than_its_rounding_stays_in_float():
    layer = nn.Linear(64, 50, bias=False).requires_grad_(False)
    layer.weight.mul_(0.002).add_(torch.randn(64))
    with pytest.warns(UserWarning, match="1 of 1 layers"):
        lib = torchferry.compile(lambda x: layer(x).argmax(1), (rows(),), quantize="int8")
    x = rows(16)
    assert (lib(x) == layer(x).argmax(1)).float().mean() > 0.9


def test_weights_that_float16_cannot_hold_stay_in_float():
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(3))).requires_grad_(False)
    model[0].weight *= 1e7
    model[1].weight *= 1e-7
    with pytest.warns(UserWarning, match=r"2 of 3 .* 0 \(it would overflow\), 1 \(own error"):
        lib = torchferry.compile(model.eval(), (rows(),), quantize="f16")
    x = rows()
    assert 1e-5 < error(lib(x), model(x)) < 1e-3


class Kinds(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter, self.spread = nn.Conv1d(64, 8, 3), nn.ConvTranspose1d(64, 8, 2)
        self.branch, self.recurrent = nn.Linear(64, 8), nn.GRU(64, 16)
        self.offset, self.matrix = nn.Linear(64, 8), nn.Parameter(torch.randn(64, 8))
        for weights in self.filter.weight, self.branch.weight, self.recurrent.weight_ih_l0:
            weights.data[:, 0] = 0
        self.spread.weight.data[0] = self.matrix.data[0] = 0

    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, lambda x: self.branch(x), lambda x: x[:, :8] * 1, (x,))
        images = x.T[None]
        results = self.filter(images), self.spread(images), self.recurrent(x)[0], self.offset(x)
        return *results, chosen, x @ self.matrix


def test_each_kind_of_layer_is_measured_and_kept():
    model, x = Kinds().eval().requires_grad_(False), rows(timestamp=1e4)
    with pytest.warns(UserWarning, match="6 of 7 layers"):
        lib = torchferry.compile(model, (x,), quantize="int8")
    assert sum("int8" in step.kernel for step in lib._artifact.facts["forward"].steps) == 1
    assert max(map(error, lib(x), model(x))) < 0.02


@pytest.mark.parametrize("quantize", ["int8", "int8-blocks", "int4", "f16"])
def test_a_layers_own_error_is_what_the_kernels_make(quantize):
    layer, x = nn.Linear(70, 40, bias=False).eval().requires_grad_(False), torch.randn(7, 70)
    method = traced(layer, x)
    (measured,) = measure_layers({"forward": method.aten}, [sample_of(method, x)], quantize)
    got, exact = torchferry.compile(layer, (x,), quantize=quantize)(x), layer(x)
    by_channel = ((got - exact).norm(dim=0) / exact.norm(dim=0)).median().item()
    assert measured.error == pytest.approx(max(error(got, exact), by_channel), rel=0.01)


def test_near_ties_are_no_faults_and_wrong_classes_are():
    model, x = Tabular(vision.TopK(5)), rows(1)
    best = model(x).classes[0]
    model.second.weight[best] = model.second.weight[best[0]] * (1 - 1e-4 * torch.arange(5))[:, None]
    model.second.bias[best] = model.second.bias[best[0]].item()
    probabilities, classes = model(x)
    assert faults(model, x, (probabilities, classes.flip(1))) == [None, None]
    assert "100% are wrong" in faults(model, x, (probabilities, (classes + 50) % 100))[1]


def test_a_mask_that_is_mostly_right_may_miss_its_object():
    model, x = Tabular(lambda y: y > 2), rows()
    mask = model(x)
    assert 0 < mask.float().mean() < 0.05
    assert "are wrong" in faults(model, x, [torch.zeros_like(mask)])[0]


def test_a_box_at_the_threshold_may_come_or_go_but_no_other():
    corners = torch.arange(16.0)[:, None] * 10 + torch.tensor([0, 0, 5, 5])
    model, x = Tabular(), rows()
    fourth = model(x).amax(1).sort(descending=True).values[3].item()
    model.end = lambda y: vision.SelectBoxes(fourth - 1e-3)(corners, y)
    found = model(x)
    assert len(found.boxes) == 4
    assert faults(model, x, [one[:3] for one in found]) == [None] * 3
    assert all("size" in fault for fault in faults(model, x, [one[:0] for one in found]))
    assert faults(model, x, [found.boxes + 500, *found[1:]])[0]


def test_a_huge_column_hides_no_wrong_ones():
    model, x = Tabular(lambda y: torch.cat([y, torch.full((16, 1), 1e6)], 1)), rows()
    wrong = model(x)
    wrong[:, :-1] = 0
    assert "a part of it is 100% off" in faults(model, x, [wrong])[0]


def test_vision_models_are_judged_on_a_photograph():
    prepare, photo = vision.Preprocess(32), vision.photograph()
    method = traced(prepare, prepare.example(), shapes=(prepare.sizes(),))
    ((pixels,),) = natural_calls(method.aten, method.examples)
    assert torch.equal(pixels, photo)
    own = photo[50:200].contiguous()
    assert [len(pixels) for (pixels,) in natural_calls(method.aten, [own])] == [150, 300]

    method = traced(nn.ReLU(), torch.randn(1, 3, 64, 64))
    ((planes,),) = natural_calls(method.aten, method.examples)
    pair = planes[0, 0].flatten(), vision.photograph(64, 64)[..., 0].flatten().float()
    assert (pair[0][pair[1].argsort(stable=True)].diff() >= 0).all()


class Delayed(nn.Module):
    """It returns what the call before it computed."""

    def __init__(self):
        super().__init__()
        self.linear, self.last = nn.Linear(64, 32), nn.Buffer(torch.ones(16, 32))

    def forward(self, x):
        before = self.last.clone()
        self.last.copy_(self.linear(x) + torch.rand(32))
        return before, before.argmax(1), torch.multinomial(self.linear(x).softmax(1), 1)


def test_errors_that_pass_through_state_and_random_draws_are_measured():
    lib = torchferry.compile(Delayed().eval(), (rows(),), quantize="int4")
    assert 0.01 < lib.losses[0].error < 0.1
    assert lib.verify(inputs=[rows(), rows(), rows()]).error < 0.1


def test_a_clear_winner_may_not_come_second():
    model, x = Tabular(vision.TopK(5)), rows(1)
    model.second.bias[7] += 5
    probabilities, classes = model(x)
    assert faults(model, x, (probabilities, classes[:, [1, 0, 2, 3, 4]]))[1]
