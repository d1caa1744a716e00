"""A method as a flat list of steps, each a kernel and the places of its operands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torchferry.codegen import calls, loops, serial
from torchferry.codegen.kernel import KernelSource
from torchferry.ir import nodes
from torchferry.ir.control import Cond, While
from torchferry.ir.graph import Graph
from torchferry.ir.index import Symbol
from torchferry.ir.scalar import TRUE, Expr, load
from torchferry.kernels.library import KernelLibrary
from torchferry.plan.plan import MethodPlan, Place

_GENERATORS: dict[type[nodes.Node], Callable[[Any, Sequence[Symbol]], KernelSource]] = {
    nodes.Map: loops.map_kernel,
    nodes.Reduce: loops.reduce_kernel,
    nodes.Scan: loops.scan_kernel,
    nodes.Assemble: loops.assemble_kernel,
    nodes.Check: serial.check_kernel,
    nodes.SetSize: serial.size_kernel,
    nodes.NewKey: serial.key_kernel,
    nodes.Routine: calls.routine_kernel,
}


@dataclass(frozen=True)
class Step:
    kernel: int
    operands: tuple[Place, ...]
    kind: str
    node: nodes.Node | None
    target: int = 0
    """The step that a jump goes to."""
    offloaded: str = ""
    """What the back end runs it with, for people."""
    declined: str = ""
    """Why the back end leaves it to the CPU."""


class _Sequencer:
    """Lays a method out as steps. Regions follow one another, with jumps between them."""

    def __init__(self, method: MethodPlan, numbers: dict[str, int], kernels: KernelLibrary) -> None:
        self.method, self.numbers, self.kernels = method, numbers, kernels
        self.steps: list[Step] = []

    def add(self, kernel: KernelSource, node: nodes.Node | None = None, *more: Place) -> None:
        places = (*(self.method.places[value] for value in kernel.operands), *more)
        number = self.numbers.setdefault(kernel.text, len(self.numbers))
        self.steps.append(Step(number, places, kernel.kind, node))

    @contextmanager
    def skipped_if(self, condition: Expr) -> Iterator[None]:
        jump = len(self.steps)
        self.add(serial.jump_kernel(condition))
        yield
        self.steps[jump] = replace(self.steps[jump], target=len(self.steps))

    def graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            if isinstance(node, Cond):
                flag = load(node.flag, ())
                for region, is_skipped in zip(node.regions, (~flag, flag), strict=True):
                    with self.skipped_if(is_skipped):
                        self.graph(region)
            elif isinstance(node, While):
                self._loop(node)
            else:
                self.add(self._kernel(node), node)

    def _kernel(self, node: nodes.Node) -> KernelSource:
        symbols = self.method.graph.symbols
        if isinstance(node, nodes.KernelCall):
            return calls.kernel_call(node, symbols, self.kernels.adjective)
        return _GENERATORS[type(node)](node, symbols)

    def _loop(self, node: While) -> None:
        start, test, body, carry = node.regions
        self.graph(start)
        top = len(self.steps)
        self.graph(test)
        with self.skipped_if(~load(node.flag, ())):
            self.graph(body)
            self.graph(carry)
            self.add(serial.jump_kernel(TRUE))
            self.steps[-1] = replace(self.steps[-1], target=top)


def steps_of(method: MethodPlan, numbers: dict[str, int], kernels: KernelLibrary) -> list[Step]:
    """`numbers` collects the distinct kernels by their text."""
    sequencer = _Sequencer(method, numbers, kernels)
    sequencer.graph(method.graph)
    for value, place in method.commits:
        sequencer.add(serial.commit_kernel(value), None, place)
    return sequencer.steps
