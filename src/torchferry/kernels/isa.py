"""The kernel table: one row per instruction set."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Isa:
    """Tile sizes, and C templates for the few vector operations that microkernels need.

    `at_least` and `at_most` take the bound first, and must keep a NaN in the value.
    """

    name: str
    condition: str
    attributes: str
    includes: str
    scalar_fma: str
    lanes: int
    matmul_rows: int
    depthwise_rows: int
    vector: str
    load: str
    store: str
    splat: str
    add: str
    fma: str
    at_least: str
    at_most: str
    fma_by_lane: str | None = None
    unroll: int = 4
    matmul_panels: int = 1
    """How many panels of weights a tile spans, at most."""
    masked_load: str | None = None
    masked_store: str | None = None
    loops_from: str | None = None
    """The instruction set whose generated loops serve this one too."""

    def vector_unit(self, body: str) -> str:
        """A unit that also has the intrinsics, which are slow to compile, and lanes.h."""
        macros = {
            "SPLAT(a)": self.splat.format("(a)"),
            "FMA(a, b, c)": self.fma.format("(a)", "(b)", "(c)"),
            "AT_LEAST(a, b)": self.at_least.format("(a)", "(b)"),
            "AT_MOST(a, b)": self.at_most.format("(a)", "(b)"),
        }
        defined = "".join(f"#define TF_LANES_{name} ({text})\n" for name, text in macros.items())
        return self.unit(f'{self.includes}{defined}#include "lanes.h"\n{body}')

    def unit(self, body: str) -> str:
        """A C file of code for this instruction set, empty on other processors."""
        return (
            f'#include "kernels.h"\n#if {self.condition}\n'
            f"#define TF_TARGET {self.attributes}\n"
            f"#define TF_LANES {self.lanes}\n"
            f"#define TF_OF_ISA(name) name##_{self.name}\n"
            f"#define TF_FMA(a, b, c) {self.scalar_fma}\n"
            f"#define TF_WIDE_FMA(a, b, c) {self.scalar_fma.replace('fmaf', 'fma')}\n"
            f"{body}#endif\n"
        )


AVX512 = Isa(
    name="avx512",
    condition="defined(__x86_64__)",
    attributes='__attribute__((target("avx512f,avx512vl,avx512bw,avx512dq,fma,f16c")))',
    includes="#include <immintrin.h>\n",
    scalar_fma="__builtin_fmaf(a, b, c)",
    lanes=16,
    matmul_rows=6,  # 24 sums, 4 weights and a broadcast, of 32 registers
    matmul_panels=4,
    depthwise_rows=6,
    vector="__m512",
    load="_mm512_loadu_ps({0})",
    store="_mm512_storeu_ps({0}, {1})",
    splat="_mm512_set1_ps({0})",
    add="_mm512_add_ps({0}, {1})",
    fma="_mm512_fmadd_ps({0}, {1}, {2})",
    at_least="_mm512_max_ps({0}, {1})",
    at_most="_mm512_min_ps({0}, {1})",
    masked_load="_mm512_maskz_loadu_ps(tile->last_lanes, {0})",
    masked_store="_mm512_mask_storeu_ps({0}, tile->last_lanes, {1})",
    loops_from="avx2",
)

AVX2 = Isa(
    name="avx2",
    condition="defined(__x86_64__)",
    attributes='__attribute__((target("avx2,fma,f16c")))',
    includes="#include <immintrin.h>\n",
    scalar_fma="__builtin_fmaf(a, b, c)",
    lanes=8,
    matmul_rows=6,  # 12 sums, 2 weights and a broadcast, of 16 registers
    depthwise_rows=4,
    vector="__m256",
    load="_mm256_loadu_ps({0})",
    store="_mm256_storeu_ps({0}, {1})",
    splat="_mm256_set1_ps({0})",
    add="_mm256_add_ps({0}, {1})",
    fma="_mm256_fmadd_ps({0}, {1}, {2})",
    at_least="_mm256_max_ps({0}, {1})",
    at_most="_mm256_min_ps({0}, {1})",
)

NEON = Isa(
    name="neon",
    condition="defined(__aarch64__)",
    attributes="",
    includes="#include <arm_neon.h>\n",
    scalar_fma="__builtin_fmaf(a, b, c)",
    lanes=4,
    matmul_rows=5,  # 20 sums, 4 weights and 5 rows, of 32 registers
    depthwise_rows=4,
    vector="float32x4_t",
    load="vld1q_f32({0})",
    store="vst1q_f32({0}, {1})",
    splat="vdupq_n_f32({0})",
    add="vaddq_f32({0}, {1})",
    fma="vfmaq_f32({2}, {0}, {1})",
    at_least="vmaxq_f32({0}, {1})",
    at_most="vminq_f32({0}, {1})",
    fma_by_lane="vfmaq_laneq_f32({2}, {1}, {0}, {3})",
)

NEON32 = replace(
    NEON,
    name="neon32",
    condition="defined(__arm__) && defined(__ARM_NEON)",
    scalar_fma="((a) * (b) + (c))",  # Android does not promise fused multiply-adds
    matmul_rows=2,  # 8 sums, 4 weights and 2 rows, of 16 registers
    depthwise_rows=2,
    fma="vmlaq_f32({2}, {0}, {1})",
    fma_by_lane=None,
    unroll=1,  # or the compiler loads several steps ahead, and spills
)

PORTABLE = Isa(
    name="portable",
    condition="!defined(__aarch64__) && !defined(__ARM_NEON)",
    attributes="",
    includes="",
    scalar_fma="((a) * (b) + (c))",
    lanes=4,
    matmul_rows=2,
    depthwise_rows=2,
    vector="floats",
    load="*(const floats *)({0})",
    store="*(floats *)({0}) = {1}",
    splat="((floats){{{0}, {0}, {0}, {0}}})",
    add="{0} + {1}",
    fma="{0} * {1} + {2}",
    at_least="CHOOSE({0} > {1}, {0}, {1})",
    at_most="CHOOSE({0} < {1}, {0}, {1})",
)

ISAS = (AVX512, AVX2, NEON, NEON32, PORTABLE)
