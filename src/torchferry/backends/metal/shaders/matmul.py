"""Shaders for matmul and convolution. They read the weights as they are packed for the CPU.

A weight format keeps its parts in its own folder: matmul.metal.jinja, and input.metal.jinja if it
quantizes the input.
"""

from collections.abc import Iterator, Sequence

from torchferry.backends.gpu.shader import Declined, Shader, parts, threads_for
from torchferry.backends.metal.shaders.function import Function
from torchferry.ir.index import Index, Symbol, maximum, minimum, product
from torchferry.ir.nodes import Matmul, QuantizeInput
from torchferry.ir.value import Value
from torchferry.kernels.tiling import PANEL
from torchferry.quant import kernels_of

TILE = 32
"""The rows, columns and depth of a tile: also the CPU's band of rows, and a block of weights."""
TILE_THREADS = 64
MOST_VECTOR_ROWS = 4
"""With so few rows a tile would be mostly empty, so each is multiplied on its own."""
MOST_SLICES = 16
SLICE_DEPTH = 64
RANGE_TERMS = 32
"""For each thread that finds the range of a quantized matmul's input."""


def _template_of(format: str, name: str) -> str:
    path = kernels_of(format).folder / name
    if not path.with_suffix(".metal.jinja").exists():
        raise Declined(f"there is no shader for weights in {format}")
    return str(path)


def _kind(node: Matmul) -> str:
    label = f"{kernels_of(node.quantization.format).label} " if node.quantization else ""
    what = "convolution" if node.window else "matmul"
    return f"{label}{'depthwise ' * node.is_depthwise}{what} shader"


def _declare_input(function: Function, node: Matmul) -> None:
    """What the macro `element` of operands.metal.jinja reads."""
    _, rows, _ = node.matrices
    function.pointers(input=node.input)
    function.integers(rows=rows, depth=node.depth, terms=node.depth * node.taps)
    shape, strides = node.input.shape, node.input.strides
    if node.window is None:
        function.integers(group_stride=strides[0], row_stride=strides[1])
        return
    function.integers(height=shape[1], width=shape[2], group_stride=node.depth)
    function.integers(out_height=node.shape[1], out_width=node.shape[2])
    function.integers(image_stride=strides[0], line_stride=strides[1], pixel_stride=strides[2])


def _declared(node: Matmul, symbols: Sequence[Symbol]) -> Function:
    function, epilogue = Function(symbols, node.output), node.epilogue
    _declare_input(function, node)
    panel_stride = product(node.weights.shape[2:])
    if not node.is_depthwise:
        function.integers(panels=node.weights.shape[1], panel_stride=panel_stride)
    if quantization := node.quantization:
        function.types[node.weights.value] = "uint"
        function.pointers(scales=quantization.scales, workspace=quantization.workspace)
    function.pointers(
        weights=node.weights, bias=node.bias, residual=epilogue.residual, out=node.output
    )
    function.integers(columns=node.matrices[2], out_columns=node.shape[-1])
    function.floats(low=epilogue.low, high=epilogue.high)
    return function


def _shader(
    node: Matmul, symbols: Sequence[Symbol], base: str, groups: Sequence[Index], threads: int
) -> Shader:
    function, finish = _declared(node, symbols), node.epilogue.finish
    format = node.quantization and node.quantization.format
    outputs = {"depthwise": threads, "vector": PANEL, "tiled": TILE * TILE}[base]
    return function.shader(
        _template_of(format, "matmul") if format else base,
        _kind(node),
        groups,
        threads,
        Index.of(1 if node.is_depthwise else node.depth) * node.taps * outputs,
        node=node,
        finish=finish and function.statements(lambda w: f"result = {w.expr(finish)};"),
        base=base,
        TILE=TILE,
        **(kernels_of(format).constants if format else {}),
    )


def _range_shader(node: Matmul, format: str, workspace: Value, symbols: Sequence[Symbol]) -> Shader:
    """As on the CPU, each row has a range, unless taps mix several rows: then each image has."""
    function, (groups, units, _) = Function(symbols, workspace), node.matrices
    length = node.depth
    if node.taps > 1:
        units, length = node.input.shape[0], product(node.input.shape[1:3]) * node.depth
    _declare_input(function, node)
    function.pointers(workspace=workspace)
    function.integers(units=units, unit_size=length)
    threads = threads_for(length.most // RANGE_TERMS)
    template = _template_of(format, "input")
    return function.shader(template, _kind(node), [units, 1, groups], threads, length, node=node)


def _fewest(rows: Index, symbols: Sequence[Symbol]) -> int:
    """Bounds would be too loose: a shader that never runs cannot be self-tested."""
    return rows.evaluate({symbol.name: max(symbol.bounds[0], 1) for symbol in symbols})


def matmul_shaders(node: Matmul, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    groups, rows, columns = node.matrices
    if node.is_depthwise:
        threads = threads_for(node.output.count.most)
        yield _shader(node, symbols, "depthwise", [parts(node.output.count, threads)], threads)
        return
    if (quantization := node.quantization) and quantization.workspace:
        yield _range_shader(node, quantization.format, quantization.workspace, symbols)
    is_tall = Index.of(1)
    if _fewest(rows, symbols) <= MOST_VECTOR_ROWS:
        is_tall = minimum(maximum(rows - MOST_VECTOR_ROWS, 0), 1)
        slices = threads_for(node.depth.most * node.taps // SLICE_DEPTH, MOST_SLICES)
        grid = parts(columns, PANEL), rows, groups * (1 - is_tall)
        yield _shader(node, symbols, "vector", grid, PANEL * slices)
    if is_tall != 0:
        grid = parts(columns, TILE), parts(rows, TILE), groups * is_tall
        yield _shader(node, symbols, "tiled", grid, TILE_THREADS)


def quantize_shaders(node: QuantizeInput, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    function, (rows, depth) = Function(symbols, node.output), node.input.shape[-2:]
    kernels = kernels_of(node.format)
    block = (kernels.input and kernels.input.block) or depth.most
    count = parts(depth, block)
    function.pointers(input=node.input, out=node.output)
    function.integers(rows=rows, depth=depth, blocks=count, row_stride=node.input.strides[-2])
    band = minimum(rows, TILE) * count
    threads = threads_for(band.most, TILE_THREADS)
    yield function.shader(
        _template_of(node.format, "input"),
        "quantizing shader",
        [parts(band, threads), parts(rows, TILE)],
        threads,
        threads * block,
        TILE=TILE,
        **kernels.constants,
    )
