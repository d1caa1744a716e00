"""The source package as a C programmer uses it."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import torchferry
from tests.support import needs
from tests.support.needs import tool
from tests.support.source import Call, attempt, cmake_build, run, run_c, run_calls
from tests.support.wheels import AWKWARD_TEXT, LABELS, Toolbox, assert_matches, perceptron
from torchferry.packages import check_request
from torchferry.packages.c_sources import REQUIRED_FLAGS

pytestmark = pytest.mark.slow

C_LABELS = (*LABELS, "*/ /* ??/ \u202e %s", "", "é" * 100)
DTYPES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
BAD_ARGUMENT, BAD_VALUE = 1, 2


@pytest.fixture(scope="module")
def toolbox():
    return torchferry.compile(
        Toolbox().eval(),
        (torch.randn(5, 4), torch.randn(3)),
        name="toolbox",
        dynamic_shapes=({0: torch.export.Dim("n", min=1, max=100)}, None),
        methods={
            "lookup": (torch.tensor([[1, 2, 3]]),),
            "accumulate": (torch.randn(3),),
            "every_type": tuple(torch.ones(2, dtype=getattr(torch, name)) for name in DTYPES),
            "extremes": (torch.tensor(2.0), torch.zeros(0, 3)),
        },
    )


@pytest.fixture(scope="module")
def filed():
    """Named as the maths library is, with weights in a file and text that is awkward to quote."""
    text = {"labels": C_LABELS, "description": AWKWARD_TEXT}
    return torchferry.compile(
        perceptron(classes=len(C_LABELS)), (torch.randn(2, 4),), name="m", weights="file", **text
    )


@pytest.fixture(scope="module")
def folders(toolbox, filed, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist") / "Zoë's models (new)"
    return [library.package("source", out=out)[0] for library in (toolbox, filed)]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """One build of both libraries, for several programs."""
    return tmp_path_factory.mktemp("app")


def printed_numbers(line):
    shape, _, numbers = line.partition("]")
    return json.loads(f"{shape}]"), np.array(numbers.split(), float)


def test_two_models_in_one_program(toolbox, filed, folders, app):
    x, offset, step = torch.randn(7, 4), torch.randn(3), torch.randn(3)
    calls = [
        Call(toolbox, "forward", (x, offset)),
        Call(filed, "forward", (x[:2],)),
        Call(toolbox, "accumulate", (step,)),
        Call(toolbox, "accumulate", (step,)),
        Call(toolbox, "every_type", [torch.arange(2).to(getattr(torch, it)) for it in DTYPES]),
        Call(toolbox, "extremes", (torch.tensor(-4.0), torch.zeros(0, 3))),
    ]
    models = {"toolbox": Toolbox(), "m": perceptron(classes=len(C_LABELS))}
    for call, result in zip(calls, run_calls(calls, folders, app), strict=True):
        expected = getattr(models[call.library.name], call.method)(*call.inputs)
        for ours, theirs in zip(result.outputs, tree_leaves(expected), strict=True):
            torch.testing.assert_close(torch.from_numpy(ours), theirs)


def test_bad_input_is_a_status_and_the_session_goes_on(toolbox, folders, app):
    offset, ids = torch.zeros(3), torch.tensor([[9, 0, 4]])
    calls = [
        Call(toolbox, "forward", (torch.zeros(5, 3), offset)),
        Call(toolbox, "forward", (torch.zeros(5, 4).double(), offset)),
        Call(toolbox, "forward", (torch.zeros(101, 4), offset)),
        Call(toolbox, "forward", (offset,)),
        Call(toolbox, "lookup", (ids + 1,)),
        Call(toolbox, "lookup", (ids,)),
    ]
    results = run_calls(calls, folders, app)
    assert [result.status for result in results] == [*[BAD_ARGUMENT] * 4, BAD_VALUE, 0]
    assert "expected float32[n, 4], got float64[5, 4]" in results[1].message
    assert_matches(results[-1].outputs[0], Toolbox().lookup(ids))


def test_labels_and_the_description_stay_text(folders, app):
    program = f"""
        #include "m_api.h"
        #include "source_calls.h"
        int main(void) {{
            print_text(m_api()->describe());
            for (int index = -1; index <= {len(C_LABELS)}; index++) print_text(m_label(index));
        }}
    """
    lines = map(json.loads, run_c(program, folders, app).splitlines())
    description, *labels = (line and bytes.fromhex(line).decode() for line in lines)
    assert labels == [None, *C_LABELS, None]
    assert json.loads(description)["description"] == AWKWARD_TEXT


def test_every_symbol_of_a_static_library_carries_the_models_name(folders, app):
    run_c("int main(void) {}", folders, app)
    archive = app / "build/toolbox-source/libtoolbox_torchferry.a"
    listing = run(tool("nm"), "--extern-only", "--defined-only", "-j", archive).split()
    assert {name for name in listing if not name.startswith("toolbox_tf_")} == {"toolbox_api"}


def test_a_shared_library_is_installed_and_found_from_cpp(folders, tmp_path):
    """The project's fast maths and link-time optimisation must not reach the model."""
    needs.compiler("gcc", "-flto")
    settings = "-Dm_SHARED=ON", "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_FLAGS_RELEASE=-Ofast -flto"
    build = cmake_build(folders[1], tmp_path / "build", *settings)
    run("cmake", "--install", build, "--prefix", tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "moved")
    (library,) = prefix.glob("lib*/libm_torchferry.so")
    assert run(tool("nm"), "-D", "--defined-only", "-j", library).split() == ["m_api"]

    weights = prefix / "share/m_torchferry/m.weights"
    shape, numbers = printed_numbers(run(build / "m_example", weights))
    assert shape == [2, len(C_LABELS)]
    assert_matches(numbers, perceptron(classes=len(C_LABELS))(torch.zeros(2, 4)).flatten()[:8])
    wrong = attempt(build / "m_example", folders[0] / "toolbox.weights")
    assert wrong.returncode == 1
    assert "another model or build" in wrong.stderr

    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(app C CXX)\n"
        "find_package(m_torchferry REQUIRED)\n"
        "add_executable(app app.cpp)\ntarget_link_libraries(app torchferry::m)\n"
    )
    (tmp_path / "app.cpp").write_text(
        '#include <cstdio>\n#include "m_api.h"\n'
        'int main() { std::printf("%u %s", m_api()->version, m_label(0)); }\n'
    )
    found = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={tool('g++')}"
    assert run(cmake_build(tmp_path, tmp_path / "user", *found) / "app") == "1 plain"


