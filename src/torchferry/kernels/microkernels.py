"""Generates the register-tile microkernels of an instruction set."""

from collections.abc import Iterator

from torchferry.kernels.isa import Isa
from torchferry.kernels.tiling import PANEL

UNROLL = 4
Lines = Iterator[str]


class Tile:
    """The C of one tile: `rows` by `columns` sums, each vector in a variable of its own."""

    def __init__(self, isa: Isa, rows: int, columns: int = PANEL) -> None:
        self.isa = isa
        self.size = f"{rows}x{columns}"
        self.rows = range(rows)
        self.vectors = range(columns // isa.lanes)

    def opening(self, name: str, weights: str) -> Lines:
        """Opens a product's function, and its loop over tiles."""
        yield f"static TF_TARGET void {name}(const tf_tile *tile) {{"
        yield "ONE_STEP_AT_A_TIME"
        yield "for (int64_t index = 0; index < tile->count; index++) {"
        yield f"const int64_t top = index * {len(self.rows)}, corner = top * tile->out_stride;"
        yield f"const float *weights = {weights};"
        yield "uintptr_t upcoming = tile->upcoming + (index & 3) * tile->upcoming_step;"
        yield "const float *const *rows = tile->rows + top;"
        yield "/* Rows of a tile lie too far apart for the processor to foresee. */"
        for row in self.rows:
            yield f"__builtin_prefetch(tile->out + corner + {row} * tile->out_stride, 1);"
        yield "if (tile->residual) {"
        for row in self.rows:
            yield f"__builtin_prefetch(tile->residual + corner + {row} * tile->out_stride);"
        yield "}"

    def product(self) -> Lines:
        yield from self.opening(f"product_{self.size}", "tile->weights")
        yield "/* From zero: small terms added to a large sum, one by one, would lose digits. */"
        for row in self.rows:
            for vector in self.vectors:
                yield f"{self.isa.vector} sum{row}_{vector} = {self.isa.splat.format('0')};"
        yield "for (int64_t taps = tile->taps; taps; taps--, rows += tile->tap_stride) {"
        for row in self.rows:
            yield f"const float *row{row} = rows[{row}];"
        yield "int64_t at = tile->row_offset, end = at + tile->depth;"
        yield "ONE_STEP_AT_A_TIME"
        yield f"for (; at + {UNROLL} <= end; at += {UNROLL}, weights += {UNROLL * PANEL}) {{"
        yield "__builtin_prefetch((const void *)upcoming, 0, 2);"
        yield f"upcoming += {PANEL} * sizeof(float);"
        yield from self._steps_by_lane() if self.isa.fma_by_lane else self._steps(UNROLL)
        yield "}"
        yield "ONE_STEP_AT_A_TIME"
        yield f"for (; at < end; at++, weights += {PANEL}) {{"
        yield from self._steps(1)
        yield "}"
        yield "}"
        yield from self._add("tile->initial + (top + {row}) * tile->initial_stride")
        yield from self.finish("corner")
        yield "}"
        yield "}"

    def depthwise(self) -> Lines:
        yield f"static TF_TARGET void depthwise_{self.size}(const tf_tile *tile) {{"
        yield "const int64_t channels = tile->depth, tap_stride = tile->tap_stride;"
        yield f"for (int64_t next = 0; next < channels; next += {PANEL}) {{"
        yield "/* The last panel overlaps the one before it, so that it is whole. */"
        yield f"int64_t at = tf_min(next, channels - {PANEL});"
        yield "const float *weights = tile->weights + at;"
        yield "const float *const *rows = tile->rows;"
        yield from self._start("tile->initial + at")
        yield "ONE_STEP_AT_A_TIME"
        yield "for (int64_t taps = tile->taps; taps; taps--, rows += tap_stride) {"
        yield from self._load_weights(0)
        for row in self.rows:
            for vector in self.vectors:
                value = self._load(f"rows[{row}] + at", vector)
                yield self._accumulate(self.isa.fma, value, row, vector)
        yield "weights += channels;"
        yield "}"
        yield from self.finish("at")
        yield "}"
        yield "}"

    def _load(self, pointer: str, vector: int) -> str:
        return self.isa.load.format(f"{pointer} + {vector * self.isa.lanes}")

    def _accumulate(self, fma: str, value: str, row: int, vector: int, lane: int = 0) -> str:
        total = f"sum{row}_{vector}"
        return f"{total} = {fma.format(value, f'weight{vector}', total, lane)};"

    def _start(self, pointer: str) -> Lines:
        for row in self.rows:
            for vector in self.vectors:
                value = self._load(pointer.format(row=row), vector)
                yield f"{self.isa.vector} sum{row}_{vector} = {value};"

    def _add(self, pointer: str) -> Lines:
        for row in self.rows:
            for vector in self.vectors:
                total, value = f"sum{row}_{vector}", self._load(pointer.format(row=row), vector)
                yield f"{total} = {self.isa.add.format(total, value)};"

    def _load_weights(self, step: int) -> Lines:
        for vector in self.vectors:
            value = self._load(f"weights + {step * PANEL}", vector)
            yield f"{self.isa.vector} weight{vector} = {value};"

    def _steps(self, count: int) -> Lines:
        for step in range(count):
            yield "{"
            yield from self._load_weights(step)
            for row in self.rows:
                value = self.isa.splat.format(f"row{row}[at + {step}]")
                yield f"{self.isa.vector} value{row} = {value};"
                for vector in self.vectors:
                    yield self._accumulate(self.isa.fma, f"value{row}", row, vector)
            yield "}"

    def _steps_by_lane(self) -> Lines:
        assert self.isa.fma_by_lane
        assert self.isa.lanes == UNROLL
        for row in self.rows:
            yield f"{self.isa.vector} values{row} = {self._load(f'row{row} + at', 0)};"
        for lane in range(UNROLL):
            yield "{"
            yield from self._load_weights(lane)
            for vector in self.vectors:
                for row in self.rows:
                    yield self._accumulate(self.isa.fma_by_lane, f"values{row}", row, vector, lane)
            yield "}"

    def finish(self, column: str) -> Lines:
        isa = self.isa
        yield "const int64_t stride = tile->out_stride;"
        yield "if (tile->residual) {"
        yield from self._add(f"tile->residual + {{row}} * stride + {column}")
        yield "}"
        yield f"float *out = tile->out + {column};"
        yield f"{isa.vector} low = {isa.splat.format('tile->low')};"
        yield f"{isa.vector} high = {isa.splat.format('tile->high')};"
        for row in self.rows:
            for vector in self.vectors:
                total = f"sum{row}_{vector}"
                yield f"{total} = {isa.at_least.format('low', total)};"
                place = f"out + {row} * stride + {vector * isa.lanes}"
                yield isa.store.format(place, isa.at_most.format("high", total)) + ";"


def indented(lines: Lines | list[str]) -> str:
    """Lay out C that has one statement or brace per line."""
    text, depth = [], 0
    for line in lines:
        depth -= line.startswith("}")
        text.append(f"{'    ' * depth}{line}\n")
        depth += line.endswith("{")
    return "".join(text)


def microkernel_unit(isa: Isa) -> str:
    products = range(1, isa.product_rows + 1)
    depthwises = range(1, isa.depthwise_rows + 1)

    def names(kind: str, heights: range, columns: int) -> str:
        return f"{{{', '.join(f'{kind}_{rows}x{columns}' for rows in heights)}}}"

    lines = [
        '#include "rows.h"',
        *(line for rows in products for line in Tile(isa, rows).product()),
        *(line for rows in products for line in Tile(isa, rows, PANEL // 2).product()),
        *(line for rows in depthwises for line in Tile(isa, rows).depthwise()),
        f"const tf_microkernels tf_microkernels_{isa.name} = {{",
        ".product = {",
        f".rows = {isa.product_rows},",
        f".whole = {names('product', products, PANEL)},",
        f".half = {names('product', products, PANEL // 2)},",
        "},",
        f".depthwise_rows = {isa.depthwise_rows},",
        f".depthwise = {names('depthwise', depthwises, PANEL)},",
        ".scale_and_mask = scale_and_mask,",
        ".softmax = softmax,",
        ".layer_norm = layer_norm,",
        "};",
    ]
    return isa.unit(isa.includes + indented(lines))
