"""The nodes of a graph: loops over scalar expressions, and whole operators for tuned kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, Symbol, axes_of, product
from torchferry.ir.kernel import Kernel
from torchferry.ir.printer import node_text
from torchferry.ir.scalar import Const, Expr, Load, index_of, position
from torchferry.ir.value import Value, View
from torchferry.runtime.modules import CFunction, CModule

OnExpr = Callable[[Expr], Expr]
OnView = Callable[[View], View]


@dataclass(frozen=True)
class Origin:
    """A PyTorch operator, and the user's line that called it."""

    operator: str
    line: str = ""
    """As model.py:12."""
    source: str = ""
    """The same with the file's whole path and the line's text."""
    keeps_float: bool = False
    """Its weights, or its cache, are not to be quantized."""


@dataclass(frozen=True, kw_only=True)
class Node:
    output: Value
    origins: tuple[Origin, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return node_text(self)

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        """A copy with a function applied to each of its expressions and views."""
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Value, ...]:
        return (self.output,)

    @property
    def pins(self) -> list[Value]:
        """Values that the node needs stored just as they are."""
        return []

    @property
    def iterations(self) -> Index:
        """How often the node's expressions are evaluated."""
        return self.output.count

    @property
    def flops(self) -> Index:
        return self.iterations

    def accesses(self) -> list[Load | View]:
        found: list[Load | View] = []

        def on_expr(expr: Expr) -> Expr:
            found.extend(expr.loads)
            return expr

        def on_view(view: View) -> View:
            found.append(view)
            return view

        self.rewritten(on_expr, on_view)
        return list(dict.fromkeys(found))

    def reads(self) -> list[Value]:
        return list(dict.fromkeys(access.value for access in self.accesses()))

    def modules(self) -> list[CModule]:
        """The C modules of the functions that it calls."""
        found: list[CModule] = []

        def on_expr(expr: Expr) -> Expr:
            found.extend(part.module for part in expr.parts if part.module)
            return expr

        self.rewritten(on_expr, lambda view: view)
        return found


@dataclass(frozen=True, kw_only=True)
class Loop(Node):
    """A node with one expression, over the output's axes."""

    body: Expr

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(self, body=on_expr(self.body))


@dataclass(frozen=True, kw_only=True)
class Map(Loop):
    """output[axes] = body. Views are maps too, so fusing them is composition."""


def identity(kind: str, dtype: DType) -> Const:
    """What a reduction starts from."""
    if kind in ("sum", "prod"):
        return Const(kind == "prod", dtype)
    if dtype in FLOATS:
        return Const(math.inf if kind == "min" else -math.inf, dtype)
    if dtype == DType.bool:
        return Const(kind == "min", dtype)
    limits = np.iinfo(dtype.name)
    return Const(limits.max if kind == "min" else limits.min, dtype)


@dataclass(frozen=True, kw_only=True)
class Reduce(Loop):
    """Combines `body` over further axes: sum, prod, max, min, argmax or argmin."""

    kind: str
    extents: Shape

    @property
    def iterations(self) -> Index:
        return self.output.count * product(self.extents)


@dataclass(frozen=True, kw_only=True)
class Scan(Loop):
    """The running sum, prod, max, min or logsumexp of `body` along one axis."""

    kind: str
    axis: int


@dataclass(frozen=True)
class Piece:
    """output[place] = body, or += body, for every point of a loop nest."""

    extents: Shape
    place: Shape
    body: Expr
    may_repeat: bool = False
    """Whether two points may have one place. They are then written in order, by one thread."""
    accumulates: bool = False
    kind: str = "sum"
    """How it accumulates, as in `Reduce`."""


@dataclass(frozen=True, kw_only=True)
class Assemble(Node):
    """Writes its pieces in order; together they cover the output."""

    pieces: tuple[Piece, ...]

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        def on_index(index: Index) -> Index:
            return index_of(on_expr(position(index)))

        pieces = (
            replace(piece, place=tuple(map(on_index, piece.place)), body=on_expr(piece.body))
            for piece in self.pieces
        )
        return replace(self, pieces=tuple(pieces))


