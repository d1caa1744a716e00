"""What the C compiler makes of the generated code."""

import re
import subprocess
import sys
from pathlib import Path

import arm_loops
import pytest
import torch
import torch.nn.functional as F
import ziglang

import torchferry
from tests.support import needs
from torchferry import kernels
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS
from torchferry.toolchain.compiler import assembly_of

pytestmark = pytest.mark.slow

TRIPLES = {"avx512": "x86_64-linux-gnu", "avx2": "x86_64-linux-gnu", "neon": "aarch64-linux-gnu"}
VECTOR_FMA = {"avx512": r"vfmadd\d+ps.*zmm", "avx2": r"vfmadd\d+ps", "neon": r"fmla\s+v\d+\.4s"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def model(x, y):
        return F.gelu(x * y + 1).tanh(), F.silu(x @ y.t()), (x - y).sin().exp().cos().sum(1)

    path = tmp_path_factory.mktemp("sources")
    lib = torchferry.compile(model, (torch.randn(99, 300), torch.randn(99, 300)))
    for name, text in lib.sources.items():
        (path / name).write_text(text)
    return path


def functions(folder, unit, isa):
    include = Path(ziglang.__file__).parent / "lib" / "include"
    flags = f"--target={TRIPLES[isa]} -O3 -ffreestanding -ffp-contract=off -fwrapv -S -o -"
    command = [sys.executable, "-m", "ziglang", "clang", *flags.split(), "-isystem", include, unit]
    text = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return dict(re.findall(r"(?ms)^(\w+):(.*?)^\.Lfunc_end", text))


@pytest.mark.parametrize("isa", TRIPLES)
def test_elementwise_loops_epilogues_and_reductions_are_vectorised(folder, isa):
    code = functions(folder, f"model_{isa}.c", isa)
    vectorised = [name for name, body in code.items() if re.search(VECTOR_FMA[isa], body)]
    loops = [] if isa == "avx512" else ["part0", "part0"]
    assert sorted(name.split("_")[1] for name in vectorised) == ["finish", *loops]


@pytest.mark.parametrize("isa", TRIPLES)
def test_microkernels_keep_their_sums_in_registers(folder, isa):
    code = functions(folder, f"microkernels_{isa}.c", isa)
    tiles = {name: body for name, body in code.items() if re.match(r"(matmul|depthwise)_", name)}
    assert len(tiles) >= 9
    for name, body in tiles.items():
        loops = [
            block for block in re.split(r"(?m)^\.LBB", body) if re.search(VECTOR_FMA[isa], block)
        ]
        assert loops, name
        for loop in loops:
            inside = re.split(r"(?m)^(?:#|//) %bb", loop)[0]
            assert not re.search(r"(16|32|64)-byte (Folded )?(Spill|Reload)", inside), name


def test_the_32_bit_tile_is_neon_and_stays_in_registers():
    sources = collect(kernels.DRIVERS)
    text = assembly_of("microkernels_neon32.c", sources, TARGETS["android-armv7"])
    (body,) = re.findall(r"(?ms)^matmul_2x16:(.*?)^\.Lfunc_end", text)
    blocks = re.split(r"(?m)^(?:\.LBB|@ %bb)", body)
    loop = max(blocks, key=lambda block: len(re.findall(r"v(mla|mul)\.f32\sq", block)))
    assert len(re.findall(r"v(mla|mul)\.f32\sq", loop)) == 8
    assert "16-byte" not in loop


@pytest.mark.parametrize("loop", arm_loops.LOOPS, ids=lambda loop: loop.function)
def test_arm_inner_loops_by_a_model_of_the_processor(loop):
    needs.tool(arm_loops.MCA)
    lines, processor = arm_loops.instructions(loop), loop.processors[0]
    assert not [line for line in lines if re.search("Spill|Reload", line)]
    if loop.is_bound_by_arithmetic:
        limit = 1.1 * arm_loops.bound(lines, processor)
        assert arm_loops.cycles(lines, processor) <= limit
        moves = [f"mov v{n}.16b, v{n + 16}.16b" for n in range(12)]
        assert arm_loops.cycles(moves + lines, processor) > limit
