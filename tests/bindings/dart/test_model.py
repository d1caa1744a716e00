"""Dart apps that depend on generated packages, run by the Dart SDK."""

import base64
import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch

import torchferry
from tests.support import ROOT
from tests.support.flutter import PROGRAMS, dart, make_app, run_dart
from tests.support.wheels import AWKWARD_TEXT, LABELS, Toolbox, assert_matches, perceptron, run
from torchferry import Method

pytestmark = pytest.mark.slow

HALVES = (torch.float16, torch.bfloat16)
TYPES = (torch.float32, torch.float64, torch.int8, torch.int16, torch.int32, torch.int64)
TYPES += (torch.uint8, torch.bool)


class Kit(Toolbox):
    def widen(self, half, brain):
        return half.float(), brain.float()

    def narrow(self, x):
        return x.half(), x.bfloat16()

    def positives(self, x):
        return x[x > 0]

    def slow(self, x):
        return torch.sin(x[:, None] - x).sum(1).abs().amax() + 7


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("dist é #1")


@pytest.fixture(scope="module")
def kit(out):
    size = {0: torch.export.Dim("m", min=1, max=300_000)}
    library = torchferry.compile(
        Kit().eval(),
        (torch.randn(5, 4), torch.randn(3)),
        name="kit",
        dynamic_shapes=({0: torch.export.Dim("n", min=1, max=100)}, None),
        methods={
            "lookup": (torch.tensor([[1, 2, 3], [4, 5, 6]]),),
            "accumulate": (torch.randn(3),),
            "every_type": tuple(torch.ones(2, dtype=dtype) for dtype in TYPES),
            "extremes": (torch.tensor(2.0), torch.zeros(0, 3)),
            "widen": Method(tuple(torch.ones(4, dtype=t) for t in HALVES), None, (size, size)),
            "narrow": Method((torch.randn(4),), None, (size,)),
            "positives": (torch.randn(6),),
            "slow": Method((torch.randn(4),), None, ({0: torch.export.Dim("k", max=8000)},)),
        },
    )
    return library.package("flutter", "host", out)[0]


@pytest.fixture(scope="module")
def filed(out):
    library = torchferry.compile(
        perceptron(),
        (torch.randn(2, 4),),
        name="filed",
        weights="file",
        labels=LABELS,
        description=AWKWARD_TEXT,
    )
    return library.package("flutter", "host", out, version="2.1-rc.1+5")[0]


