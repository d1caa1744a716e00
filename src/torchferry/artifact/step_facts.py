"""What is worth keeping of a plan, which itself holds all the weights."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from torchferry.codegen.steps import Step
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, Shape
from torchferry.ir.nodes import Attention, Chain, Matmul, Node


@dataclass(frozen=True)
class StepFacts:
    kernel: str
    result: str
    operators: str
    """With the user's line."""
    flops: Index | None
    names: Sequence[str] = ()
    """Of its operators; a step that has none goes by its kind."""
    offloaded: str = ""
    declined: str = ""


@dataclass(frozen=True)
class MethodFacts:
    input_shapes: Sequence[Shape]
    steps: Sequence[StepFacts]
    flops: Index
    """Of every node. A loop counts once."""
    largest_sizes: Mapping[str, int]

    def flops_for(self, shapes: Sequence[Sequence[int]] | None = None) -> int:
        """A size that comes from data, or that no shape gives, counts as its bound."""
        given = {} if shapes is None else self.sizes_for(shapes)
        return max(self.flops.evaluate({**self.largest_sizes, **given}), 0)

    def sizes_for(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        return sizes_for(self.input_shapes, shapes)


def sizes_for(declared: Iterable[Shape], shapes: Iterable[Sequence[int]]) -> dict[str, int]:
    """The dynamic sizes of a call whose inputs have these shapes."""
    sizes = {}
    for extent, size in zip(chain(*declared), chain(*shapes), strict=True):
        for symbol in extent.atoms:
            offset, one = (extent.evaluate({symbol.key: n}) for n in (0, 1))
            sizes[symbol.key] = (size - offset) // (one - offset)
    return sizes


def _kernel_name(step: Step) -> str:
    node = step.node
    if not isinstance(node, Matmul):
        return f"jump to {step.target}" if step.kind == "jump" else step.kind
    epilogue = node.epilogue
    stages = {
        "bias": node.bias,
        "residual": epilogue.residual,
        "clamp": math.isfinite(epilogue.low) or math.isfinite(epilogue.high),
        "elementwise": epilogue.finish,
    }
    return " + ".join([step.kind, *(stage for stage, is_used in stages.items() if is_used)])


def _exact_flops(node: Node) -> Index | None:
    is_counted = isinstance(node, Matmul | Chain | Attention) and not node.flops.depends_on_data
    return node.flops if is_counted else None


def _facts(step: Step) -> StepFacts:
    node, kernel = step.node, _kernel_name(step)
    if node is None:
        return StepFacts(kernel, "", "", None, [step.kind], step.offloaded, step.declined)
    every = (
        re.sub(r"^(aten|torchferry)\.", "", one.operator).split(".")[0] for one in node.origins
    )
    names = list(dict.fromkeys(every)) or ["copy"]
    lines = [origin.line for origin in node.origins if origin.line]
    operators = ", ".join(names) + (f" ({lines[0]})" if lines else "")
    result = "" if node.outputs[0].count == 0 else node.outputs[0].signature
    flops = _exact_flops(node)
    return StepFacts(kernel, result, operators, flops, names, step.offloaded, step.declined)


def method_facts(graph: Graph, steps: Sequence[Step]) -> MethodFacts:
    return MethodFacts(
        [value.shape for value in graph.inputs.values()],
        list(map(_facts, steps)),
        Index(tuple(term for node in graph.nodes for term in node.flops.terms)),
        {symbol.name: symbol.bounds[1] for symbol in graph.symbols},
    )
