"""One picture through the Python, Dart, R and C bindings. Each binding's own tests load two
models in one process."""

import json
import sys

import pytest
import torch
from torch import nn

import torchferry
from tests.support import flutter, r, source
from tests.support.oracle import assert_matches
from tests.support.wheels import run, unpack
from torchferry import vision

pytestmark = pytest.mark.slow

HEIGHT, WIDTH = 23, 37
PICTURE = torch.randint(256, (HEIGHT, WIDTH, 3), generator=torch.Generator().manual_seed(0)).byte()
BYTES = json.dumps(PICTURE.flatten().tolist())


@pytest.fixture(scope="module")
def model():
    """No two axes of its result are alike, so that no mix-up of them can go unnoticed."""
    prepare = vision.Preprocess((12, 16), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    return nn.Sequential(prepare, nn.Conv2d(3, 5, (3, 2), 2), nn.GELU(), nn.MaxPool2d(2)).eval()


@pytest.fixture(scope="module")
def lib(model):
    prepare = model[0]
    return torchferry.compile(model, (prepare.example(),), None, "seen", (prepare.sizes(),))


def in_python(lib, out):
    site = unpack(lib.package("wheel", out=out)[0], out / "site")
    program = f"""
import json, seen
print(json.dumps(seen.load()(seen.Tensor(bytes({BYTES}), {list(PICTURE.shape)}, "uint8")).tolist()))
"""
    return torch.tensor(json.loads(run(sys.executable, "-S", "-c", program, cwd=site)))


def in_dart(lib, out):
    program = f"""
import 'dart:convert';
import 'package:seen/seen.dart';

void main() {{
  final result = Model.load().run([Tensor.uint8({BYTES}, {list(PICTURE.shape)})]).single;
  print(jsonEncode([result.shape, result.doubles]));
}}
"""
    package = lib.package("flutter", "host", out)[0]
    shape, values = json.loads(flutter.run_dart(program, [package], out / "app"))
    return torch.tensor(values).view(shape)


def in_r(lib, out):
    program = f"emit(predict(seen::load_model(), {r.as_r(PICTURE)}))"
    printed = r.run_with_packages(program, lib.package("r", out=out)[1:], out)
    return r.emitted(printed)[0].float()


def in_c(lib, out):
    call = source.Call(lib, "forward", [PICTURE])
    (result,) = source.run_calls([call], lib.package("source", out=out)[:1], out / "app")
    return torch.from_numpy(result.outputs[0])


@pytest.mark.parametrize("binding", [in_python, in_dart, in_r, in_c])
def test_a_picture_that_is_not_square_gives_the_same_bits(model, lib, binding, tmp_path):
    got = binding(lib, tmp_path)
    assert_matches(got, model(PICTURE))
    assert torch.equal(got, lib(PICTURE))
