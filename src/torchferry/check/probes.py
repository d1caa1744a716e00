"""Made-up calls of a method, with other values, sizes and layouts than its examples have."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchferry.artifact.step_facts import sizes_for
from torchferry.aten import operator_calls
from torchferry.capture.captured import Captured
from torchferry.capture.example_inputs import is_mask, resized, with_padding
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index

LOUDNESS = 100
"""How many times larger than the examples' the values of a loud call are."""
_FLOPS_OF_AN_ELEMENT = 20
_FLOPS_OF_A_STEP = 10**6
"""Eager's overhead."""
_FREE_FLOPS = 5 * 10**8
"""A call this cheap is made however small the examples are."""
_MOST_GROWTH, _MOST_CALLS_WORTH = 3, 6
"""Otherwise, how many times the examples' work one call at other sizes may be, and all of them."""
_MOST_GROUPS = 32
Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Probe:
    context: str
    calls: Sequence[Sequence[Tensor]]
    """To try in turn until one is a valid input."""
    small: str = ""
    """The sizes of 0 or 1, which tracing cannot see."""
    is_loud: bool = False
    is_resized: bool = False
    is_due: bool = False
    """If eager takes its call, the library should too."""


def _example_sizes(method: Captured, graph: Graph) -> dict[str, int]:
    declared = (value.shape for value in graph.inputs.values())
    return sizes_for(declared, (example.shape for example in method.examples))


