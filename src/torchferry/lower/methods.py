"""Lowers whole methods: their inputs, state, guards and results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import fx

from torchferry.aten import AtenMethod, fixed_argument
from torchferry.errors import UnsupportedError
from torchferry.halves import as_array, is_half, widened
from torchferry.ir.graph import Graph, Program
from torchferry.ir.index import Index
from torchferry.ir.nodes import Origin
from torchferry.ir.value import Array, Value
from torchferry.lower.builder import Builder, Scalar, as_expr
from torchferry.lower.complex import Complex, interleaved, is_complex
from torchferry.lower.refusals import Refusals
from torchferry.lower.scope import Scope
from torchferry.lower.sizes import Sizes
from torchferry.lower.table import Refusal
from torchferry.lower.types import stored_dtype_of


def _as_tensor(builder: Builder, number: Scalar) -> Value:
    return builder.map((), lambda _: as_expr(number))


def _given(scope: Scope, node: fx.Node) -> Value:
    """An input, or state."""
    if is_complex(node):
        raise Refusal(
            "it is complex; hold it as torch.view_as_real(z), and call torch.view_as_complex "
            "inside the model"
        )
    return scope.typed(node.meta["val"])


def _copies(
    scope: Scope, kind: str, nodes: Mapping[str, fx.Node], like: Mapping[str, Value]
) -> dict[str, Value]:
    builder, copies = scope.builder, {}
    for name, node in nodes.items():
        with scope.attempt(Origin(f"{kind} {name}")):
            source = scope.argument(node)
            if isinstance(source, Complex):
                source = interleaved(builder, source)
            if not isinstance(source, Value):
                source = _as_tensor(builder, source)
            if is_half(node.meta.get("val")) and name not in like:
                source = builder.converted(source, stored_dtype_of(node.meta["val"]))
            if name in like and source.signature != like[name].signature:
                raise Refusal(f"state must keep its type and shape, {like[name].signature}")
            copies[name] = builder.copy(source, builder.value(source.dtype, source.shape))
    return copies


def _lower_method(
    method: AtenMethod, state_paths: set[str], refusals: Refusals, most_weights: int | None
) -> Graph:
    builder = Builder(method.widens_halves, most_weights)
    sizes = Sizes(
        {
            traced: Index.of(builder.symbol(size.name, size.least, size.most))
            for traced, size in method.sizes.items()
        }
    )
    scope = Scope(builder, sizes, refusals, method.kept_in_float)
    inputs, state = {}, {}
    for node in method.graph.find_nodes(op="placeholder"):
        if node not in method.stored and node not in method.inputs.values():
            scope.folded[node] = fixed_argument(node)
    for name, node in method.inputs.items():
        with scope.attempt(Origin(f"input {name}")):
            seen = _given(scope, node)
            inputs[name] = replace(seen, dtype=stored_dtype_of(node.meta["val"]))
            scope.lowered[node] = builder.converted(inputs[name], seen.dtype)
            scope.sources[node] = (name,)
    for node, (path, tensor) in method.stored.items():
        with scope.attempt(Origin(f"state {path}")):
            if path in state_paths:
                scope.lowered[node] = state[path] = _given(scope, node)
                if is_half(tensor):
                    raise Refusal("state cannot be of a half type; keep this buffer in float32")
            else:
                scope.folded[node] = tensor if tensor.is_meta else tensor.detach().cpu()
                if is_half(tensor) and not is_half(node.meta["val"]):  # traced as float32
                    scope.lowered[node] = builder.constant(as_array(tensor))

    scope.walk(method.graph)
    with scope.attempt(Origin(method.name)):
        for guard in method.guards:
            builder.require(sizes.truth(guard), f"{sizes.text(guard)}, as tracing assumed")
    outputs = _copies(scope, "output", method.outputs, {})
    updates = _copies(scope, "state", method.updates, state)
    return Graph(
        name=method.name,
        nodes=tuple(builder.nodes),
        inputs=inputs,
        outputs=outputs,
        state=state | builder.caches,
        updates=updates,
        symbols=tuple(builder.symbols),
        guards=tuple(builder.guards.values()),
        is_repeated=method.is_repeated,
    )


def initial_state(methods: Sequence[AtenMethod]) -> dict[str, Array]:
    """A copy of each stored tensor that some method updates, by path."""
    stored = dict(pair for method in methods for pair in method.stored.values())
    paths = sorted({path for method in methods for path in method.updates})
    return {path: as_array(widened(stored[path])).copy() for path in paths}


def lower(methods: Sequence[AtenMethod], most_weights: int | None = None) -> Program:
    """Raise UnsupportedError with every operator that cannot be compiled."""
    refusals = Refusals()
    state_paths = {path for method in methods for path in method.updates}
    graphs = tuple(_lower_method(method, state_paths, refusals, most_weights) for method in methods)
    if refusals:
        raise UnsupportedError(str(refusals))
    state = initial_state(methods)
    for path, value in (pair for graph in graphs for pair in graph.state.items()):
        if path not in state:
            state[path] = np.zeros([n.most for n in value.shape], value.dtype.numpy)
    traced = (n.meta["val"] for m in methods for n, (_, x) in m.stored.items() if is_half(x))
    narrow_types = dict.fromkeys(map(stored_dtype_of, filter(is_half, traced)))
    return Program(graphs, state, tuple(narrow_types))
