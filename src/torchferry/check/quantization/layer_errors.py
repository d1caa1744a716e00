"""The error that each layer makes by itself: on exact inputs, with the kernels' own rounding."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from torchferry.aten import AtenMethod
from torchferry.check.quantization.replaying import CACHE, OPERANDS, LayerCall, Replay
from torchferry.check.rng_replay import drawing_for
from torchferry.check.tolerance import Sample
from torchferry.quant.blockwise import packing as blocks
from torchferry.quant.blockwise.rewrite import BITS, TABLE_BITS
from torchferry.quant.half.narrow import LEAST_COUNT
from torchferry.quant.int8 import packing as int8
from torchferry.quant.int8.rewrite import LEAST_DEPTH

MOST_CHANNELS = 128
"""Of a wider layer, so many output channels are measured."""
LEAST_ROWS = 8
"""Fewer say too little of how a channel varies."""
_LONGEST_ROW = 4
"""A row counts as at most so many times the median one. A language model's first token has a few
huge channels, beside which its others come out as noise, and do no harm."""
MOST_IN_HALF_CACHE = torch.finfo(torch.float16).max / 8
"""It leaves room for other prompts."""

Pair = tuple[Tensor, Tensor]
"""The exact and the quantized result, as [row, channel]."""


@dataclass(frozen=True)
class Layer:
    name: str
    error: float
    """Infinite if its numbers do not fit the format."""
    suspicion: float
    """The same, with huge rows at their full weight."""
    calls: frozenset[fx.Node]


def _rounded_rows(x: Tensor) -> Tensor:
    lowest, highest = x.amin(-1, True).clamp(max=0), x.amax(-1, True).clamp(min=0)
    step = (highest / 255 - lowest / 255).clamp(min=torch.finfo().tiny)
    return (x / step).round() * step


def _rounded_blocks(x: Tensor, bits: int) -> Tensor:
    parts = F.pad(x, (0, -x.shape[-1] % blocks.DEPTH)).unflatten(-1, (-1, blocks.DEPTH))
    reach = parts.abs().amax(-1, True)
    if bits == 8:
        reach = reach.maximum((parts[..., ::2] + parts[..., 1::2]).abs().amax(-1, True))
    step = (reach / 127).clamp(min=torch.finfo().tiny)
    return torch.mul((parts / step).round(), step).flatten(-2)[..., : x.shape[-1]]


def _dequantized(columns: Tensor, quantize: str) -> Tensor:
    """Takes [..., depth]."""
    if quantize == "f16":
        return columns.half().float()
    flat = columns.flatten(0, -2).numpy()
    near = (
        int8.dequantized(flat) if quantize == "int8" else blocks.dequantized(flat, BITS[quantize])
    )
    return torch.from_numpy(near).reshape(columns.shape)


def _some_channels(weights: Tensor, axis: int) -> Tensor:
    """With the channel of the largest weight, which is the first to overflow."""
    count = weights.shape[axis]
    if count <= MOST_CHANNELS:
        return weights.detach().float()
    others = [other for other in range(weights.dim()) if other != axis]
    largest = weights.amax(others).maximum(-weights.amin(others)).argmax()
    chosen = (
        torch.linspace(0, count - 1, MOST_CHANNELS).long().index_fill(0, torch.tensor(0), largest)
    )
    return weights.index_select(axis, chosen).float()


def _matrices(call: LayerCall) -> tuple[Tensor, Tensor]:
    """Of a matmul, the input as [group, row, depth] and the weights as [group, column, depth]."""
    weights, operator = call.weights, call.operator
    if operator == "convolution":  # transposed: each pixel is a row
        groups = call.args[-1]
        rows = call.args[0].movedim(1, -1).flatten(0, -2).unflatten(1, (groups, -1))
        return rows.transpose(0, 1), weights.flatten(1).unflatten(0, (groups, -1)).mT
    position = OPERANDS[operator].input
    x = (
        call.result[0] if position is None else call.args[position]
    )  # a recurrent layer's own states
    if operator in ("bmm", "baddbmm"):
        return x, weights.mT
    columns = weights.mT if operator in ("mm", "addmm") else weights
    return x.reshape(1, -1, x.shape[-1]), columns.reshape(1, -1, x.shape[-1])


def _matmul(call: LayerCall, quantize: str) -> Pair | None:
    x, columns = _matrices(call)
    is_batched = len(columns) > 1 and columns.stride(0) != 0
    if quantize != "f16" and (x.shape[-1] < LEAST_DEPTH or (is_batched and quantize in BITS)):
        return None
    x, columns = x.float(), _some_channels(columns if is_batched else columns[:1], 1)
    if not columns.isfinite().all():
        return None
    near = x
    if quantize != "f16":
        near = _rounded_rows(x) if quantize == "int8" else _rounded_blocks(x, BITS[quantize])
    return (x @ columns.mT).flatten(0, 1), (near @ _dequantized(columns, quantize).mT).flatten(0, 1)


def _convolution(call: LayerCall, quantize: str) -> Pair | None:
    x, weights, _, *geometry, groups = call.args
    if quantize in BITS or (quantize == "int8" and weights.shape[1] < LEAST_DEPTH):
        return None
    x, weights = x.float(), _some_channels(weights, 0) if groups == 1 else weights.float()
    if not weights.isfinite().all():
        return None
    near = x
    if quantize == "int8":
        parts = x.reshape(len(x), groups, weights.shape[1], -1)
        is_pointwise = weights[0, 0].numel() == 1
        near = _rounded_rows(parts.mT).mT if is_pointwise else _rounded_rows(parts.flatten(2))
    by_tap = weights.movedim(1, -1)
    rounded = _dequantized(by_tap.flatten(1), quantize).reshape(by_tap.shape).movedim(-1, 1)
    exact, quantized = (
        torch.ops.aten.convolution(images.reshape(x.shape), own, None, *geometry, groups)
        .movedim(1, -1)
        .flatten(0, -2)
        for images, own in ((x, weights), (near, rounded))
    )
    return exact, quantized


def _table(call: LayerCall, quantize: str) -> Pair | None:
    rows = (
        call.result.flatten(0, -2).float() if call.result.dim() > 1 else call.result[None].float()
    )
    if quantize == "f16":
        extremes = torch.stack(call.weights.aminmax())
        overflows = extremes.isfinite().all() and not extremes.half().isfinite().all()
        return rows, rows + math.inf if overflows else rows.half().float()
    is_quantized = quantize in BITS and call.weights.numel() >= LEAST_COUNT
    if not (is_quantized and rows.shape[1] >= LEAST_DEPTH and rows.isfinite().all()):
        return None
    return rows, torch.from_numpy(blocks.dequantized(rows.numpy(), TABLE_BITS))


def _median_ratio(sizes: Tensor, errors: Tensor) -> float:
    is_there = sizes > 0
    return float((errors[is_there] / sizes[is_there]).median()) if is_there.any() else 0


class _Tally:
    """One operator's exact results and their errors, over all calls."""

    def __init__(self) -> None:
        self._sums = self._squares = self._in_full = torch.zeros((), dtype=torch.float64)
        self._lengths: list[Tensor] = []
        self.overflows = False

    def add(self, exact: Tensor, quantized: Tensor) -> None:
        both = torch.stack([exact, quantized - exact])[:, exact.isfinite().all(1)].double()
        self.overflows |= not both.isfinite().all()
        lengths = both.norm(dim=2)
        self._lengths.append(lengths)
        self._in_full = self._in_full + both.square().sum(1)
        if lengths[0].any():
            longest = _LONGEST_ROW * lengths[0][lengths[0] > 0].median()
            both *= (longest / lengths[0]).clamp(max=1)[:, None]
        self._sums, self._squares = self._sums + both.sum(1), self._squares + both.square().sum(1)

    def errors(self) -> tuple[float, float]:
        """As in `Layer`. Each is the relative error of the whole, or of the median channel. A wrong
        row or a huge offset must not hide, but those measures run twice as high in sound layers."""
        if self.overflows:
            return math.inf, math.inf
        if not self._lengths or not self._squares[0].any():
            return 0, 0
        lengths, distances = torch.cat(self._lengths, 1)
        errors = [
            float(distances.norm() / lengths.norm()),
            _median_ratio(*self._squares.sqrt()),
            float((distances / lengths.clamp(min=lengths[lengths > 0].median())).max()) / 2,
        ]
        if len(lengths) >= LEAST_ROWS:
            varying = self._squares - self._sums.square() / len(lengths)
            spreads = varying.where(varying > self._squares * 1e-12, 0).sqrt()
            errors.append(_median_ratio(*spreads) / 2)
        return max(errors), max(*errors, _median_ratio(*self._in_full.sqrt()))


