"""The int8 kernel table: one row for each way to multiply bytes, the fastest first.

A step covers eight products per row and column. `weights` holds two words for each of a panel's
columns, and `rowN + at` two for each row. All rows of the table give the same sums.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from torchferry.kernels.isa import AVX2, AVX512, NEON, NEON32, PORTABLE, Isa
from torchferry.kernels.microkernels import Tile
from torchferry.kernels.tiling import PANEL

Lines = Iterator[str]


@dataclass(frozen=True)
class Dot:
    name: str
    isa: Isa
    rows: int
    step: Callable[[Tile], Lines]
    """It adds to variables named dotROW_VECTOR."""
    is_signed: bool
    """Whether it takes activations from -128 to 127, or else from 0 to 255."""
    feature: str = "0"
    vectors_per_total: int = 1
    rows_per_vector: int = 1
    total: Callable[[int, int], str] = "dot{}_{}".format
    """The finished sums of a row's vector of columns."""


def _vnni_step(tile: Tile) -> Lines:
    for word in (0, 1):
        yield "{"
        for vector in tile.vectors:
            place = f"weights + {word * PANEL} + {tile.in_panels(vector)}"
            yield f"__m512i weight{vector} = _mm512_loadu_si512({place});"
        for row in tile.rows:
            yield f"__m512i value{row} = (__m512i)_mm512_set1_ps(row{row}[at + {word}]);"
            for vector in tile.vectors:
                dot = f"dot{row}_{vector}"
                operands = f"(__m512i){dot}, value{row}, weight{vector}"
                yield f"{dot} = (ints)_mm512_dpbusd_epi32({operands});"
        yield "}"


def _avx2_step(tile: Tile) -> Lines:
    for word in (0, 1):
        yield "{"
        for vector in (0, 1):
            place = f"weights + {word * PANEL + vector * 8}"
            yield f"__m256i weight{vector} = _mm256_loadu_si256((const void *)({place}));"
        for row in tile.rows:
            yield f"__m256i value{row} = (__m256i)_mm256_set1_ps(row{row}[at + {word}]);"
            for vector in (0, 1):
                pairs = f"_mm256_maddubs_epi16(value{row}, weight{vector})"
                fours = f"_mm256_madd_epi16({pairs}, _mm256_set1_epi16(1))"
                yield f"dot{row}_{vector} += (ints){fours};"
                # Else the compiler regroups the sums, and runs out of registers.
                yield f'__asm__("" : "+x"(dot{row}_{vector}));'
        yield "}"


def _portable_step(tile: Tile) -> Lines:
    yield "for (int byte = 0; byte < 8; byte++) {"
    for vector in range(4):
        words = f"*(const words *)(weights + byte / 4 * {PANEL} + {vector * 4})"
        yield f"ints weight{vector} = (ints)({words} << (24 - byte % 4 * 8)) >> 24;"
        for row in tile.rows:
            yield f"dot{row}_{vector} += weight{vector} * ((const uint8_t *)(row{row} + at))[byte];"
    yield "}"


def _arm_row(row: int) -> str:
    return f"vld1_s8((const int8_t *)(row{row} + at))"


def _arm_columns(body: Callable[[int], Lines]) -> Lines:
    """Runs `body` on each four columns, whose two words are `first` and `second`."""
    for vector in range(4):
        yield "{"
        for name, start in (("first", 0), ("second", PANEL)):
            yield f"int8x16_t {name} = vld1q_s8((const int8_t *)(weights + {start + vector * 4}));"
        yield from body(vector)
        yield "}"
        if vector % 2:
            yield '__asm__ volatile("" ::: "memory"); /* all weights at once would not fit */'


def _neon_step(tile: Tile) -> Lines:
    def multiply(vector: int) -> Lines:
        for row in tile.rows:
            early, late = f"value{row}_0", f"value{row}_1"
            low = f"vmull_s8(vget_low_s8(first), vget_low_s8({early}))"
            pairs = (
                f"vmlal_s8({low}, vget_low_s8(second), vget_low_s8({late}))",
                f"vmlal_high_s8(vmull_high_s8(first, {early}), second, {late})",
            )
            for half, pair in enumerate(pairs):
                dot = f"dot{row}_{2 * vector + half}"
                yield f"{dot} = vpadalq_s16({dot}, {pair});"

    for row in tile.rows:
        for word in (0, 1):
            yield f"int8x16_t value{row}_{word} = (int8x16_t)vld1q_dup_f32(row{row} + at + {word});"
            # Knowing its halves to be equal, the compiler would move the weights' halves about.
            yield f'__asm__("" : "+w"(value{row}_{word}));'
    yield from _arm_columns(multiply)


