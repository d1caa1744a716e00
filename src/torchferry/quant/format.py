"""What a weight format says of itself. `FORMATS` has a row of this type for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, Shape
from torchferry.ir.kernel import Kernel, Variants
from torchferry.ir.nodes import Matmul, QuantizeInput
from torchferry.ir.scalar import Expr
from torchferry.ir.value import Value
from torchferry.kernels import matmul
from torchferry.kernels.isa import Isa
from torchferry.runtime.modules import CModule

LEAST_COUNT = 1024
"""Dequantizing fewer weights would cost more code than it saves."""
LEAST_DEPTH = 16
"""With fewer products per tap, quantizing the input costs more than it saves."""

Numbers = NDArray[Any]


class Kind(Enum):
    LINEAR = auto()
    BATCHED = auto()
    """A matmul of several groups, each with weights of its own."""
    CONVOLUTION = auto()
    EMBEDDING = auto()
    """Each row of its table is a column of weights, as in a linear layer that is tied to it."""


class Layer(NamedTuple):
    """Its weights are [group, tap, depth, column]."""

    kind: Kind
    groups: int
    taps: int
    depth: int
    columns: int

    @property
    def size(self) -> int:
        return self.groups * self.taps * self.depth * self.columns


def is_linear_or_embedding(layer: Layer) -> bool:
    is_large_table = layer.kind is Kind.EMBEDDING and layer.size >= LEAST_COUNT
    return layer.depth >= LEAST_DEPTH and (layer.kind is Kind.LINEAR or is_large_table)


class Packed(NamedTuple):
    weights: Numbers
    scales: Numbers | None = None


class Stored(NamedTuple):
    """A layer's `Packed` arrays, as constants of the IR."""

    weights: Value
    scales: Value | None
    depth: int


class Place(NamedTuple):
    """Of one weight in its layer."""

    group: Index
    tap: Index
    depth: Index
    column: Index


@dataclass(frozen=True)
class Limits:
    """The quantization error that a build may have."""

    output: float
    """The relative error of a float output."""
    part: float
    """That of its worst row, and of its median element."""
    layers: tuple[float, ...]
    """A layer whose own error is over the first stays in float. While an output breaks a limit, so
    do those over the next."""
    usual: float
    """The error that an ordinary layer makes."""
    slack: float
    """On another target, beyond twice this machine's error. A last bit can tip a level."""


EIGHT_BIT_LIMITS = Limits(0.25, part=0.75, layers=(0.08, 0.04, 0.02), usual=0.012, slack=1e-2)


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """How kernels quantize a matmul's input as they run."""

    round_trip: Callable[[Numbers, int], Numbers]
    """What they make of an input [..., row, depth], in a matmul of so many taps."""
    words: Callable[[Matmul], Shape]
    """The shape of the int32 memory that it is quantized into."""
    function: str | None = None
    """tf_run_FUNCTION(launch, rows, constants...) quantizes it in a step of its own, once for all
    the matmuls that read it. Without one, each matmul does so in a workspace."""
    block: int | None = None
    """How many neighbours in a row share a scale. Without it, all do."""


class Variant(Protocol):
    """The kernels for one kind of processor."""

    @property
    def name(self) -> str: ...
    @property
    def isa(self) -> Isa: ...
    @property
    def feature(self) -> str:
        """The C flags of what it needs beyond its instruction set."""


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """C that multiplies by packed weights as they are."""

    family: str
    """A variant is the `tf_FAMILY_kernels` named tf_FAMILY_VARIANT. A library has one family."""
    variants: Sequence[Variant]
    """The fastest first."""
    tuned: CModule
    reference: CModule
    """Each has a header, which declares the functions below."""
    folder: Path
    """Where a GPU back end looks for its shaders."""
    label: str
    """As in "tuned LABEL matmul"."""
    matmul: str
    """tf_run_MATMUL(launch, matmul, scales, workspace, constants...), less those it lacks."""
    reads_scales: bool = True
    """If not, the packed weights hold a copy of them."""
    constants: Mapping[str, int] = field(default_factory=dict)
    input: InputFormat | None = None
    """Without one, they take float32."""

    def kernel_for(self, node: Matmul | QuantizeInput) -> Kernel:
        if isinstance(node, Matmul):
            plain = matmul.kernel_for(node)
            kernel = replace(plain, name=f"{self.label} {plain.name}", function=self.matmul)
        else:
            assert self.input and self.input.function
            kernel = Kernel("quantizing", self.input.function, self.tuned)
        rows = [(one.name, one.isa.name, one.feature) for one in self.variants]
        return replace(
            kernel,
            module=self.tuned,
            reference=self.reference,
            arguments=list(self.constants.values()),
            variants=Variants(self.family, rows),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightFormat:
    name: str
    """As in `compile(quantize=name)`."""
    llm_name: str | None = None
    """As in `compile_llm(quantize=llm_name)`, if that takes it. It is some format's `name`."""
    bytes_per_weight: float
    """At most, with its share of scales and padding."""
    limits: Limits

    pack: Callable[[Numbers], Packed | None]
    """Quantizes [group, tap, depth, column] of any float type. None if a weight does not fit."""
    dequantize: Callable[[Stored, Place], Expr]
    """The float32 that one weight stands for."""
    layout: str = "row-major"
    """Names the packing in a weights file's identity."""
    kernels: Kernels | None = None
    """Without them, weights are dequantized into working memory before each float32 matmul."""

    takes: Callable[[Layer], bool] = is_linear_or_embedding
    """Other layers stay in float32."""
    for_sensitive_layers: WeightFormat | None = None
    """A finer format for embeddings, the layers tied to them, and grouped-query keys and values."""
    rewrite: Callable[[Graph], Graph] | None = None
    """In place of the usual one, `quant.rewrite`."""
    narrow_types: tuple[DType, ...] = ()
    """A constant that loses nothing by it is stored in one of these."""
    halves_kv_cache: bool = True

    @property
    def finest(self) -> WeightFormat:
        return self.for_sensitive_layers or self

    def most_weights(self, buffer_bytes: int) -> int:
        """Of a matrix in one buffer. Dequantized, it may take half of the working memory's."""
        dequantized = 0 if self.kernels else 2 * DType.float32.bytes
        return int(buffer_bytes / max(self.bytes_per_weight, dequantized))

    def stored(self, name: str, weights: Numbers) -> Stored | None:
        """`pack`'s result, with `name` as the start of its constants' names."""
        if not (packed := self.pack(weights)):
            return None
        name, scales = f"{name}_{self.name}", packed.scales
        return Stored(
            Value.constant(name, packed.weights, self.layout),
            None if scales is None else Value.constant(f"{name}_scales", scales),
            weights.shape[2],
        )