def _simulated(call: LayerCall, quantize: str) -> Pair | None:
    """None for a layer that is never quantized."""
    weights, result = call.weights, call.result[0] if call.operator == "recur" else call.result
    if weights.dtype == torch.float64 or not (weights.numel() and result.numel()):
        return None
    if quantize == "f16" and weights.numel() < LEAST_COUNT:
        return None
    if call.operator == "embedding":
        return _table(call, quantize)
    is_direct = call.operator == "convolution" and not call.args[6]
    return (_convolution if is_direct else _matmul)(call, quantize)


def measure_layers(
    methods: Mapping[str, AtenMethod], samples: Sequence[Sample], quantize: str
) -> list[Layer]:
    """The worst first. Operators that share their weights are one layer, as bad as the worst."""
    tallies: defaultdict[str, defaultdict[fx.Node, _Tally]] = defaultdict(
        lambda: defaultdict(_Tally)
    )

    def watch(call: LayerCall) -> object:
        tally = tallies[call.name][call.node]
        if call.name == CACHE:
            tally.overflows |= any(bool(x.abs().max() > MOST_IN_HALF_CACHE) for x in call.args[1:3])
        elif pair := _simulated(call, quantize):
            tally.add(*pair)
        return call.result

    replay = Replay(methods, watch)
    with drawing_for(methods.values()):
        for sample in samples:
            replay.run(sample)
    layers = []
    for name, own in tallies.items():
        errors, suspicions = zip(*(tally.errors() for tally in own.values()), strict=True)
        layers.append(Layer(name, max(errors), max(suspicions), frozenset(own)))
    return sorted(layers, key=lambda layer: -layer.error)
