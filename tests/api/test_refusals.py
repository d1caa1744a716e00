"""What is refused at build time, and that the checks against eager can fail."""

import inspect
import json

import numpy as np
import pytest
import torch
from torch import nn

import torchferry
from torchferry.bindings.python.native import NativeLibrary
from torchferry.check.tolerance import relative_error
from torchferry.lower.table import LOWERINGS

X = torch.rand(4, 4) + 1


@torch.library.custom_op("tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x + 1


mystery.register_fake(torch.empty_like)


def helper(x):
    return torch.linalg.svd(x).U


def several_unsupported(x):
    y = helper(x).relu()
    z = mystery(y)
    return torch.linalg.eigvals(z).abs(), torch.linalg.eigh(z)


def test_every_unsupported_operator_is_listed_with_its_line():
    with pytest.raises(torchferry.UnsupportedError) as caught:
        torchferry.compile(several_unsupported, (X,))
    message = str(caught.value)
    for operator, function, offset in [
        ("linalg_svd", helper, 1),
        ("tests.mystery", several_unsupported, 2),
        ("linalg_eig:", several_unsupported, 3),
        ("linalg_eigh", several_unsupported, 3),
    ]:
        lines, first = inspect.getsourcelines(function)
        where = message.split(operator)[1].splitlines()[1]
        assert where.strip() == f"at {__file__}:{first + offset}: {lines[offset].strip()}"
    assert "relu" not in [line.split(":")[0].strip()[5:] for line in message.splitlines()]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Dropout(), r"call model.eval\(\)"),
        (nn.BatchNorm1d(4), r"call model.eval\(\)"),
        (lambda x: x.clone().random_(), "aten.random"),
        (lambda x: torch.manual_seed(0) and x + torch.rand(4), "session.seed"),
        (lambda x: x if x.sum() > 0 else -x, r"(?s)control flow.*test_refusals.py"),
        (lambda x: x.as_strided((2, 2), (1, 2)), "aten.as_strided"),
        (lambda x: x.half().view(torch.int16), "bits of a half type"),
        (lambda x: torch.ones(x.long().sum().item()), "needs a bound"),
        (lambda x: x.to(torch.float8_e5m2).float(), "float8_e5m2 tensors are not supported"),
        (nn.ReLU(inplace=True), "writes to an input"),
        (lambda x: torch.from_numpy(x.numpy()), "cannot trace forward"),
    ],
)
def test_refusals_say_why(model, message):
    with pytest.raises(torchferry.UnsupportedError, match=message):
        torchferry.compile(model, (X,))


def test_examples_that_eager_rejects_too():
    with pytest.raises(torchferry.UsageError, match=r"(?s)fails in eager.*cannot be multiplied"):
        torchferry.compile(nn.Linear(5, 2), (X,))


@pytest.mark.parametrize("name", ["", "my model", "a-b", "1st", "class", "../up", "é", "a\n", 7])
def test_a_name_must_be_an_identifier(name):
    with pytest.raises(torchferry.UsageError, match="not an identifier"):
        torchferry.compile(nn.ReLU(), (X,), name=name)


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "int3"},
        {"backend": "tpu"},
        {"weights": "cloud"},
        {"labels": "cat"},
        {"labels": 5},
        {"methods": ["a"]},
    ],
)
def test_bad_options(options):
    with pytest.raises(torchferry.UsageError, match=next(iter(options))):
        torchferry.compile(nn.ReLU(), (X,), **options)


def test_users_text_stays_text_in_c():
    text = 'a"b\\ ??/ */ \n#error %s KERNEL\x00\x01 é 猫 {'

    def model(x):
        torch._assert_async((x > 0).all(), text.replace("\x00\x01", ""))
        return {text: x}

    lib = torchferry.compile(model, (X,), labels=[text] * 4, description=text, name="tf")
    description = NativeLibrary(str(lib.build()), "tf").description
    assert description == json.loads(json.dumps(lib.signature))
    assert (description["labels"], description["description"]) == ([text] * 4, text)
    assert list(lib(X)) == [text]
    with pytest.raises(torchferry.InputError) as caught:
        lib(-X)
    assert text.replace("\x00\x01", "") in str(caught.value)


def test_a_wrong_lowering_fails_the_build(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "aten.sin.default", LOWERINGS["aten.cos.default"])
    with pytest.raises(torchferry.MismatchError, match="forward's output differs from eager"):
        torchferry.compile(torch.sin, (X,))


def test_verify_runs_the_file_that_ships():
    model = nn.Linear(4, 16, bias=False)
    model.weight.data.fill_(1234.5)
    lib = torchferry.compile(model, (X,))
    assert lib.verify("android-x86_64").error < 1e-6
    path, weight = lib.build("android-x86_64"), np.float32(1234.5).tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes(4), 1))
    with pytest.raises(torchferry.MismatchError, match="on android-x86_64"):
        lib.verify("android-x86_64")


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ([1.0, 100.011], [1.0, 100.0]),
        ([2e-21], [1e-21]),
        ([1e-30], [0.0]),
        ([np.nan], [1.0]),
        ([1.0], [np.nan]),
        ([np.inf], [-np.inf]),
        ([5.0, np.inf], [1.0, np.inf]),
        ([2**60 + 1], [2**60]),
        ([[1.0]], [1.0]),
        ([1], [1.0]),
    ],
)
def test_what_does_not_match(got, expected):
    with pytest.raises(torchferry.MismatchError):
        relative_error("y", np.array(got), np.array(expected))


def test_what_matches():
    got, expected = np.array([[0.009, 100, np.nan, -np.inf], [0, 100, np.nan, -np.inf]])
    assert relative_error("y", got, expected) == pytest.approx(9e-5)