def _encode(tensor, dtype=None):
    return {
        "dtype": str(dtype or tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "data": base64.b64encode(tensor.numpy().tobytes()).decode(),
    }


def _decode(entry):
    held_as = "float32" if entry["dtype"].endswith("float16") else entry["dtype"]
    values = np.frombuffer(base64.b64decode(entry["data"]), held_as).reshape(entry["shape"])
    return torch.from_numpy(values.copy())


def _around_every_half():
    """Every 16-bit float, the midpoints between neighbours, and the floats beside those."""
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    halves, brains = (bits.view(dtype).float() for dtype in HALVES)
    ties = (halves[1:] + halves[:-1]) / 2
    beside = [ties[::4].nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    edges = torch.tensor([65519.99, 65520.0, 1e5, 3.4e38, 1e-45])
    brain_ties = (brains.view(torch.int32) | 0x8000).view(torch.float32)
    return torch.cat([halves, brains, ties, brain_ties, *beside, edges])


def _calls():
    torch.manual_seed(3)
    numbers = [torch.tensor([-7.25, 100.5]).to(dtype) for dtype in TYPES[:5]]
    rest = [torch.tensor([-(2**62), 2**53]), torch.tensor([0, 254], dtype=torch.uint8)]
    return {
        "one row": ("forward", torch.randn(1, 4), torch.randn(3)),
        "most rows": ("forward", torch.randn(100, 4), torch.randn(3)),
        "indices": ("lookup", torch.tensor([[9, 0, 3], [3, 7, 1]])),
        "every type": ("every_type", *numbers, *rest, torch.tensor([True, False])),
        "scalar and empty": ("extremes", torch.tensor(-1.5), torch.zeros(0, 3)),
        "size from data": ("positives", torch.tensor([1.0, -2, 3, -4, -5, 6])),
        "nothing found": ("positives", -torch.ones(6)),
    }


CALLS = _calls()
FILED_INPUT = torch.linspace(-2, 3, 8).reshape(2, 4)


@pytest.fixture(scope="module")
def answers(kit, filed, tmp_path_factory):
    calls = {
        key: {"method": method, "inputs": list(map(_encode, inputs))}
        for key, (method, *inputs) in CALLS.items()
    }
    floats = _around_every_half()
    calls["widen"] = {"method": "widen", "inputs": [_encode(floats, dtype) for dtype in HALVES]}
    calls["narrow"] = {"method": "narrow", "inputs": [_encode(floats)]}
    request = json.dumps({"calls": calls, "filed": _encode(FILED_INPUT)})
    program = (PROGRAMS / "calls.dart").read_text("utf-8")
    return json.loads(run_dart(program, [kit, filed], tmp_path_factory.mktemp("app"), request))


@pytest.mark.parametrize("key", CALLS)
def test_run_and_run_async_match_eager(answers, key):
    method, *inputs = CALLS[key]
    expected = torch.utils._pytree.tree_leaves(getattr(Kit(), method)(*inputs))
    waited, queued = answers["calls"][key]
    assert waited == queued
    for found, eager in zip(map(_decode, waited), expected, strict=True):
        exact = {} if eager.is_floating_point() else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(found, eager, **exact)


@pytest.mark.parametrize("method", ["widen", "narrow"])
def test_16_bit_floats_convert_as_in_pytorch(answers, method):
    for entry, dtype in zip(answers["calls"][method][0], HALVES, strict=True):
        found, expected = _decode(entry), _around_every_half().to(dtype).float()
        numbers = ~expected.isnan()
        assert torch.equal(found.isnan(), ~numbers)
        assert torch.equal(found[numbers].view(torch.int32), expected[numbers].view(torch.int32))


def test_a_second_model_runs_beside_the_first_and_keeps_its_text(answers):
    assert_matches(_decode(answers["filed"]), perceptron()(FILED_INPUT))
    assert answers["labels"] == list(LABELS)
    assert answers["description"] == AWKWARD_TEXT


@pytest.fixture(scope="module", params=["from source", "compiled"])
def outcomes(request, kit, filed, tmp_path_factory):
    """Compiled ahead of time, as a release is, Dart drops references sooner."""
    if sys.platform != "linux":
        pytest.skip("the scenarios read /proc")
    program = (PROGRAMS / "behaviour.dart").read_text("utf-8")
    app, weights = tmp_path_factory.mktemp("app"), str(filed / "weights.bin")
    if request.param == "from source":
        return request.param, json.loads(run_dart(program, [kit, filed], app, weights))
    make_app(program, [kit, filed], app)
    dart("build", "cli", "--output", "built", cwd=app)
    # Moved, to show that the bundle holds all that it needs.
    bundle = shutil.move(app / "built/bundle", tmp_path_factory.mktemp("elsewhere"))
    return request.param, json.loads(run(f"{bundle}/bin/main", cwd=bundle, input=weights))


ERRORS = {
    "wrong shape": "InputException: x: expected float32[n, 4], got float32[2, 5]",
    "wrong shape, async": "InputException: x: expected float32[n, 4], got float32[101, 4]; n must",
    "wrong type": "InputException: x: expected float32[n, 4], got float64[1, 4]",
    "wrong count": "InputException: forward: expected 2 inputs (x, offset), got 0",
    "too many axes": "InputException: x: expected float32[n, 4], got float32 of rank 40",
    "unknown method": "InputException: kit has no method 'forward\0'; it has forward, lookup",
    "short data": "InputException: 3 values do not fit the shape [2, 2]",
    "negative extents": "InputException: 1 values do not fit",
    "overflowing shape": "InputException: 0 values do not fit",
    "integer out of range": "InputException: element 1 is 256, which is no uint8",
    "fraction for integer": "InputException: element 0 is 1.5, which is no int32",
    "two for boolean": "InputException: element 0 is 2, which is no bool",
    "integers of floats": "Bad state: float32[3] does not hold integers",
    "too many threads": "InputException: threads: expected 0 to 256, got 4294967297",
    "bad index": "InputException: ids: expected an index from 0 to 9, got 10",
    "reset overtaking": "Bad state: kit has state; await its earlier calls before reset",
    "run after close": "Bad state: the model is closed",
    "runAsync after close": "Bad state: the model is closed",
    "reset after close": "Bad state: the model is closed",
    "sent to an isolate": "Invalid argument(s): Illegal argument in isolate message",
    "missing weights": "WeightsException: weights of filed at é/missing.bin: the file is missing",
    "foreign weights": "WeightsException: weights of kit at ",
    "overwritten weights": "WeightsException: weights of filed: the file has been cut short",
    "null in path": "InputException: weights: expected a path with no null character",
}
RESULTS = {
    "usable after errors": [1],
    "ordinary error": True,
    "names": [
        [2],
        "forward(x: float32[n, 4], offset: float32[3]) -> scores: float32[n, 3], index: int64[n]",
    ],
    "part of a list": [2, 3, 4],
    "order and reset": [2, 4, 7, 11, 16, 2],
    "input reused at once": [11, 111],
    "caller stays free": [False, True, False],
    "close with calls pending": [7, 2, 4],
    "close frees": [False, True, False],
    "failed load frees": False,
    "dropping frees": [True, False],
    "killing frees": [True, False],
    "dropped mid-call": [7],
    "isolate ends mid-call": [7, 7],
    "benchmark": [1, True, [1]],
    "weights at an offset": True,
}


@pytest.mark.parametrize("scenario", ERRORS)
def test_misuse_is_an_error_that_explains_itself(outcomes, scenario):
    assert outcomes[1][scenario].startswith(ERRORS[scenario])


@pytest.mark.parametrize("scenario", RESULTS)
def test_state_order_and_lifetimes(outcomes, scenario):
    assert outcomes[1][scenario] == RESULTS[scenario]


def test_a_weights_file_is_found_from_source_and_asked_for_in_an_app(outcomes):
    mode, results = outcomes
    if mode == "from source":
        assert results["packaged weights"] == LABELS[0]
    else:
        assert re.match(r"WeightsException: .*load\(weights: path\)", results["packaged weights"])


def test_the_package_is_clean_and_its_example_and_readme_run(filed, tmp_path):
    package = shutil.copytree(filed, tmp_path / filed.name)
    readme = (package / "README.md").read_text("utf-8")
    dart("pub", "get", "--offline", cwd=package)
    dart("format", "--output=none", "--set-exit-if-changed", ".", cwd=package)
    (package / "example/readme.dart").write_text(re.search("```dart\n(.*?)```", readme, re.S)[1])
    dart("analyze", "--fatal-infos", cwd=package)
    assert "ms (median of" in dart("run", "example/example.dart", cwd=package).stdout
    assert "[2, 5] (" in dart("run", "example/readme.dart", cwd=package).stdout


@pytest.mark.filterwarnings("ignore:.*(torch.jit|Lite Interpreter)")
def test_the_page_for_pytorch_lite_leads_from_a_ptl_file_to_a_label(tmp_path, monkeypatch):
    page = (ROOT / "docs/guides/pytorch-lite.md").read_text("utf-8")
    factory, snippet = (re.search(f"```{k}\n(.*?)```", page, re.S)[1] for k in ("python", "dart"))
    # Its classes are the corners of each colour plane, so a transposed picture gets another.
    network = torch.nn.Sequential(torch.nn.AvgPool2d(112), torch.nn.Flatten()).eval()
    monkeypatch.chdir(tmp_path)
    torch.jit.trace(network, torch.rand(1, 3, 224, 224))._save_for_lite_interpreter("model.ptl")
    (tmp_path / "classifier.py").write_text(factory)
    labels = [f"{colour} {corner}" for colour in "RGB" for corner in ("NW", "NE", "SW", "SE")]
    packages = torchferry.compile("classifier.py:make", labels=labels).package("flutter", "host")

    picture = torch.zeros(6, 10, 4, dtype=torch.uint8)
    picture[..., 3] = picture[:3, 5:, 1] = 255
    call = f"bestLabel(Model.load(), {picture.flatten().tolist()}, 10, 6)"
    program = f"{snippet}void main() async => print(await {call});"
    assert run_dart(program, packages, tmp_path / "app").strip() == "G NE"
