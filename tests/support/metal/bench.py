"""Small shaders, right and wrong, and a script that has them ready to run."""

import numpy as np

from tests.support.metal.scripts import Script

_BUFFERS = """device const float *x [[buffer(0)]], device float *y [[buffer(1)]],
    uint i [[thread_position_in_grid]], uint own [[thread_index_in_threadgroup]]"""
_BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
_SHARED = "threadgroup float t[64];"
_BODIES = {
    "twice": "y[i] = 2 * x[i];",
    "reverse": f"{_SHARED} t[own] = x[i]; {_BARRIER} y[i] = t[63 - own];",
    "no_barrier": f"{_SHARED} t[own] = x[i]; y[i] = t[63 - own];",
    "no_second_barrier": f"{_SHARED} t[own] = x[i]; {_BARRIER} y[i] = t[63 - own]; t[own] = 0;",
    "wrong_flags": f"y[i] = x[i]; {_BARRIER} if (own == 0) y[0] = y[1];",
    "device_barrier": """y[i] = x[i]; threadgroup_barrier(mem_flags::mem_device);
        if (own == 0) y[0] = y[1];""",
    "other_group": "if (i == 64) y[0] = 1; if (i == 0) y[1] = y[0];",
    "same_value": "y[0] = 1;",
    "different_values": "y[0] = x[i];",
    "unwritten": f"{_SHARED} if (own == 9) t[0] = 1; {_BARRIER} y[i] = t[1];",
    "some_leave": f"if (own > 40) return; {_BARRIER}",
    "two_barriers": f"if (own > 40) {{ {_BARRIER} }}\n else {{ {_BARRIER} }}",
    "read_after": "y[i] = x[i + 1];",
    "read_before": "y[i] = x[int(i) - 1];",
    "write_after": "y[i + 1] = x[i];",
    "shared_after": f"{_SHARED} threadgroup float *p = t + 1; p[own] = 0;",
    "private_after": "float a[4] = {}; y[i] = a[own];",
    "constant_after": "constant float *p = table; y[i] = p[own];",
    "look_up": "y[i] = table[own % 3];",
    "misaligned": "y[i] = *(device const float *)((device const uchar *)x + 2);",
    "casts_const_away": "((device float *)x)[i] = 0;",
    "overflow": "y[i] = int(own) * 100000000;",
    "divide": "y[i] = 1 / int(own);",
    "subnormal": "y[i] = x[i] * 1e-39;",
    "large": "threadgroup float t[4097]; t[own] = 0;",
}
SOURCE = (
    "constant float table[3] = {5, 6, 7};\n"
    + "".join(f"kernel void {name}({_BUFFERS}) {{\n{body}\n}}\n" for name, body in _BODIES.items())
    + "kernel void in_place(device float *x [[buffer(0)]], uint i [[thread_position_in_grid]])"
    + "{ x[i] *= 2; }\n"
    + "kernel void fixed(constant float *x [[buffer(0)]], device float *y [[buffer(1)]]) {}\n"
)
SIMD_SOURCE = f"""
kernel void sums({_BUFFERS}) {{ y[i] = simd_sum(x[i]) + 10000 * simd_max(x[i]); }}
kernel void some_lanes({_BUFFERS}) {{ if (own > 3) y[i] = simd_sum(x[i]); }}
"""
X = np.arange(128, dtype=np.float32)
TWO_GROUPS = {"groups": (2, 1, 1)}


class Bench(Script):
    def __init__(self, source=SOURCE):
        super().__init__()
        self.shaders = self.library(source)
        self.x, self.y = self.buffer(X), self.buffer(0 * X)

    def kernel(self, name="twice"):
        return self.pipeline(self.shaders, name)

    def apply(self, name, **sizes):
        self.run(self.kernel(name), self.x, self.y, **TWO_GROUPS | sizes)
        self.show(self.y, len(X))
