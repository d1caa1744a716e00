"""Gives every tensor of a method a place in one arena, sized for the largest inputs."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from torchferry.ir.control import Control
from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Matmul, Node
from torchferry.ir.value import Value

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # (start, end), in order and never touching

    def take(self, size: int) -> int:
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            self.gaps.remove((start, end))
            self.release(start + size, end)
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        at = bisect.bisect(self.gaps, (start, end))
        if at < len(self.gaps) and self.gaps[at][0] == end:
            end = self.gaps.pop(at)[1]
        if at and self.gaps[at - 1][1] == start:
            at -= 1
            start = self.gaps.pop(at)[0]
        self.gaps.insert(at, (start, end))


def _overwritable(node: Node) -> Value | None:
    """A residual that the kernel may write its result over."""
    if not isinstance(node, Matmul) or not node.kernel or not node.kernel.overwrites_residual:
        return None
    residual = node.epilogue.residual
    if not residual or residual.offset != 0 or residual.value.count != node.output.count:
        return None
    others = replace(node, epilogue=replace(node.epilogue, residual=None)).reads()
    return None if residual.value in others else residual.value


def _place(
    graph: Graph,
    arena: _Arena,
    offsets: dict[Value, int],
    given: list[Value],
    keeps_given: bool = False,
) -> None:
    """Places `given`, and all that the graph computes but its outputs, which live elsewhere."""
    outputs, updates = set(graph.outputs.values()), set(graph.updates.values())
    last_use = dict.fromkeys(given, 0)
    for step, node in enumerate(graph.nodes):
        last_use.update((value, step) for value in node.outputs if value not in outputs)
        last_use.update((value, step) for value in node.reads() if value in last_use)
    if keeps_given:
        last_use.update(dict.fromkeys(given, len(graph.nodes)))
    expiring = defaultdict(list)
    invariant = {value for node in graph.nodes[: graph.invariant_count] for value in node.outputs}
    for value, step in last_use.items():
        if value not in updates and not (value in invariant and step >= graph.invariant_count):
            expiring[step].append(value)

    def take(values: Iterable[Value]) -> None:
        offsets.update((v, arena.take(aligned(v.most_bytes))) for v in values if v not in outputs)

    take(given)
    for step, node in enumerate(graph.nodes):
        reused = _overwritable(node)
        if reused and reused in expiring[step] and node.output not in outputs:
            expiring[step].remove(reused)
            offsets[node.output] = offsets[reused]
            take(value for value in node.outputs if value is not node.output)
        else:
            take(node.outputs)
        for region in node.regions if isinstance(node, Control) else ():
            _place(region, arena, offsets, [])
        for value in expiring[step]:
            arena.release(offsets[value], offsets[value] + aligned(value.most_bytes))


def place_in_arena(graph: Graph, keeps_inputs: bool = False) -> tuple[dict[Value, int], int]:
    """Offsets, and the arena's size. An input's offset is where a strided one is copied to."""
    arena = _Arena()
    offsets: dict[Value, int] = {}
    _place(graph, arena, offsets, list(graph.inputs.values()), keeps_inputs)
    return offsets, arena.size
