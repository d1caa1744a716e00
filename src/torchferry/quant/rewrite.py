"""The pass that quantizes a graph's weights. All that it knows of a format is its row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, as_shape, axes_of, minimum
from torchferry.ir.nodes import Map, Matmul, Node, Quantization, QuantizeInput
from torchferry.ir.scalar import Expr, Load, Lookup
from torchferry.ir.value import Value, View
from torchferry.kernels.tiling import PANEL, PANEL_LAYOUT
from torchferry.quant.format import Kernels, Kind, Layer, Numbers, Place, Stored, WeightFormat
from torchferry.quant.grouped_query import shared_projections


def _weights_of(node: Matmul) -> Numbers | None:
    """As [group, tap, depth, column]. A convolution over few channels has none worth quantizing."""
    data, has_few_channels = node.weights.value.data, node.is_depthwise or node.input.must_be_dense
    if data is None or not data.size or node.keeps_float or has_few_channels:
        return None
    return data.reshape(len(data), node.taps, -1, data.shape[2])


def _kind_of(node: Matmul) -> Kind:
    return Kind.CONVOLUTION if node.window else Kind.LINEAR if node.shape[0] == 1 else Kind.BATCHED


def _as_weights(table: Value) -> Numbers:
    assert table.data is not None
    return table.data.T[None, None]


def _is_lookup(part: Expr | View) -> bool:
    """Of an embedding's row, by an index that comes from data."""
    if not isinstance(part, Load) or not part.value.is_embedding or part.value.keeps_float:
        return False
    return any(isinstance(atom, Lookup) for atom in part.indices[0].atoms)


def _are_equal(first: Numbers, second: Numbers) -> bool:
    """A few columns at a time, so that unequal ones part early."""
    parts = (np.s_[..., at : at + 64] for at in range(0, first.shape[-1], 64))
    return first.shape == second.shape and all(np.array_equal(first[p], second[p]) for p in parts)


def _dequantizing(node: Matmul, format: WeightFormat, stored: Stored) -> Iterator[Node]:
    """A map writes the panels that the float32 matmul reads."""
    groups, terms, columns = node.weights.shape
    shape = as_shape((groups, (columns + (PANEL - 1)) // PANEL, terms, PANEL))
    group, panel, term, lane = axes_of(shape)
    column = minimum(panel * PANEL + lane, columns - 1)
    place = Place(group, term // stored.depth, term % stored.depth, column)
    panels = Value(f"{node.output.name}_dequantized", DType.float32, shape, layout=PANEL_LAYOUT)
    yield Map(output=panels, body=format.dequantize(stored, place), origins=node.origins)
    yield replace(node, weights=View.of(panels, must_be_dense=True))


class _Quantizer:
    def __init__(self, graph: Graph, format: WeightFormat) -> None:
        self.format = format
        lookups = (one for node in graph.nodes for one in node.accesses() if _is_lookup(one))
        self.tables = [
            table
            for table in dict.fromkeys(lookup.value for lookup in lookups)
            if format.finest.takes(Layer(Kind.EMBEDDING, *_as_weights(table).shape))
        ]
        self.sensitive = shared_projections(graph) if format.for_sensitive_layers else set()
        self.stored: dict[tuple[Value, WeightFormat, int], Stored | None] = {}
        self.inputs: dict[tuple[View, WeightFormat], View] = {}

    def _stored(self, source: Value, weights: Numbers, format: WeightFormat) -> Stored | None:
        key = source, format, weights.shape[1]
        if key not in self.stored:
            self.stored[key] = format.stored(f"{source.name}_{weights.shape[1]}", weights)
        return self.stored[key]

    def _lookup(self, part: Expr) -> Expr:
        if isinstance(part, Load) and part.value in self.tables and _is_lookup(part):
            format, zero, (row, at) = self.format.finest, Index.of(0), part.indices
            if stored := self._stored(part.value, _as_weights(part.value), format):
                return format.dequantize(stored, Place(zero, zero, at, row))
        return part

    def _with_kernels(
        self, node: Matmul, format: WeightFormat, kernels: Kernels, stored: Stored
    ) -> Iterator[Node]:
        input, workspace, scales = node.input, None, None
        if kernels.input:
            words = Value(f"{node.output.name}_input", DType.int32, kernels.input.words(node))
            if not kernels.input.function:
                workspace = words
            elif (input, format) not in self.inputs:
                self.inputs[input, format] = View.of(words)
                yield QuantizeInput(
                    output=words, input=input, format=format.name, origins=node.origins
                )
        if stored.scales and kernels.reads_scales:
            scales = View.of(stored.scales, must_be_dense=True)
        yield replace(
            node,
            input=self.inputs.get((input, format), input),
            weights=View.of(stored.weights, must_be_dense=True),
            quantization=Quantization(format.name, scales, workspace),
        )

    def _product(self, node: Matmul) -> Iterator[Node]:
        weights = _weights_of(node)
        if weights is None or not self.format.takes(Layer(_kind_of(node), *weights.shape)):
            return iter([node])
        tied = next((one for one in self.tables if _are_equal(_as_weights(one), weights)), None)
        format = self.format.finest if tied or node.output in self.sensitive else self.format
        if not (stored := self._stored(tied or node.weights.value, weights, format)):
            return iter([node])
        if format.kernels:
            return self._with_kernels(node, format, format.kernels, stored)
        return _dequantizing(node, format, stored)

    def quantized(self, node: Node) -> Iterator[Node]:
        if any(value in self.tables for value in node.reads()):
            node = node.rewritten(lambda expr: expr.transformed(self._lookup), lambda view: view)
        return self._product(node) if isinstance(node, Matmul) else iter([node])


def quantize_weights(graph: Graph, format: WeightFormat) -> Graph:
    """A layer that is tied to an embedding shares its bytes, and layers that read one input share
    its quantizing."""
    if format.rewrite:
        return format.rewrite(graph)
    quantizer = _Quantizer(graph, format)
    return graph.with_nodes(new for node in graph.nodes for new in quantizer.quantized(node))
