"""An operator needs only its lowering and, if it calls hand-written C, that C's module."""

import pytest
import torch

import torchferry
from torchferry.ir.scalar import apply, load
from torchferry.lower.table import LOWERINGS
from torchferry.runtime.modules import CModule

HEADER = """#include <stdint.h>
static inline float tf_cube(float x) { return x * x * x; }
static inline void tf_reverse(const float *in, float *out, int64_t count) {
    for (int64_t at = 0; at < count; at++) out[at] = in[count - 1 - at];
}
"""
MODULE = CModule("made_up", generated={"made_up.h": HEADER}, header="made_up.h")


@torch.library.custom_op("made_up::reversed_cubes", mutates_args=())
def reversed_cubes(x: torch.Tensor) -> torch.Tensor:
    return x.flip(1) ** 3


reversed_cubes.register_fake(lambda x: torch.empty_like(x))


def lowering(b, x):
    results, count = [(x.dtype, x.shape)], x.shape[1]
    (turned,) = b.routine(MODULE.function("tf_reverse"), [x], results, [count], count)
    return b.map(x.shape, lambda at: apply(MODULE.function("tf_cube"), load(turned, at)))


def test_a_made_up_operator_with_a_routine_and_a_scalar_function(monkeypatch):
    def model(x):
        return reversed_cubes(x) + 1

    with pytest.raises(torchferry.UnsupportedError, match="reversed_cubes"):
        torchferry.compile(model, (torch.randn(3, 5),))
    monkeypatch.setitem(LOWERINGS, "made_up.reversed_cubes.default", lowering)
    lib, x = torchferry.compile(model, (torch.randn(3, 5),)), torch.randn(3, 5)
    torch.testing.assert_close(lib(x), model(x))
