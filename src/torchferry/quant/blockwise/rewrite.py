"""Quantizes linear layers and embedding tables in blocks, as language models need."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import as_shape
from torchferry.ir.nodes import Blockwise, Node, Product, QuantizeBlocks
from torchferry.ir.scalar import Expr, Load, Lookup, apply, load
from torchferry.ir.value import Array, Value, View
from torchferry.kernels.tiling import PANEL
from torchferry.quant.blockwise import packing
from torchferry.quant.half.narrow import LEAST_COUNT
from torchferry.quant.int8.rewrite import LEAST_DEPTH, keeps_table_in_float

BITS = {"int8-blocks": 8, "int4": 4}
"""By mode."""
TABLE_BITS = 8


def _is_table_lookup(part: Expr) -> bool:
    if not isinstance(part, Load) or part.dtype != DType.float32 or part.value.data is None:
        return False
    data = part.value.data
    is_table = data.ndim == len(part.indices) == 2 and data.size >= LEAST_COUNT
    is_looked_up = any(isinstance(atom, Lookup) for atom in part.indices[0].atoms)
    return is_table and is_looked_up and data.shape[1] >= LEAST_DEPTH


def _tables_of(node: Node) -> list[Value]:
    """Only embeddings: other tables, such as those of rotary angles, have to be exact."""
    if keeps_table_in_float(node) or not any("embedding" in one.operator for one in node.origins):
        return []
    return [one.value for one in node.accesses() if isinstance(one, Load) and _is_table_lookup(one)]


def _columns_of(node: Node) -> Array | None:
    """A linear layer's weights, as [column, depth]."""
    if not isinstance(node, Product) or node.window or node.shape[0] != 1:
        return None
    data = node.weights.value.data
    if data is None or node.weights != View.of(node.weights.value) or not data.size:
        return None
    return data[0].T if data.shape[1] >= LEAST_DEPTH else None


def _shared_heads(graph: Graph) -> set[Value]:
    """The outputs of two equal layers that read one input with a third, at least twice as wide.

    Those are the keys and values of grouped-query attention: few weights, and many heads' errors.
    """
    readers: defaultdict[View, list[tuple[int, Value]]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node, Product) and (columns := _columns_of(node)) is not None:
            readers[node.input].append((len(columns), node.output))
    found: set[Value] = set()
    for layers in (own for own in readers.values() if len(own) == 3):
        widths, outputs = zip(*sorted(layers, key=lambda layer: layer[0]), strict=True)
        if widths[0] == widths[1] <= widths[2] // 2:
            found.update(outputs[:2])
    return found


def _are_equal(first: Array | None, second: Array) -> bool:
    if first is None or first.shape != second.shape:
        return False
    starts = range(0, len(first), 64)
    return all(np.array_equal(first[at : at + 64], second[at : at + 64]) for at in starts)


def _element(blocks: Value, scales: Value, part: Load) -> Expr:
    """Reads one weight out of the packed layout, at 8 bits."""
    row, at = part.indices
    block, lane = (row // PANEL, at // packing.DEPTH), row % PANEL
    level = load(blocks, (*block, (at % packing.DEPTH // 4 * PANEL + lane) * 4 + at % 4))
    step = load(blocks, (*block, lane + packing.DEPTH * PANEL)).to(DType.int32)
    whole = level.to(DType.int32) * apply("and", step, 255)
    return whole.to(DType.float32) * load(scales, (row,))


class _Quantizer:
    def __init__(self, graph: Graph, bits: int) -> None:
        self.bits = bits
        self.tables = list(dict.fromkeys(one for node in graph.nodes for one in _tables_of(node)))
        self.shared_heads = _shared_heads(graph)
        self.packed: dict[tuple[Value, int], tuple[Value, Value] | None] = {}
        self.inputs: dict[tuple[View, int], View] = {}

    def _pack(self, source: Value, columns: Array, bits: int) -> tuple[Value, Value] | None:
        if (source, bits) not in self.packed:
            packed = packing.pack(columns, bits)
            self.packed[source, bits] = packed and (
                Value.constant(f"{source.name}_int{bits}", packed.blocks, f"int{bits}-blocks"),
                Value.constant(f"{source.name}_scales", packed.scales),
            )
        return self.packed[source, bits]

    def _on_part(self, part: Expr) -> Expr:
        if isinstance(part, Load) and part.value in self.tables and _is_table_lookup(part):
            assert part.value.data is not None
            if packed := self._pack(part.value, part.value.data, TABLE_BITS):
                return _element(*packed, part)
        return part

    def _product(self, node: Product, columns: Array) -> Iterator[Node]:
        tied = next((table for table in self.tables if _are_equal(table.data, columns)), None)
        bits = TABLE_BITS if tied or node.output in self.shared_heads else self.bits
        if not (packed := self._pack(tied or node.weights.value, columns, bits)):
            yield node
            return
        if (node.input, bits) not in self.inputs:
            words = packing.block_count(columns.shape[1]) * packing.INPUT_WORDS
            shape = as_shape((1, node.shape[1], words))
            levels = Value(f"{node.output.name}_levels", DType.int32, shape)
            self.inputs[node.input, bits] = View.of(levels)
            yield QuantizeBlocks(output=levels, input=node.input, bits=bits, origins=node.origins)
        weights, scales = (View.of(value, must_be_dense=True) for value in packed)
        blockwise = Blockwise(bits, scales)
        yield replace(
            node, input=self.inputs[node.input, bits], weights=weights, blockwise=blockwise
        )

    def quantized(self, node: Node) -> Iterator[Node]:
        if _tables_of(node):
            node = node.rewritten(lambda expr: expr.transformed(self._on_part), lambda view: view)
        columns = _columns_of(node)
        if isinstance(node, Product) and columns is not None and not node.keeps_float:
            yield from self._product(node, columns)
        else:
            yield node


def quantize_in_blocks(graph: Graph, bits: int) -> Graph:
    """Tables get 8 bits, and so does a layer that is tied to one: the two share their bytes.

    So do the keys and values that heads share. Layers that read one input share its quantizing.
    """
    quantizer = _Quantizer(graph, bits)
    return graph.with_nodes(new for node in graph.nodes for new in quantizer.quantized(node))
