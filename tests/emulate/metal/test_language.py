"""The simulated device compiles shaders as C++, yet refuses what only C++ allows."""

import pytest

from tests.support.metal.scripts import PRELUDE
from torchferry.emulate.metal import ViolationError
from torchferry.emulate.metal.build import build_shaders
from torchferry.targets import TARGETS

_BUFFER = "device float *y [[buffer(0)]]"


def _kernel(body, parameters=_BUFFER):
    return f"kernel void shader({parameters}) {{\n{body}\n}}\n"


def _build(source, folder, has_simd_groups=True):
    build_shaders(source, TARGETS["linux-x86_64"], has_simd_groups, folder / "shaders.so")


_REFUSED = {
    "double: Metal has no such type, in line 4: double x": _kernel("double x = 0;"),
    "long long: Metal has no such type": _kernel("long long x = 0;"),
    "1LL: Metal has no such type": _kernel("y[0] = 1LL;"),
    "goto: Metal's C.. leaves this out": _kernel("goto end; end:;"),
    "vertex: this word is reserved": _kernel("int vertex = 0;"),
    "__builtin_erff: this name is the compiler's": _kernel("y[0] = __builtin_erff(1);"),
    "no lambdas": _kernel("auto f = [](int x) { return x; };"),
    "a pointer needs an address space": _kernel("float a[2]; const float *p = a;"),
    "needs an address space, in line 3": "void add(int &total) {}\n",
    "cannot initialize a variable": _kernel("threadgroup float *p = y;"),
    "address space|not allowed": _kernel("thread float *p = (thread float *)y; *p = 0;"),
    "read-only variable": _kernel("y[0] = 0;", "constant float *y [[buffer(0)]]"),
    "undeclared identifier 'erf'": _kernel("y[0] = erf(y[0]);"),
    "no member named 'log1p'": _kernel("y[0] = precise::log1p(y[0]);"),
    "call to 'max' is ambiguous": _kernel("y[0] = max(1, 2u);"),
    "call to 'exp' is ambiguous": _kernel("y[0] = exp(1);"),
    "does not match destination type|size": _kernel("y[0] = as_type<float>(1L);"),
    "'cmath' file not found": "#include <cmath>\n",
    "variable length array": _kernel("float a[int(y[0])];"),
    "C..17 extension": _kernel("if constexpr (true) y[0] = 0;"),
    "uninitialized": _kernel("float x; y[0] = x;"),
    "recursive": "int f(int n) { return n ? f(n - 1) : 0; }\n" + _kernel("y[0] = f(3);"),
    "has a static variable": _kernel("static int calls; y[0] = calls++;"),
    "must be `constant`": "const int count = 3;\n",
    "cannot be in that address space": "void f() { threadgroup float t[2]; t[0] = 0; }\n",
    "unknown attribute 'invented'": "[[invented]] void f() {}\n",
    "`uint i` has no attribute": _kernel("", "uint i"),
    r"buffer\(31\) is taken, or beyond": _kernel("", "device float *y [[buffer(31)]]"),
    r"buffer\(0\) is taken": _kernel("", f"{_BUFFER}, device float *z [[buffer(0)]]"),
    "is not Metal's": _kernel("", "uint i [[thread_id]]"),
    "all scalars or all vectors": _kernel(
        "", "uint a [[thread_position_in_grid]], uint3 b [[threadgroup_position_in_grid]]"
    ),
}


@pytest.mark.parametrize("complaint", _REFUSED)
def test_a_shader_is_refused(complaint, tmp_path):
    with pytest.raises(ViolationError, match=complaint):
        _build(PRELUDE + _REFUSED[complaint], tmp_path)


def test_a_source_needs_the_standard_library(tmp_path):
    with pytest.raises(ViolationError, match="does not include"):
        _build(_kernel(""), tmp_path)


def test_an_old_family_has_no_simd_attributes_but_may_skip_over_them(tmp_path):
    source = PRELUDE + _kernel(
        "", f"{_BUFFER}\n#if SIMD\n, uint lane [[thread_index_in_simdgroup]]\n#endif\n"
    )
    _build("#define SIMD 0\n" + source, tmp_path, has_simd_groups=False)
    with pytest.raises(ViolationError, match="this GPU family has no SIMD-group operations"):
        _build("#define SIMD 1\n" + source, tmp_path, has_simd_groups=False)


def test_what_metal_allows_compiles(tmp_path):
    helpers = """// A double in a comment does no harm.
        constant int COUNT = 4;
        static_assert(sizeof(1.0) == 4, "a literal is a float");
        static inline void add(thread float &total, threadgroup const float *terms) {
            for (int i = 0; i < COUNT; i++) total += terms[i] * 2;
        }
    """
    body = """threadgroup float t[COUNT], u[2][COUNT];
        float total = 0;
        add(total, t);
        add(total, u[1]);
        y[sizeof(float) * 2] = total;"""
    _build(PRELUDE + helpers + _kernel(body), tmp_path)
    assert (tmp_path / "shaders.so").read_bytes().startswith(b"\x7fELF")
