"""A plan in words: as JSON for bindings, and as a page for people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torchferry.artifact import placement, step_facts
from torchferry.artifact.options import Options
from torchferry.artifact.placement import Placement
from torchferry.artifact.step_facts import MethodFacts, StepFacts
from torchferry.backends import BACKENDS
from torchferry.codegen import Generated
from torchferry.ir.graph import Graph
from torchferry.ir.value import Value
from torchferry.plan.plan import Plan
from torchferry.runtime.extension import Extension

FORMAT = 1


def is_public(method: str) -> bool:
    """A name with a dot is for procedures and bindings to call."""
    return "." not in method


def _tensors(values: Mapping[str, Value]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": value.dtype.name,
            "shape": [str(n) if n.constant is None else n.constant for n in value.shape],
        }
        for name, value in values.items()
    ]


def _most_flops(graph: Graph) -> int:
    return step_facts.method_facts(graph, ()).flops_for()


def signature(
    plan: Plan,
    options: Options,
    storage: str,
    example_shapes: Mapping[str, Sequence[Sequence[int]]],
    extensions: Sequence[Extension],
) -> dict[str, Any]:
    methods = [
        {
            "name": graph.name,
            "inputs": _tensors(graph.inputs),
            "outputs": _tensors(graph.outputs),
            "sizes": {s.name: {"min": s.bounds[0], "max": s.bounds[1]} for s in graph.sizes},
            "flops": _most_flops(graph),
            "example_shapes": list(map(list, example_shapes.get(graph.name, ()))),
        }
        for graph in (method.graph for method in plan.methods)
    ]
    return {
        "format": FORMAT,
        "name": options.name,
        "description": options.description,
        "labels": list(options.labels),
        "methods": [method for method in methods if is_public(str(method["name"]))],
        "procedures": [
            *(method for method in methods if not is_public(str(method["name"]))),
            *(one.described() for extension in extensions for one in extension.procedures),
        ],
        **{key: fact for extension in extensions for key, fact in extension.facts.items()},
        "weights": {"storage": storage, "bytes": plan.weights.size},
        "quantize": options.quantize,
        "arena_bytes": plan.arena_bytes,
        "state_bytes": plan.state_bytes,
        "scratch_bytes": plan.scratch_bytes,
        "largest_buffer_bytes": plan.largest_buffer_bytes,
        "backend": options.backend,
    }


def _amount(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} bytes"


def _heading(graph: Graph) -> str:
    def listed(values: Mapping[str, Value]) -> str:
        return ", ".join(f"{name}: {value.signature}" for name, value in values.items())

    bounds = "".join(f", {s.bounds[0]} <= {s.name} <= {s.bounds[1]}" for s in graph.symbols)
    return f"{graph.name}({listed(graph.inputs)}) -> ({listed(graph.outputs)}){bounds}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _step_table(
    facts: Sequence[StepFacts], placements: Sequence[Placement], sides: bool
) -> list[str]:
    rows = [
        (str(one.step), *[one.backend] * sides, one.kernel, step.result, step.operators)
        for step, one in zip(facts, placements, strict=True)
    ]
    return _table([("step", *["back end"] * sides, "kernel", "result", "fused operators"), *rows])


def explanation(
    plan: Plan,
    generated: Generated,
    facts: Mapping[str, MethodFacts],
    name: str,
    storage: str,
    backend: str,
) -> str:
    lines = [
        f"{name}: back end {backend}, distinct kernels {generated.kernel_count}",
        f"weights {_amount(plan.weights.size)} ({storage}), arena {_amount(plan.arena_bytes)}, "
        f"state {_amount(plan.state_bytes)}, "
        f"scratch {_amount(plan.scratch_bytes)} a thread",
    ]
    row = BACKENDS[backend]
    if row.systems:
        systems = " and ".join(row.systems)
        lines.append(f"This is the plan on {systems}; elsewhere, the CPU kernels run every step.")
    for graph in (method.graph for method in plan.methods):
        steps = facts[graph.name].steps
        placements = placement.planned(graph.name, steps, backend)
        kinds = Counter(step.kind for step in generated.steps[graph.name]).most_common()
        lines += [
            "",
            _heading(graph),
            f"{_most_flops(graph) / 1e9:.3g} GFLOP at most; "
            + ", ".join(f"{count} x {kind}" for kind, count in kinds),
            *(placement.summary(placements, backend, "takes") if row.offloader else ()),
            *_step_table(steps, placements, bool(row.offloader)),
        ]
        if graph.updates:
            lines.append(f"  the state that it updates: {', '.join(graph.updates)}")
    return "\n".join(lines)
