"""Tells a near tie from a wrong choice.

A class, a mask or a list of boxes is chosen from scores. If ordinary rounding noise in the last
layers can make eager choose as the library did, then the scores were too close to call.
"""

import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from torchferry.aten import AtenMethod, operator_calls
from torchferry.capture.structure import as_flat_output
from torchferry.check.precision import as_output
from torchferry.check.quantization.replay import CACHE, OPERANDS, LayerCall, Replay, kind_of
from torchferry.check.rng_replay import library_rng_for, random_calls
from torchferry.check.tolerance import Sample
from torchferry.ir.value import Array

RUNS = 96
_STRENGTHS = (1, 1 / 3, 1, 1 / 10)
"""Weak noise tips one choice and leaves the others."""
_MOST_NOISE = 0.5
_GROWTH = 0.75
"""With the number of layers. Errors that merely added up would give 0.5; real ones grow faster."""
_FEW_CHANNELS = 8
_RANK_KEEPERS = ("slice", "select", "squeeze", "unsqueeze", "alias", "clone", "_to_copy")
_LOOKUPS = ("gather", "index", "index_select", "masked_select", "take")


def _has_layers(node: fx.Node) -> bool:
    return kind_of(node) in OPERANDS or any(one.op == "get_attr" for one in node.all_input_nodes)


def _is_discrete(node: fx.Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, Tensor) and not (example.is_floating_point() or example.is_complex())


def _ranks_last_axis(node: fx.Node) -> bool:
    whole = node.args[0] if node.target is operator.getitem else None
    if not isinstance(whole, fx.Node) or kind_of(whole) not in ("sort", "topk"):
        return False
    position = 1 + (kind_of(whole) == "topk")
    axis = whole.kwargs.get("dim", whole.args[position] if len(whole.args) > position else -1)
    return axis in (-1, node.meta["val"].dim() - 1)


class Choices:
    """What in a method depends on choices that its layers' results decide."""

    def __init__(self, method: AtenMethod, state: Collection[str]) -> None:
        # State may hold an earlier call's errors, and any table may be rounded.
        inexact = {
            node
            for node, (path, tensor) in method.stored.items()
            if tensor.is_floating_point()
            and (path in state or any(kind_of(user) in _LOOKUPS for user in node.users))
        }
        self.affected: set[fx.Node] = set()
        self.picked: set[fx.Node] = set()
        """Lists of items, whose order and number the choices decide."""
        self.ranked: set[fx.Node] = set()
        """Positions along the last axis, best first."""
        for node in method.graph.nodes:
            read = node.all_input_nodes
            if _ranks_last_axis(node) or (
                kind_of(node) in _RANK_KEEPERS and read and read[0] in self.ranked
            ):
                self.ranked.add(node)
            if _has_layers(node) or not inexact.isdisjoint(read):
                inexact.add(node)
            if (node in inexact and _is_discrete(node)) or not self.affected.isdisjoint(read):
                self.affected.add(node)
            is_lookup = kind_of(node) in _LOOKUPS and not self.affected.isdisjoint(read[1:])
            if is_lookup or not (_has_layers(node) or self.picked.isdisjoint(read)):
                self.picked.add(node)


