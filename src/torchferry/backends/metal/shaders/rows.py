"""Shaders that give each row of a matrix a group of threads."""

import math
from collections.abc import Iterator, Sequence

from torchferry.backends.gpu.shader import Shader, threads_for
from torchferry.backends.metal.shaders.function import Function
from torchferry.ir.index import Symbol
from torchferry.ir.nodes import LayerNorm, Softmax

THREAD_COLUMNS = 16


def rows_shaders(node: Softmax | LayerNorm, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    function, (rows, columns) = Function(symbols, node.output), node.input.shape[-2:]
    function.pointers(input=node.input, out=node.output)
    function.integers(columns=columns, row_stride=node.input.strides[-2])
    # Without SIMD groups every thread reads every other's total, so their number is bounded too.
    threads = threads_for(min(columns.most // THREAD_COLUMNS, 2 * math.isqrt(columns.most)))
    if isinstance(node, Softmax):
        yield function.shader("softmax", "softmax shader", [rows], threads, columns)
        return
    function.pointers(weight=node.weight, bias=node.bias)
    function.floats(epsilon=node.epsilon)
    yield function.shader("layer_norm", "layer norm shader", [rows], threads, columns)
