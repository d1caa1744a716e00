"""The launch plan: for each method, its nodes in order and where every tensor lives."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torchferry.errors import UnsupportedError
from torchferry.ir.control import all_nodes
from torchferry.ir.graph import Graph, Program
from torchferry.ir.nodes import Chain, Matmul, chosen_kernels
from torchferry.ir.value import Array, Value
from torchferry.plan.arena import aligned, place_in_arena
from torchferry.plan.weights_file import Weights, write_weights

# As in program.h. A method's inputs follow, then its outputs.
WEIGHTS, ARENA, STATE, FIRST_ARGUMENT = range(4)
MOST_BYTES = 1 << 40
MOST_BUFFERS = 1 << 16


@dataclass(frozen=True)
class Place:
    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class MethodPlan:
    graph: Graph
    places: Mapping[Value, Place]
    staging: Mapping[Value, int]
    commits: tuple[tuple[Value, Place], ...]
    """The new state, and where it is copied to once every node has run."""
    arena_bytes: int


@dataclass(frozen=True)
class Plan:
    methods: tuple[MethodPlan, ...]
    weights: Weights
    scratch_bytes: int
    """For each thread."""
    first_extra: int
    """The number of the first buffer after the arguments: further segments, then the blanks."""
    blank_sizes: tuple[int, ...]
    """State that starts as zeros, and so is neither stored nor touched until it is used."""
    buffer_limit: int | None = None

    @property
    def state_bytes(self) -> int:
        return self.weights.state_bytes + sum(self.blank_sizes)

    @property
    def largest_buffer_bytes(self) -> int:
        segments = (segment.size for segment in self.weights.segments)
        return max(self.arena_bytes, *segments, *self.blank_sizes)

    @property
    def arena_bytes(self) -> int:
        return max(method.arena_bytes for method in self.methods)


def _plan_method(
    graph: Graph, constants: Mapping[Value, Place], state: Mapping[str, Place], keeps_inputs: bool
) -> MethodPlan:
    offsets, arena_bytes = place_in_arena(graph, keeps_inputs)
    if max(arena_bytes, *(value.most_bytes for value in graph.outputs.values()), 0) > MOST_BYTES:
        raise UnsupportedError(
            f"{graph.name} would need over a terabyte of memory at its largest sizes; "
            "lower the bounds in dynamic_shapes"
        )
    arguments = (*graph.inputs.values(), *graph.outputs.values())
    places = {
        **constants,
        **{value: Place(ARENA, offset) for value, offset in offsets.items()},
        **{value: state[path] for path, value in graph.state.items()},
        **{value: Place(buffer) for buffer, value in enumerate(arguments, FIRST_ARGUMENT)},
    }
    staging = {value: offsets[value] for value in graph.inputs.values()}
    commits = tuple((value, state[path]) for path, value in graph.updates.items())
    return MethodPlan(graph, places, staging, commits, arena_bytes)


def _check_fits(what: str, size: int, limit: int | None) -> None:
    if limit and size > limit:
        raise UnsupportedError(
            f"{what} needs {size:,} bytes in one piece, and max_buffer_bytes is {limit:,}"
        )


def _is_blank(data: Array) -> bool:
    return not data.reshape(-1).view(np.uint8).any()


def _place_blanks(
    blanks: Mapping[str, Array], first: int, limit: int
) -> tuple[dict[str, Place], tuple[int, ...]]:
    places: dict[str, Place] = {}
    sizes: list[int] = []
    for path, data in blanks.items():
        size = aligned(data.nbytes)
        _check_fits(f"the state {path}", size, limit)
        if not sizes or sizes[-1] + size > limit:
            sizes.append(0)
        places[path] = Place(first + len(sizes) - 1, sizes[-1])
        sizes[-1] += size
    return places, tuple(sizes)


def lay_out(program: Program, weights_file: Path, limit: int | None, keeps_inputs: bool) -> Plan:
    nodes = [node for graph in program.methods for node in all_nodes(graph)]
    constants = [value for node in nodes for value in node.reads() if value.data is not None]
    initial = program.initial_state
    blanks = {path: data for path, data in initial.items() if limit and _is_blank(data)}
    stored = {path: data for path, data in initial.items() if path not in blanks}
    for value in constants:
        _check_fits(f"a weight, {value.signature},", aligned(value.most_bytes), limit)
    _check_fits("the state", sum(aligned(data.nbytes) for data in stored.values()), limit)
    read_whole = {x for node in nodes if isinstance(node, Matmul | Chain) for x in node.reads()}
    weights = write_weights(weights_file, constants, stored, limit, set(constants) - read_whole)

    extra = FIRST_ARGUMENT + max(len(g.inputs) + len(g.outputs) for g in program.methods)
    buffers = [WEIGHTS, *range(extra, extra + len(weights.segments) - 1)]
    places = {value: Place(buffers[at], offset) for value, (at, offset) in weights.places.items()}
    state, blank_sizes = _place_blanks(blanks, extra + len(buffers) - 1, limit or 0)
    state |= {path: Place(STATE, offset) for path, offset in weights.state_offsets.items()}
    if extra + len(buffers) + len(blank_sizes) > MOST_BUFFERS:
        raise UnsupportedError(f"max_buffer_bytes would make over {MOST_BUFFERS:,} buffers")
    methods = tuple(_plan_method(graph, places, state, keeps_inputs) for graph in program.methods)
    scratch_bytes = aligned(
        max((kernel.scratch_bytes for kernel in chosen_kernels(nodes)), default=0)
    )
    plan = Plan(methods, weights, scratch_bytes, extra, blank_sizes, limit)
    _check_fits("the working memory", plan.arena_bytes, limit)
    return plan