def _neon32_step(tile: Tile) -> Lines:
    def multiply(vector: int) -> Lines:
        for half, part in enumerate(("low", "high")):
            early = f"vmull_s8(vget_{part}_s8(first), value0)"
            dot = f"dot0_{2 * vector + half}"
            yield f"{dot} = vpadalq_s16({dot}, vmlal_s8({early}, vget_{part}_s8(second), value1));"

    for word in (0, 1):
        yield f"int8x8_t value{word} = (int8x8_t)vld1_dup_f32(row0 + at + {word});"
    yield from _arm_columns(multiply)


def _dotprod_step(tile: Tile) -> Lines:
    def multiply(vector: int) -> Lines:
        for lane, weight in enumerate(("first", "second")):
            for row in tile.rows:
                dot = f"dot{row}_{vector}"
                yield f"TF_DOT_LANE({dot}, {weight}, value{row}, {lane});"

    for row in tile.rows:
        yield f"int8x8_t value{row} = {_arm_row(row)};"
    yield from _arm_columns(multiply)


def _i8mm_step(tile: Tile) -> Lines:
    """Each vector of sums is two rows by two columns."""

    def multiply(vector: int) -> Lines:
        for half in (0, 1):
            columns = f"(int8x16_t)vzip{half + 1}q_s32((int32x4_t)first, (int32x4_t)second)"
            yield f"int8x16_t columns{half} = {columns};"
            for row in tile.rows[::2]:
                dot = f"dot{row}_{2 * vector + half}"
                yield f"TF_DOT_MATRICES({dot}, pair{row}, columns{half});"

    for row in tile.rows[::2]:
        below = min(row + 1, tile.rows[-1])
        yield f"int8x16_t pair{row} = vcombine_s8({_arm_row(row)}, {_arm_row(below)});"
    yield from _arm_columns(multiply)


def _i8mm_total(row: int, vector: int) -> str:
    left, right = (f"(int64x2_t)dot{row - row % 2}_{2 * vector + half}" for half in (0, 1))
    return f"(ints)vzip{row % 2 + 1}q_s64({left}, {right})"


def _neon_total(row: int, vector: int) -> str:
    return f"vpaddq_s32(dot{row}_{2 * vector}, dot{row}_{2 * vector + 1})"


def _neon32_total(row: int, vector: int) -> str:
    dots = (f"dot{row}_{2 * vector + half}" for half in (0, 1))
    halves = (f"vpadd_s32(vget_low_s32({dot}), vget_high_s32({dot}))" for dot in dots)
    return f"vcombine_s32({', '.join(halves)})"


def neon_with(feature: str) -> Isa:
    includes = f'{NEON.includes}#include "arm_dots.h"\n'
    return replace(NEON, attributes=f'TF_ARM_WITH("{feature}")', includes=includes)


VNNI = replace(AVX512, attributes=AVX512.attributes.replace("fma", "fma,avx512vnni"))
DOTS = (
    Dot("vnni", VNNI, 6, _vnni_step, is_signed=False, feature="TF_VNNI"),
    Dot("avx2", AVX2, 5, _avx2_step, is_signed=False),
    Dot("i8mm", neon_with("i8mm"), 4, _i8mm_step, True, "TF_I8MM", 2, 2, _i8mm_total),
    Dot("dotprod", neon_with("dotprod"), 5, _dotprod_step, True, "TF_DOTPROD"),
    Dot("neon", NEON, 2, _neon_step, is_signed=True, vectors_per_total=2, total=_neon_total),
    Dot("neon32", NEON32, 1, _neon32_step, True, vectors_per_total=2, total=_neon32_total),
    Dot("portable", PORTABLE, 2, _portable_step, is_signed=False),
)