def test_without_cmake_in_a_folder_with_any_name(folders, tmp_path):
    folder = shutil.copytree(folders[0], tmp_path / 'a "b" \\n $c; \'d')
    sources = *folder.glob("src/*.c"), folder / "example/main.c"
    includes = "-I", folder, "-I", folder / "include"
    run(tool("gcc"), *REQUIRED_FLAGS, *includes, *sources, "-pthread", "-lm", cwd=tmp_path)
    scores, index = map(printed_numbers, run(tmp_path / "a.out").splitlines())
    expected = Toolbox()(torch.zeros(5, 4), torch.zeros(3))
    assert (scores[0], index[0]) == ([5, 3], [5])
    assert_matches(scores[1], expected["scores"].flatten()[:8])
    assert_matches(index[1], expected["index"])


def test_other_weights_change_the_unit_that_embeds_them(tmp_path):
    """Otherwise a compiler cache would hand back the old ones."""

    def unit():
        library = torchferry.compile(torch.nn.Linear(2, 2), (torch.ones(1, 2),), name="net")
        return (library.package("source", out=tmp_path)[0] / "src/embedded_weights.c").read_text()

    assert unit() != unit()


def test_damaged_weights_stop_the_build(folders, tmp_path):
    compiler = f"-DCMAKE_C_COMPILER={tool('gcc')}"
    folder = shutil.copytree(folders[0], tmp_path / "copy")
    weights = folder / "toolbox.weights"
    weights.write_bytes(weights.read_bytes()[:-1])
    done = attempt(tool("cmake"), "-S", folder, "-B", tmp_path / "build", compiler)
    assert done.returncode != 0
    assert "toolbox.weights is not the file" in done.stderr


@pytest.mark.parametrize(
    ("name", "version", "reason"),
    [
        ("tf", "1.0", "already declares tf_api"),
        ("json", "1.0", "standard library"),
        ("net_", "1.0", "underscore"),
        ("net", "one", "not a valid version"),
    ],
)
def test_what_cannot_be_packaged(name, version, reason):
    with pytest.raises(torchferry.UsageError, match=reason):
        check_request("source", name, version)
