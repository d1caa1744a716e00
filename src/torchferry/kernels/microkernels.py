"""Generates the register-tile microkernels of an instruction set."""

from collections.abc import Iterator
from itertools import chain

from torchferry.kernels.isa import Isa
from torchferry.kernels.tiling import PANEL

Lines = Iterator[str]


class Tile:
    """The C of one tile: `rows` by `columns` sums, each vector in a variable of its own."""

    def __init__(self, isa: Isa, rows: int, columns: int = PANEL) -> None:
        self.isa = isa
        self.size = f"{rows}x{columns}"
        self.rows = range(rows)
        self.vectors = range(columns // isa.lanes)
        self.panels = range(-(-columns // PANEL))

    def in_panels(self, vector: int) -> str:
        """Where a vector's weights lie, from those of the first."""
        panel, column = divmod(vector * self.isa.lanes, PANEL)
        return f"{panel} * tile->panel_stride + {column}"

    def opening(self, name: str, weights: str) -> Lines:
        """Opens a matmul's function, and its loop over tiles."""
        yield f"static TF_TARGET void {name}(const tf_tile *tile) {{"
        yield "uintptr_t upcoming = tile->upcoming;"
        yield "ONE_STEP_AT_A_TIME"
        yield "for (int64_t index = 0; index < tile->count; index++) {"
        yield f"const int64_t top = index * {len(self.rows)}, corner = top * tile->out_stride;"
        yield f"const float *weights = {weights};"
        yield "const float *const *rows = tile->rows + top;"
        yield "/* Rows of a tile lie too far apart for the processor to foresee. */"
        places = [f"{r} * tile->out_stride + {p * PANEL}" for r in self.rows for p in self.panels]
        yield "if (!tile->is_out_cached) {"
        yield from (f"__builtin_prefetch(tile->out + corner + {place}, 1);" for place in places)
        yield "}"
        yield "if (tile->residual) {"
        yield from (f"__builtin_prefetch(tile->residual + corner + {place});" for place in places)
        yield "}"

    def fetch_ahead(self, steps: int) -> Lines:
        for panel in self.panels:
            place = f"upcoming + {panel} * tile->panel_stride * sizeof(float)"
            yield f"__builtin_prefetch((const void *)({place}), 0, 2);"
        yield f"upcoming += {steps} * tile->upcoming_step;"

    def matmul(self) -> Lines:
        yield from self.opening(f"matmul_{self.size}", "tile->weights")
        yield "/* From zero: small terms added to a large sum, one by one, would lose digits. */"
        for row in self.rows:
            for vector in self.vectors:
                yield f"{self.isa.vector} sum{row}_{vector} = {self.isa.splat.format('0')};"
        yield "for (int64_t taps = tile->taps; taps; taps--, rows += tile->tap_stride) {"
        for row in self.rows:
            yield f"const float *row{row} = rows[{row}];"
        yield "int64_t at = tile->row_offset, end = at + tile->depth;"
        yield "ONE_STEP_AT_A_TIME"
        unroll = self.isa.unroll
        yield f"for (; at + {unroll} <= end; at += {unroll}, weights += {unroll * PANEL}) {{"
        yield from self.fetch_ahead(unroll)
        yield from self._steps_by_lane() if self.isa.fma_by_lane else self._steps(unroll)
        yield "}"
        if unroll > 1:
            yield "ONE_STEP_AT_A_TIME"
            yield f"for (; at < end; at++, weights += {PANEL}) {{"
            yield from self._steps(1)
            yield "}"
        yield "}"
        yield from self.add_initial()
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

    def _is_masked(self, vector: int) -> bool:
        return bool(self.isa.masked_load) and vector == self.vectors[-1]

    def _load_columns(self, pointer: str, vector: int) -> str:
        """From a row that may end within the tile."""
        template = self.isa.masked_load if self._is_masked(vector) else self.isa.load
        return str(template).format(f"{pointer} + {vector * self.isa.lanes}")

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
                total = f"sum{row}_{vector}"
                value = self._load_columns(pointer.format(row=row), vector)
                yield f"{total} = {self.isa.add.format(total, value)};"

    def _load_weights(self, step: int) -> Lines:
        for vector in self.vectors:
            value = self.isa.load.format(f"weights + {step * PANEL} + {self.in_panels(vector)}")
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
        assert self.isa.lanes == self.isa.unroll
        for row in self.rows:
            yield f"{self.isa.vector} values{row} = {self._load(f'row{row} + at', 0)};"
        for lane in range(self.isa.unroll):
            yield "{"
            yield from self._load_weights(lane)
            for vector in self.vectors:
                for row in self.rows:
                    yield self._accumulate(self.isa.fma_by_lane, f"values{row}", row, vector, lane)
            yield "}"

    def add_initial(self) -> Lines:
        yield "if (tile->initial) {"
        yield from self._add("tile->initial + (top + {row}) * tile->initial_stride")
        yield "}"

    def finish(self, column: str) -> Lines:
        isa = self.isa
        yield "const int64_t stride = tile->out_stride;"
        yield "if (tile->residual) {"
        yield from self._add(f"tile->residual + {{row}} * stride + {column}")
        yield "}"
        sums = [(row, v, f"sum{row}_{v}") for row in self.rows for v in self.vectors]
        for bound, limit, open_end in (("low", isa.at_least, "-"), ("high", isa.at_most, "")):
            yield f"if (tile->{bound} != {open_end}TF_INFINITY) {{"
            yield f"{isa.vector} {bound} = {isa.splat.format(f'tile->{bound}')};"
            yield from (f"{total} = {limit.format(bound, total)};" for _, _, total in sums)
            yield "}"
        yield f"float *out = tile->out + {column};"
        for row, vector, total in sums:
            store = isa.masked_store if self._is_masked(vector) else isa.store
            yield str(store).format(f"out + {row} * stride + {vector * isa.lanes}", total) + ";"


def indented(lines: Lines | list[str]) -> str:
    """Lay out C that has one statement or brace per line."""
    text, depth = [], 0
    for line in lines:
        depth -= line.startswith("}")
        text.append(f"{'    ' * depth}{line}\n")
        depth += line.endswith("{")
    return "".join(text)


def tile_shapes(isa: Isa, rows: int, has_halves: bool) -> list[list[tuple[int, int]]]:
    """The rows and columns of each tile of a tf_tiles, by panels and then by rows."""
    widths = [PANEL // 2, *range(PANEL, isa.matmul_panels * PANEL + 1, PANEL)]
    heights = range(1, rows + 1)
    return [[(r, width) for r in heights if width >= PANEL or has_halves] for width in widths]


def tiles_fields(isa: Isa, name: str, shapes: list[list[tuple[int, int]]]) -> Lines:
    yield f".rows = {len(shapes[-1])},"
    yield f".panels = {len(shapes) - 1},"
    yield f".has_masks = {int(bool(isa.masked_load))},"
    yield ".kernels = {"
    for own in shapes:
        yield f"{{{', '.join(f'{name}_{rows}x{columns}' for rows, columns in own) or 'NULL'}}},"
    yield "},"


def microkernel_unit(isa: Isa) -> str:
    shapes = tile_shapes(isa, isa.matmul_rows, has_halves=not isa.masked_load)
    depthwises = range(1, isa.depthwise_rows + 1)
    lines = [
        '#include "rows.h"',
        *(line for shape in chain(*shapes) for line in Tile(isa, *shape).matmul()),
        *(line for rows in depthwises for line in Tile(isa, rows).depthwise()),
        f"const tf_microkernels tf_microkernels_{isa.name} = {{",
        ".matmul = {",
        *tiles_fields(isa, "matmul", shapes),
        "},",
        f".depthwise_rows = {isa.depthwise_rows},",
        f".depthwise = {{{', '.join(f'depthwise_{rows}x{PANEL}' for rows in depthwises)}}},",
        ".weigh_scores = weigh_scores,",
        ".scale_rows = scale_rows,",
        ".softmax = softmax,",
        ".layer_norm = layer_norm,",
        "};",
    ]
    return isa.vector_unit(indented(lines))
