"""All that the rest of torchferry knows of a back end comes from its row."""

import subprocess
import sys
from dataclasses import replace

import pytest

import torchferry
from tests.support.fickle import ROW, Tally, lucky
from tests.support.needs import runner_or_skip
from torchferry.backends import BACKENDS
from torchferry.emulate import StandIn
from torchferry.formats import read_library
from torchferry.targets import TARGETS, host


class Ledger(StandIn):
    caveat = "a ledger stood in"

    def __init__(self, _device):
        self.installed = []

    def install(self, target, system, folder):
        self.installed.append(target.name)

    def usage(self):
        return self.installed


def offload_with_an_import(plan, steps):
    """Its C opens by calling getenv, which no library may import unless its row says so."""
    offload = ROW.offloader(plan, steps)
    (module,) = offload.modules
    code = module.written[0].read_text().replace("(void)library,", '(void)library, getenv("A"),')
    generated = {**module.generated, "fickle.c": f"char *getenv(const char *);\n{code}"}
    return replace(offload, modules=[replace(module, written=(), generated=generated)])


@pytest.fixture(scope="module")
def lib():
    row = replace(
        ROW,
        readme="This build is *fickle*.",
        systems=("linux", "android"),
        offloader=offload_with_an_import,
        imports=lambda target: target.libc.loader_imports,
        stand_in=Ledger,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, "fickle", row)
        yield torchferry.compile(Tally().eval(), (lucky(),), name="tally", backend="fickle")


def test_its_imports_are_linked_and_pass_the_gate(lib):
    assert "getenv" in read_library(lib.build()).imports
    assert lib.session().backend == "fickle"


def test_its_stand_in_serves_other_targets_and_its_notes_reach_the_report(lib):
    target = TARGETS[f"android-{host().arch}"]
    runner_or_skip(target)
    report = lib.verify(target)
    assert (report.backend, report.stand_in, report.usage) == (
        "fickle",
        Ledger.caveat,
        [target.name],
    )
    assert report.metal is None
    assert lib.verify().stand_in is None


def test_a_package_describes_it_and_links_what_it_needs(lib, tmp_path):
    lib.package("source", out=tmp_path)
    readme = next(tmp_path.glob("*/README.md")).read_text()
    assert "This build is *fickle*." in readme
    assert 'session_use_backend(session, "fickle", NULL' in readme
    assert " -ldl" in readme


def test_a_library_is_refused_by_a_back_end_that_loads_none(lib):
    session = lib.session()
    with pytest.raises(torchferry.InputError, match="takes a back end library"):
        session.use_backend("fickle", __file__)
    assert session.backend == "fickle"


def test_the_command_line_lists_the_rows_without_a_slow_import():
    script = (
        "import sys; from torchferry.cli.app import run_command; run_command(['targets']);"
        "print({'numpy', 'torch'} & set(sys.modules))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines[-1] == "set()"
    assert {line.split()[0] for line in lines if line} >= set(BACKENDS) - {"fickle"}