@dataclass(frozen=True, kw_only=True)
class Check(Node):
    """Ends the call unless `holds` everywhere in `extents`. Its output is empty.

    In the message, \\1 and \\2 stand for the two numbers of `evidence`.
    """

    extents: Shape
    holds: Expr
    evidence: tuple[Expr, Expr]
    message: str

    @property
    def iterations(self) -> Index:
        return product(self.extents)

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        first, second = map(on_expr, self.evidence)
        return replace(self, holds=on_expr(self.holds), evidence=(first, second))


@dataclass(frozen=True, kw_only=True)
class SetSize(Node):
    """Gives a size its value, which a check before it has kept in bounds. Its output is empty."""

    symbol: Symbol
    number: Expr

    @property
    def iterations(self) -> Index:
        return Index.of(1)

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(self, number=on_expr(self.number))


@dataclass(frozen=True, kw_only=True)
class NewKey(Node):
    """Takes a key, an int64, from the session's RNG, unless there is nothing to draw.

    It does so even if the key is never read, so that later draws do not depend on dead code.
    """

    count: Index
    """The elements that are drawn."""

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return self


@dataclass(frozen=True, kw_only=True)
class Routine(Node):
    """Calls a hand-written C function once for each item of a batch. Its output is empty.

    The first axis of every tensor is the batch; an input of length 1 there serves all items. The
    function takes a pointer to the item's part of each input and each result, then the numbers.
    """

    function: CFunction
    inputs: tuple[Value, ...]
    results: tuple[Value, ...]
    numbers: tuple[Expr, ...]
    cost: Index
    """Roughly how many operations one item takes."""
    shared: int = 0
    """This many inputs, the first, have no batch axis: every item gets the whole of them."""

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results

    @property
    def pins(self) -> list[Value]:
        return list(self.inputs)

    @property
    def iterations(self) -> Index:
        return self.results[0].shape[0]

    @property
    def flops(self) -> Index:
        return self.iterations * self.cost

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(self, numbers=tuple(map(on_expr, self.numbers)))

    def reads(self) -> list[Value]:
        return list(dict.fromkeys((*self.inputs, *super().reads())))

    def modules(self) -> list[CModule]:
        return [self.function.module, *super().modules()]


@dataclass(frozen=True, kw_only=True)
class KernelCall(Node):
    """A whole operator, which a kernel of the kernel library runs."""

    kernel: Kernel | None = field(default=None, compare=False)
    """Chosen by a pass."""

    def modules(self) -> list[CModule]:
        return [*([self.kernel.module] if self.kernel else []), *super().modules()]


def chosen_kernels(nodes: Iterable[Node]) -> list[Kernel]:
    return [node.kernel for node in nodes if isinstance(node, KernelCall) and node.kernel]


@dataclass(frozen=True)
class Window:
    """A convolution's geometry, as (down, across) pairs."""

    kernel_size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]
    """Before the image only: whatever lies past its end is padding too."""


@dataclass(frozen=True)
class Epilogue:
    """finish(clamp(matmul + residual, low, high)); `finish` is over a row and a column axis."""

    residual: View | None = None
    low: float = -math.inf
    high: float = math.inf
    finish: Expr | None = None


@dataclass(frozen=True)
class Quantization:
    """A matmul's weights are in a format that kernels of its own multiply by."""

    format: str
    """The name of its row in `quant.FORMATS`."""
    scales: View | None = None
    workspace: Value | None = None
    """The memory that the matmul quantizes its input into."""

    def rewritten(self, on_view: OnView) -> Self:
        return replace(self, scales=_optional(on_view, self.scales))


def _optional(on_view: OnView, view: View | None) -> View | None:
    return on_view(view) if view else None


