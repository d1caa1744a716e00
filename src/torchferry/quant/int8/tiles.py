"""Generates the register tiles of int8 matmuls."""

from itertools import chain

from torchferry.kernels.microkernels import Tile, indented, tile_shapes, tiles_fields
from torchferry.kernels.tiling import PANEL
from torchferry.quant.int8.dots import Dot, Lines
from torchferry.quant.int8.packing import HEADER_WORDS


class _Int8Tile(Tile):
    def __init__(self, dot: Dot, rows: int, columns: int) -> None:
        super().__init__(dot.isa, rows, columns)
        self.dot = dot

    def matmul(self) -> Lines:
        dot = self.dot
        with_header = f"tile->weights + {HEADER_WORDS * PANEL}"
        yield from self.opening(f"int8_{self.size}", with_header)
        for row in self.rows[:: dot.rows_per_vector]:
            for vector in range(len(self.vectors) * dot.vectors_per_total):
                yield f"ints dot{row}_{vector} = {{0}};"
        yield "for (int64_t taps = tile->taps; taps; taps--, rows += tile->tap_stride) {"
        for row in self.rows:
            yield f"const float *row{row} = rows[{row}] + {HEADER_WORDS};"
        yield "ONE_STEP_AT_A_TIME"
        yield f"for (int64_t at = 0; at < tile->depth; at += 2, weights += {2 * PANEL}) {{"
        yield from self.fetch_ahead(2)
        yield from dot.step(self)
        yield "}"
        yield "}"
        yield from self._rescaled()
        yield from self.add_initial()
        yield from self.finish("corner")
        yield "}"
        yield "}"

    def _rescaled(self) -> Lines:
        for row in self.rows:
            yield f"const tf_record *record{row} = (const tf_record *)tile->rows[top + {row}];"
            for vector in self.vectors:
                total, panel = self.dot.total(row, vector), self.in_panels(vector)
                value = f"rescaled({total}, record{row}, tile->weights + {panel})"
                yield f"{self.isa.vector} sum{row}_{vector} = ({self.isa.vector})({value});"


def int8_unit(dot: Dot) -> str:
    shapes = tile_shapes(dot.isa, dot.rows, has_halves=False)
    lines = [
        f"#define LOWEST_LEVEL {'(-128)' if dot.is_signed else 0}",
        '#include "int8_rows.h"',
        *(line for shape in chain(*shapes) for line in _Int8Tile(dot, *shape).matmul()),
        f"const tf_int8_kernels tf_int8_{dot.name} = {{",
        ".tiles = {",
        f".header_words = {HEADER_WORDS},",
        *tiles_fields(dot.isa, "int8", shapes),
        "},",
        ".widen_range = widen_range,",
        ".quantize = quantize,",
        "};",
    ]
    return dot.isa.vector_unit(indented(lines))