class _Values:
    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)

    def _noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._generator, dtype=torch.float64)

    def nudged(self, tensor: Tensor) -> Tensor:
        """Scaling keeps nearly any property that a model may ask for, such as order or symmetry."""
        return tensor * 0.93 if _is_continuous(tensor) else tensor

    def alike(self, tensor: Tensor) -> Tensor:
        if not tensor.numel():
            return tensor
        order = torch.randperm(tensor.numel(), generator=self._generator)
        shuffled = tensor.flatten()[order].view(tensor.shape)
        if _is_continuous(tensor):
            return (shuffled * (self._noise(tensor) / 4).exp()).to(tensor.dtype)
        if (tensor != tensor.flatten()[0]).any():
            return shuffled
        return (
            self._noise(tensor).to(tensor.dtype)
            if tensor.is_floating_point()
            else with_padding(tensor)
        )

    def loud(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or not tensor.numel():
            return with_padding(tensor)
        scale = float(tensor.double().abs().nan_to_num(0, 0).max().clamp(1, 10**6))
        return (self._noise(tensor) * scale * LOUDNESS).to(tensor.dtype)


def _is_continuous(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and bool((tensor.frac().abs() > 0).any())


def _numbers_in(method: Captured) -> set[int]:
    """Those in the user's code and settings, which a branch may compare a size with."""
    found = [one for code in method.footprint for one in code.co_consts]
    names = {name for code in method.footprint for name in code.co_names}
    for scope in (*method.footprint.values(), *map(vars, method.eager.modules())):
        found += [scope[name] for name in names & scope.keys()]
    parts = (part for one in found for part in (one if type(one) in (tuple, frozenset) else [one]))
    return {part + step for part in parts if type(part) is int for step in (-1, 0, 1)}


class _Sizes:
    def __init__(self, method: Captured, graph: Graph) -> None:
        self.traced = _example_sizes(method, graph)
        self._method, self._ranges = method, {one.name: one.bounds for one in graph.sizes}
        values = [*graph.inputs.values(), *(x for node in graph.nodes for x in node.outputs)]
        costs = [x.count * _FLOPS_OF_AN_ELEMENT for x in values] + [n.flops for n in graph.nodes]
        self._cost = Index(tuple(term for cost in costs for term in cost.terms))
        self._overhead = _FLOPS_OF_A_STEP * (len(graph.nodes) + 10)
        self._from_data = {one.name: one.bounds[1] for one in graph.symbols if one.is_from_data}

    def _work(self, sizes: Sizes, is_most: bool = False) -> int:
        """Sizes that come from data count as 1, or else as their bounds."""
        unknown = self._from_data if is_most else dict.fromkeys(self._from_data, 1)
        return self._cost.evaluate({**unknown, **self.traced, **sizes}) + self._overhead

    def _affordable(self, sizes: Sizes) -> Sizes:
        most = max(_MOST_GROWTH * self._work({}), _FREE_FLOPS)
        while self._work(sizes) > most:
            nearer = {name: min(n, (n + self.traced[name]) // 2) for name, n in sizes.items()}
            if nearer == sizes:
                break
            sizes = nearer
        return sizes

    def small(self) -> list[Sizes]:
        """One size at 0 or 1, and all that can be at 1."""
        each: list[Sizes] = [
            {name: size} for name, (least, _) in self._ranges.items() for size in range(least, 2)
        ]
        ones = {name: 1 for choice in each for name, size in choice.items() if size == 1}
        return each + [ones] * (len(ones) > 1)

    def _small_together(self) -> list[Sizes]:
        """Any sizes at 1, fewest first; then one at 0."""
        ones = [name for name, (least, _) in self._ranges.items() if least <= 1]
        groups = (g for count in range(len(ones)) for g in itertools.combinations(ones, count + 1))
        together = [dict.fromkeys(one, 1) for one in itertools.islice(groups, _MOST_GROUPS)]
        return [*together, *(small for small in self.small() if 0 in small.values())]

    def _wished(self) -> Iterator[Sizes]:
        """The likeliest to show something come first."""
        ranges, generator = self._ranges, random.Random(0)
        largest = {name: most for name, (_, most) in ranges.items()}
        smallest = {name: min(max(least, 2), most) for name, (least, most) in ranges.items()}
        yield {name: min(size + 1, largest[name]) for name, size in self.traced.items()}
        smalls = [{}, *self._small_together()]
        yield from ({**rest, **small} for small in smalls for rest in (largest, smallest))
        yield {name: min(2 * size, largest[name]) for name, size in self.traced.items()}
        numbers = sorted(_numbers_in(self._method))
        named = [{n: x} for x in numbers for n in ranges if smallest[n] <= x <= largest[n]]
        yield from ({**one, **small} for small in [*smalls[1:], {}] for one in named)
        for _ in range(2 * len(ranges)):
            yield {name: generator.randint(*bounds) for name, bounds in ranges.items()}

    def others(self) -> Iterator[Sizes]:
        seen = [self.traced, *({**self.traced, **small} for small in self.small())]
        left = max(_MOST_CALLS_WORTH * self._work({}, is_most=True), 6 * _FREE_FLOPS)
        for wish in self._wished():
            if (sizes := {**self.traced, **self._affordable(wish)}) not in seen:
                if (left := left - self._work(sizes, is_most=True)) < 0:
                    return
                seen.append(sizes)
                yield sizes


def has_loop(method: Captured) -> bool:
    assert method.aten.graph.owning_module is not None
    return any(
        "while" in str(one.target) for one in operator_calls(method.aten.graph.owning_module)
    )


def _text(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def probes(method: Captured, graph: Graph) -> Iterator[Probe]:
    """A loop may never end on values that are far from the examples', so it gets none."""
    values, sizes, is_free = _Values(), _Sizes(method, graph), not has_loop(method)

    def at(choice: Sizes) -> list[Tensor]:
        chosen = {**sizes.traced, **choice}
        shapes = ([max(n.evaluate(chosen), 0) for n in x.shape] for x in graph.inputs.values())
        return list(map(resized, method.examples, shapes))

    def fresh(tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        alike = [[values.alike(x) for x in tensors]] * is_free
        return [*alike, [values.nudged(x) for x in tensors], tensors]

    def loud(context: str, tensors: Sequence[Tensor], small: str = "") -> list[Probe]:
        return [
            Probe(context, [[values.loud(x) for x in tensors]], small, True, bool(small))
        ] * is_free

    if method.examples:
        yield Probe("on other values than the examples'", fresh(method.examples)[:-1])
        yield from loud("on large values, or with padding", method.examples)
    for tensors in method.shortcuts:
        context = "on a mask for which eager takes a path of its own"
        louder = [x if is_mask(x) or not is_free else values.loud(x) for x in tensors]
        yield from (Probe(context, [tensors]), Probe(context, [louder], is_loud=True))
    for small in sizes.small():
        yield Probe(f"at {_text(small)}", [at(small)], _text(small), is_resized=True, is_due=True)
        if 0 not in small.values():
            yield from loud(f"at {_text(small)}, on large values", at(small), _text(small))
    for choice in sizes.others():
        small_ones = _text({name: size for name, size in choice.items() if size < 2})
        yield Probe(f"at {_text(choice)}", fresh(at(choice)), small_ones, is_resized=True)


def other_layouts(examples: Sequence[Tensor]) -> Iterator[tuple[str, list[Tensor]]]:
    """The same values as they lie in a transposed, a channels-last and a sliced tensor."""

    def permuted(tensor: Tensor, order: Sequence[int]) -> Tensor:
        return torch.empty_permuted(tensor.shape, [*order], dtype=tensor.dtype).copy_(tensor)

    def sliced(tensor: Tensor) -> Tensor:
        return tensor.new_zeros((*tensor.shape, 2))[..., 1].copy_(tensor)

    rank = max((x.dim() for x in examples), default=0)
    if rank > 1:
        yield "transposed", [permuted(x, range(x.dim())[::-1]) for x in examples]
    if rank > 2:
        orders = ([0, *range(2, x.dim()), 1] for x in examples)
        pairs = zip(examples, orders, strict=True)
        yield "channels-last", [permuted(x, y) if x.dim() > 2 else x.clone() for x, y in pairs]
    if rank:
        yield "a slice of a larger one", list(map(sliced, examples))
