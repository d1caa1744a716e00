"""Gives every tensor of a method a place in one arena, sized for the largest inputs."""

import bisect
from collections import defaultdict

from torchferry.ir.graph import Graph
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


def place_in_arena(graph: Graph) -> tuple[dict[Value, int], int]:
    """Offsets, and the arena's size. An input's offset is where a strided one is copied to."""
    outputs = set(graph.outputs.values())
    last_use = dict.fromkeys(graph.inputs.values(), 0)
    for step, node in enumerate(graph.nodes):
        if node.output not in outputs:
            last_use[node.output] = step
        last_use.update((value, step) for value in node.reads() if value in last_use)
    expiring = defaultdict(list)
    for value, step in last_use.items():
        if value not in graph.updates.values():
            expiring[step].append(value)

    arena = _Arena()
    offsets = {value: arena.take(aligned(value.most_bytes)) for value in graph.inputs.values()}
    for step, node in enumerate(graph.nodes):
        if node.output not in outputs:
            offsets[node.output] = arena.take(aligned(node.output.most_bytes))
        for value in expiring[step]:
            arena.release(offsets[value], offsets[value] + aligned(value.most_bytes))
    return offsets, arena.size
