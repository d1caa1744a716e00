"""What holds of every launch plan: each tensor lies within its buffer, and apart from the others.

Lifetimes are worked out anew here, so that a mistake in placing is not repeated in checking.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping

from torchferry.ir.control import Control, all_nodes
from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Matmul, Node
from torchferry.ir.value import Value
from torchferry.ir.verify import InvalidIR
from torchferry.plan.arena import ALIGNMENT
from torchferry.plan.plan import ARENA, FIRST_ARGUMENT, STATE, WEIGHTS, MethodPlan, Plan


def _buffer_bytes(plan: Plan, method: MethodPlan) -> dict[int, int]:
    first, *others = (segment.size for segment in plan.weights.segments)
    arguments = (*method.graph.inputs.values(), *method.graph.outputs.values())
    return {
        WEIGHTS: first,
        ARENA: method.arena_bytes,
        STATE: plan.weights.state_bytes,
        **dict(enumerate((value.most_bytes for value in arguments), FIRST_ARGUMENT)),
        **dict(enumerate((*others, *plan.blank_sizes), plan.first_extra)),
    }


def _verify_bounds(method: MethodPlan, buffer_bytes: Mapping[int, int]) -> None:
    for node in all_nodes(method.graph):
        for value in (*node.reads(), *node.outputs):
            place = method.places.get(value)
            if place is None:
                raise InvalidIR(f"{value.name} has no place", node)
            if not 0 <= place.offset <= buffer_bytes[place.buffer] - value.most_bytes:
                raise InvalidIR(f"{value.name} lies outside its buffer, at {place}", node)
            if place.offset % ALIGNMENT:
                raise InvalidIR(f"{value.name} is not aligned, at {place}", node)


def _overwritten(node: Node) -> Value | None:
    if isinstance(node, Matmul) and node.kernel and node.kernel.overwrites_residual:
        return node.epilogue.residual.value if node.epilogue.residual else None
    return None


class _Liveness:
    """Runs through a method, with the parts of the arena that hold something still needed."""

    def __init__(self, method: MethodPlan) -> None:
        in_arena = {value: at.offset for value, at in method.places.items() if at.buffer == ARENA}
        self.offsets = {
            x: at for x, at in (in_arena | dict(method.staging)).items() if x.most_bytes
        }
        self.starts: list[int] = []
        self.live: dict[int, Value] = {}

    def begin(self, values: Iterable[Value], node: Node | None) -> None:
        for value in values:
            if (start := self.offsets.get(value)) is None:
                continue
            at = bisect.bisect(self.starts, start)
            for other in self.starts[max(at - 1, 0) : at + 1]:
                if other < start + value.most_bytes and start < other + self.live[other].most_bytes:
                    raise InvalidIR(f"{value.name} overlaps {self.live[other].name}", node)
            self.starts.insert(at, start)
            self.live[start] = value

    def end(self, values: Iterable[Value]) -> None:
        for value in values:
            if (start := self.offsets.get(value)) is not None and self.live.get(start) is value:
                del self.live[start], self.starts[bisect.bisect_left(self.starts, start)]

    def run(self, graph: Graph, given: Iterable[Value] = ()) -> None:
        """A region's outputs are its control node's, and are alive already."""
        outputs, steps = set(graph.outputs.values()), enumerate(graph.nodes)
        own = {x: step for step, node in steps for x in node.outputs if x not in outputs}
        last = own | dict.fromkeys(given, 0)
        for step, node in enumerate(graph.nodes):
            last.update((value, step) for value in node.reads() if value in last)
        ending, updates = defaultdict(list), set(graph.updates.values())
        for value, step in last.items():
            outlives_repeats = own.get(value, step) < graph.invariant_count <= step
            if value not in updates and not outlives_repeats:
                ending[step].append(value)

        for step, node in enumerate(graph.nodes):
            residual = _overwritten(node)
            if residual in ending[step] and self.offsets.get(residual) == self.offsets.get(
                node.output
            ):
                self.end([residual])
            self.begin((value for value in node.outputs if value in own), node)
            for region in node.regions if isinstance(node, Control) else ():
                self.run(region)
            self.end(ending[step])


def verify_plan(plan: Plan) -> None:
    for method in plan.methods:
        _verify_bounds(method, _buffer_bytes(plan, method))
        liveness, inputs = _Liveness(method), method.graph.inputs.values()
        liveness.begin(inputs, None)
        liveness.run(method.graph, inputs)
