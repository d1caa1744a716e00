"""Each generated package asks for, switches and reports the back end in its language's way."""

import json
import subprocess

import pytest
import torch

from tests.support import needs
from tests.support.fickle import NOTICE, Tally, lucky, tally_library, unlucky
from tests.support.flutter import dart, run_dart
from tests.support.oracle import assert_matches
from tests.support.r import run_with_packages
from tests.support.wheels import interpreter, run, unpack

pytestmark = pytest.mark.slow

# Each program makes a lucky call, two unlucky ones, switches back, and makes a lucky one.
STORY = ["fickle", f"heard {NOTICE}", f"cpu {NOTICE}", "fickle", "refused", "cpu", "fickle"]
PYTHON = """
import sys, warnings
sys.path.insert(0, ".")
import tally
warnings.simplefilter("always", tally.FallbackWarning)
warnings.showwarning = lambda message, *_: print("heard", str(message).removeprefix("tally: "))
model = tally.load()
print(model.backend)
for x in LUCKY, UNLUCKY, UNLUCKY:
    model(x)
print(model.backend, model.backend_notice)
model.use_backend("fickle")
print(model.backend_notice or model.backend)
try:
    model.use_backend("metal")
except tally.Error:
    print("refused")
print(tally.load(backend="cpu").benchmark(seconds=0).backend)
print(model.benchmark(seconds=0).backend)
print(list(model(LUCKY)[0].data))
"""
DART = """
import 'package:tally/tally.dart';

List<Tensor> input(List<List<double>> rows) => [
  Tensor.float32([for (final row in rows) ...row], [2, 3]),
];

Future<void> main() async {
  final model = Model.load(onFallback: (notice) => print('heard $notice'));
  print(model.backend);
  model.run(input(LUCKY));
  await model.runAsync(input(UNLUCKY));
  model.run(input(UNLUCKY));
  print('${model.backend} ${model.backendNotice}');
  model.useBackend('fickle');
  print(model.backendNotice ?? model.backend);
  try {
    model.useBackend('metal');
  } on InputException {
    print('refused');
  }
  for (final one in [Model.load(backend: 'cpu'), model]) {
    print((await one.benchmark(duration: Duration.zero)).backend);
  }
  print(model.run(input(LUCKY)).first.data);
  Model.load().run(input(UNLUCKY));
}
"""
R = """
say <- function(...) writeLines(paste(...))
input <- function(text) matrix(scan(text = gsub("[][,]", " ", text), quiet = TRUE), 2, byrow = TRUE)
model <- tally::load_model()
say(model$backend)
withCallingHandlers(
  for (x in c("LUCKY", "UNLUCKY", "UNLUCKY")) predict(model, input(x)),
  torchferry_fallback_warning = function(warning) {
    say("heard", sub("tally: ", "", conditionMessage(warning)))
    invokeRestart("muffleWarning")
  }
)
say(model$backend, model$backend_notice)
model$use_backend("fickle")
say(c(model$backend_notice, model$backend))
if (refusal_of(model$use_backend("metal")) != "no error") say("refused")
copy <- unserialize(serialize(tally::load_model(backend = "cpu"), NULL))
copy$reset()
say(copy$backend)
say(model$backend)
say("[", toString(t(predict(model, input("LUCKY"))[[1]])), "]")
"""


@pytest.fixture(scope="module")
def lib():
    with tally_library() as library:
        yield library


def filled(program):
    program = program.replace("UNLUCKY", str(unlucky().tolist()))
    return program.replace("LUCKY", str(lucky().tolist()))


def assert_tells_the_story(lines):
    assert lines[:-1] == STORY
    eager = Tally()
    totals = [eager(x)[0] for x in (lucky(), unlucky(), unlucky(), lucky())]
    assert_matches(torch.tensor(json.loads(lines[-1])).view(2, 3), totals[-1])


def test_a_wheel(lib, tmp_path):
    site = unpack(lib.package("wheel", out=tmp_path)[0], tmp_path / "site")
    printed = run(interpreter("3.9"), "-S", "-c", filled(PYTHON), cwd=site)
    assert_tells_the_story(printed.splitlines())
    assert 'use_backend("fickle")' in (site / "tally/README.md").read_text()


def test_dart(lib, tmp_path):
    (package,) = lib.package("flutter", "host", tmp_path)
    *lines, by_default = run_dart(filled(DART), [package], tmp_path / "app").strip().splitlines()
    assert_tells_the_story(lines)
    assert by_default == f"tally: {NOTICE}"
    assert "useBackend('fickle')" in (package / "README.md").read_text()
    dart("format", "--set-exit-if-changed", "--output=none", "lib", cwd=package)


def test_r(lib, tmp_path):
    folder, _ = lib.package("r", out=tmp_path)
    assert_tells_the_story(run_with_packages(filled(R), [folder], tmp_path).splitlines())


def test_the_c_example_says_what_ran(lib, tmp_path):
    folder, _ = lib.package("source", out=tmp_path)
    units = [*folder.glob("src/*.c"), "example/main.c"]
    run(needs.tool("gcc"), "-I.", "-Iinclude", *units, "-pthread", "-lm", "-o", "app", cwd=folder)
    done = subprocess.run(folder / "app", capture_output=True, text=True, check=True)
    assert done.stderr == "back end: fickle\n"
    assert 'session_use_backend(session, "fickle"' in (folder / "README.md").read_text()