@dataclass(frozen=True, kw_only=True)
class Matmul(KernelCall):
    """A float32 matmul, or with a window a convolution, of `shape`; `output` holds it row-major.

    matmul: [group, row, depth] by [group or 1, depth, column] gives [group, row, column].
    convolution: [image, y, x, channel] by [group, taps * depth, column] gives
    [image, y, x, group * column]. A depthwise one has weights [1, taps, channel].
    """

    input: View
    weights: View
    bias: View | None
    shape: Shape
    depth: Index
    window: Window | None = None
    is_depthwise: bool = False
    keeps_float: bool = False
    epilogue: Epilogue = Epilogue()
    zeros: View | None = None
    """What a convolution reads in place of padding."""
    quantization: Quantization | None = None

    @property
    def outputs(self) -> tuple[Value, ...]:
        workspace = self.quantization and self.quantization.workspace
        return (self.output, workspace) if workspace else (self.output,)

    @property
    def taps(self) -> int:
        """The positions in its filter."""
        return math.prod(self.window.kernel_size) if self.window else 1

    @property
    def flops(self) -> Index:
        return self.output.count * self.depth * (2 * self.taps)

    @property
    def grid(self) -> Shape:
        """The rows and columns that an epilogue runs over."""
        return product(self.shape[:-1]), self.shape[-1]

    @property
    def matrices(self) -> tuple[Index, Index, Index]:
        """How many groups it multiplies, and the rows and columns of each one's result."""
        if self.window:
            groups = self.weights.shape[0]
            return groups, self.grid[0], self.shape[-1] // groups
        groups, rows, columns = self.shape
        return groups, rows, columns

    @property
    def grid_axes(self) -> Shape:
        return axes_of(self.grid)

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        epilogue = replace(
            self.epilogue,
            residual=_optional(on_view, self.epilogue.residual),
            finish=self.epilogue.finish and on_expr(self.epilogue.finish),
        )
        return replace(
            self,
            input=on_view(self.input),
            weights=on_view(self.weights),
            bias=_optional(on_view, self.bias),
            zeros=_optional(on_view, self.zeros),
            epilogue=epilogue,
            quantization=self.quantization and self.quantization.rewritten(on_view),
        )


@dataclass(frozen=True, kw_only=True)
class Chain(KernelCall):
    """A depthwise convolution with the convolution before it, the pointwise one after it, or both.

    Each reads the whole result of the one before, and only the last one's is stored.
    """

    expand: Matmul | None
    depthwise: Matmul
    project: Matmul | None

    @property
    def stages(self) -> dict[str, Matmul]:
        named = {"expand": self.expand, "depthwise": self.depthwise, "project": self.project}
        return {name: stage for name, stage in named.items() if stage}

    @property
    def flops(self) -> Index:
        return sum((stage.flops for stage in self.stages.values()), Index.of(0))

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        unstored = {stage.output for stage in self.stages.values()}

        def on_stored(view: View) -> View:
            return view if view.value in unstored else on_view(view)

        return replace(
            self,
            expand=self.expand and self.expand.rewritten(on_expr, on_stored),
            depthwise=self.depthwise.rewritten(on_expr, on_stored),
            project=self.project and self.project.rewritten(on_expr, on_stored),
        )


@dataclass(frozen=True, kw_only=True)
class Attention(KernelCall):
    """softmax(query keys * scale + mask) values, as [batch, query, head, value depth].

    The query is [batch, head, query, depth], the keys [batch, shared head, depth, key], the
    values [batch, shared head, key, value depth] and the mask [batch, head, query, key].
    """

    query: View
    keys: View
    values: View
    mask: View | None
    key_count: Index
    scale: Expr
    is_causal: bool

    @property
    def flops(self) -> Index:
        return (product(self.query.shape) + self.output.count) * self.key_count * 2

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(
            self,
            query=on_view(self.query),
            keys=on_view(self.keys),
            values=on_view(self.values),
            mask=_optional(on_view, self.mask),
        )


@dataclass(frozen=True, kw_only=True)
class Softmax(KernelCall):
    """Over each row of a float32 matrix."""

    input: View

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(self, input=on_view(self.input))


@dataclass(frozen=True, kw_only=True)
class QuantizeInput(KernelCall):
    """Quantizes a matmul's input, for those whose weights are in `format`."""

    input: View
    format: str

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(self, input=on_view(self.input))


@dataclass(frozen=True, kw_only=True)
class LayerNorm(KernelCall):
    """Over each row of a float32 matrix."""

    input: View
    weight: View
    bias: View
    epsilon: float

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(
            self, input=on_view(self.input), weight=on_view(self.weight), bias=on_view(self.bias)
        )
