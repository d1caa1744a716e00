"""The error that each layer makes by itself: on exact inputs, with the kernels' own rounding."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, fx

from torchferry.aten import AtenMethod
from torchferry.check.quantization.replay import CACHE, OPERANDS, LayerCall, Replay
from torchferry.check.rng_replay import library_rng_for
from torchferry.check.tolerance import Sample
from torchferry.quant import format_named
from torchferry.quant.format import Kind, Layer, WeightFormat
from torchferry.quant.round_trip import round_trip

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
class LayerQuantError:
    name: str
    error: float
    """Infinite if its numbers do not fit the format."""
    suspicion: float
    """The same, with huge rows at their full weight."""
    calls: frozenset[fx.Node]


def _near_input(rows: Tensor, format: WeightFormat, taps: int = 1) -> Tensor:
    """Takes [..., row, depth]."""
    if not (format.kernels and format.kernels.input):
        return rows
    with np.errstate(all="ignore"):
        return torch.from_numpy(format.kernels.input.round_trip(rows.numpy(force=True), taps))


def _near_weights(weights: Tensor, format: WeightFormat) -> Tensor:
    """Takes finite ones, as [group, tap, depth, column]. They are infinite if they do not fit."""
    near = round_trip(format, weights.numpy(force=True))
    return weights + math.inf if near is None else torch.from_numpy(near)


def _largest_channel(weights: Tensor, axis: int) -> Tensor:
    """That of the largest weight, which is the first to overflow."""
    others = [other for other in range(weights.dim()) if other != axis]
    return weights.amax(others).maximum(-weights.amin(others)).argmax()


def _some_channels(weights: Tensor, axis: int) -> Tensor:
    count = weights.shape[axis]
    if count <= MOST_CHANNELS:
        return weights.detach().float()
    chosen = torch.linspace(0, count - 1, MOST_CHANNELS).long()
    chosen[0] = _largest_channel(weights, axis)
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


def _matmul(call: LayerCall, format: WeightFormat) -> Pair | None:
    x, columns = _matrices(call)
    is_batched = len(columns) > 1 and columns.stride(0) != 0
    weights = (columns if is_batched else columns[:1]).mT[:, None]
    if not format.takes(Layer(Kind.BATCHED if is_batched else Kind.LINEAR, *weights.shape)):
        return None
    x, weights = x.float(), _some_channels(weights, 3)
    if not weights.isfinite().all():
        return None
    near = _near_input(x, format) @ _near_weights(weights, format)[:, 0]
    return (x @ weights[:, 0]).flatten(0, 1), near.flatten(0, 1)


def _convolution(call: LayerCall, format: WeightFormat) -> Pair | None:
    x, filters, _, *geometry, groups = call.args

    def by_group(filters: Tensor) -> Tensor:
        return filters.reshape(groups, len(filters) // groups, filters.shape[1], -1).transpose(1, 3)

    layer = Layer(Kind.CONVOLUTION, *by_group(filters).shape)
    if not format.takes(layer):
        return None
    x, filters = x.float(), _some_channels(filters, 0) if groups == 1 else filters.float()
    if not filters.isfinite().all():
        return None
    pixels = x.reshape(len(x), groups, layer.depth, -1).mT
    near_x = _near_input(pixels, format, layer.taps).mT.reshape(x.shape)
    near = _near_weights(by_group(filters), format).permute(0, 3, 2, 1).reshape(filters.shape)
    exact, quantized = (
        torch.ops.aten.convolution(images, own, None, *geometry, groups)
        .movedim(1, -1)
        .flatten(0, -2)
        for images, own in ((x, filters), (near_x, near))
    )
    return exact, quantized


def _table(call: LayerCall, format: WeightFormat) -> Pair | None:
    """The rows that were looked up. The table's largest goes along, in case it does not fit."""
    table, format = call.weights, format.finest
    if not format.takes(Layer(Kind.EMBEDDING, 1, 1, *table.T.shape)):
        return None
    largest = table[_largest_channel(table, 0)].nan_to_num(0, 0, 0)
    rows = call.result.reshape(-1, len(largest))
    rows = torch.cat([rows[rows.isfinite().all(1)], largest[None]]).float()
    return rows[:-1], _near_weights(rows.T[None, None], format)[0, 0].T[:-1]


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
        """As in `LayerQuantError`. Each is the relative error of the whole, or of the median
        channel. A wrong row or a huge offset must not hide, but those measures run twice as high in
        sound layers."""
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


def _simulated(call: LayerCall, format: WeightFormat) -> Pair | None:
    """None for a layer that is never quantized."""
    weights, result = call.weights, call.result[0] if call.operator == "recur" else call.result
    if weights.dtype == torch.float64 or not (weights.numel() and result.numel()):
        return None
    if call.operator == "embedding":
        return _table(call, format)
    is_direct = call.operator == "convolution" and not call.args[6]
    return (_convolution if is_direct else _matmul)(call, format)


def measure_layers(
    methods: Mapping[str, AtenMethod], samples: Sequence[Sample], quantize: str
) -> list[LayerQuantError]:
    """The worst first. Operators that share their weights are one layer, as bad as the worst."""
    tallies: defaultdict[str, defaultdict[fx.Node, _Tally]] = defaultdict(
        lambda: defaultdict(_Tally)
    )

    def watch(call: LayerCall) -> object:
        tally = tallies[call.name][call.node]
        if call.name == CACHE:
            tally.overflows |= any(bool(x.abs().max() > MOST_IN_HALF_CACHE) for x in call.args[1:3])
        elif pair := _simulated(call, format_named(quantize)):
            tally.add(*pair)
        return call.result

    replay = Replay(methods, watch)
    with library_rng_for(methods.values()):
        for sample in samples:
            replay.run(sample)
    layers = []
    for name, own in tallies.items():
        errors, suspicions = zip(*(tally.errors() for tally in own.values()), strict=True)
        layers.append(LayerQuantError(name, max(errors), max(suspicions), frozenset(own)))
    return sorted(layers, key=lambda layer: -layer.error)