def _tail(method: AtenMethod, outputs: Collection[fx.Node]) -> set[fx.Node]:
    """From the last layers before the outputs, to them."""
    needed, reached = set(outputs), set(outputs)
    for node in reversed(method.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
        if node in reached and not (kind_of(node) in OPERANDS and _has_fixed_weights(method, node)):
            reached.update(node.all_input_nodes)
    tail: set[fx.Node] = set()
    for node in filter(needed.__contains__, method.graph.nodes):
        if (node in reached and _has_layers(node)) or not tail.isdisjoint(node.all_input_nodes):
            tail.add(node)
    return tail


def _has_fixed_weights(method: AtenMethod, layer: fx.Node) -> bool:
    weights = layer.args[OPERANDS[kind_of(layer)].weights]
    while isinstance(weights, fx.Node) and weights.all_input_nodes:
        weights = weights.all_input_nodes[0]
    return weights in method.stored


def _without_outliers(x: Tensor) -> Tensor:
    """Magnitudes. The noise that an outlier causes in the others is a fault, and not ordinary."""
    sizes = x.abs().nan_to_num(0, 0, 0)
    rank = sizes.numel() - math.ceil(sizes.numel() / 16)
    ceiling = 4 * float(sizes.flatten().kthvalue(rank).values) if rank else 0
    return sizes.clamp(max=ceiling) if ceiling else sizes


class _Noise:
    def __init__(self) -> None:
        self.strength = 0.0
        self.layers: set[str] = set()
        self._generator = np.random.default_rng(0)

    def _like(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self._generator.standard_normal(tuple(x.shape))).to(x.dtype)

    def __call__(self, call: LayerCall) -> Any:
        if not self.strength or call.name == CACHE:
            return call.result
        self.layers.add(call.name)
        position = OPERANDS[call.operator].input
        if position is None:  # a table, or a recurrent layer
            is_list = not isinstance(call.result, Tensor)
            parts = call.result if is_list else [call.result]
            noisy = [x + self.strength * x * self._like(x) for x in parts]
            return noisy if is_list else noisy[0]
        args = list(call.args)
        x = args[position]
        if not call.result.numel():
            return call.result
        args[position] = x + self.strength * _without_outliers(x) * self._like(x)
        target: Any = call.node.target
        result = target(*args, **call.node.kwargs)
        # Each channel's weights are rounded apart, so that even equal channels come to differ.
        change, axis = result - call.result, 1 if call.operator == "convolution" else -1
        spread = (change - change.mean(axis, keepdim=True)).abs().mean(axis, keepdim=True)
        if change.shape[axis] >= _FEW_CHANNELS:
            spread = (change - change.median(axis, True).values).abs().median(axis, True).values
        return result + spread.nan_to_num(0) * self._like(result)


class PerturbedAnswers:
    """Other answers that eager could give to the last of the samples."""

    def __init__(
        self,
        methods: Mapping[str, AtenMethod],
        samples: Sequence[Sample],
        names: Collection[str],
        usual_error: float,
    ) -> None:
        self._methods, self._samples = methods, samples
        self._method = method = methods[samples[-1].method]
        self._outputs = {name: method.outputs[name] for name in names}
        self._noise = _Noise()
        assert method.graph.owning_module is not None
        depth = sum(kind_of(one) in OPERANDS for one in operator_calls(method.graph.owning_module))
        self._strength = min(2 * usual_error * depth**_GROWTH, _MOST_NOISE)

    @property
    def last_layers(self) -> set[str]:
        return self._noise.layers

    def __iter__(self) -> Iterator[dict[str, Array]]:
        method, replay = self._method, Replay(self._methods, self._noise)
        has_history = any(one.updates or random_calls(one) for one in self._methods.values())
        rerun = _tail(method, self._outputs.values()).union(random_calls(method))
        with library_rng_for(self._methods.values()) as rng:
            for sample in self._samples[:-1] if has_history else ():
                replay.run(sample)
            drawn = rng.count if rng else 0
            values = replay.run(self._samples[-1], keeps_values=True)
        for run in range(RUNS):
            self._noise.strength = self._strength * _STRENGTHS[run % len(_STRENGTHS)]
            known = {node: value for node, value in values.items() if node not in rerun}
            try:
                with library_rng_for([method]) as rng:
                    if rng:
                        rng.count = drawn
                    replay.resume(method, known)
            except (RuntimeError, IndexError, AssertionError):
                continue  # the model's own checks refuse this choice, so it is no answer
            yield {
                name: as_output(as_flat_output(known[n]), n) for name, n in self._outputs.items()
            }
