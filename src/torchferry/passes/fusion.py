"""Loop fusion: puts maps into the nodes that read them, so that views vanish and loops merge."""

from collections import Counter, defaultdict
from dataclasses import replace

from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, Shape, as_shape, at_axes, axes_of, row_major_strides
from torchferry.ir.nodes import Assemble, Loop, Map, Matmul, Node, Origin
from torchferry.ir.scalar import Apply, Expr, Load, Lookup
from torchferry.ir.value import Value, View
from torchferry.passes.hoist_invariants import varying_values
from torchferry.passes.layouts import in_best_layout, without_repeats

LONGEST_KEY = 2000
"""An expression that prints longer than this is stored, which keeps compile time linear."""
FREE_PARTS = 4
"""An expression this small that reads no memory is cheaper to repeat than to store."""


def _is_view(body: Expr) -> bool:
    return isinstance(body, Load) and not any(isinstance(atom, Lookup) for atom in body.atoms)


def _as_view(body: Expr, shape: Shape, must_be_dense: bool) -> View | None:
    """The map as strides over its source, if it is that simple and its rows are contiguous."""
    if not isinstance(body, Load) or not _is_view(body):
        return None
    zeros = as_shape([0] * len(shape))
    offset = body.address.replaced(at_axes(zeros))
    rebuilt, strides = offset, []
    for axis, (counter, dense) in enumerate(
        zip(axes_of(shape), row_major_strides(shape), strict=True)
    ):
        step = (*zeros[:axis], Index.of(1), *zeros[axis + 1 :])
        stride = dense if counter == 0 else body.address.replaced(at_axes(step)) - offset
        if stride != dense and (must_be_dense or axis == len(shape) - 1):
            return None
        strides.append(stride)
        rebuilt += counter * stride
    return (
        View(body.value, shape, tuple(strides), offset, must_be_dense)
        if rebuilt == body.address
        else None
    )


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.pinned = graph.pinned
        self.uses: Counter[Value] = Counter()
        self.users: defaultdict[Value, list[Node]] = defaultdict(list)
        self.viewed: set[Value] = set()
        for node in graph.nodes:
            for access in node.accesses():
                self.uses[access.value] += 1
                self.users[access.value].append(node)
                if isinstance(access, View):
                    self.viewed.add(access.value)
        self.row_major = self.viewed | self.pinned
        self.varying = varying_values(graph) if graph.is_repeated else set()
        self.nodes: list[Node] = []
        self.pending: dict[Value, Map] = {}
        self.views: dict[View, View] = {}
        self.fresh_matmuls: set[Value] = set()
        """Matmuls, and views of them, along a chain of single uses."""

    def visit(self, original: Node) -> None:
        origins: list[Origin] = []

        def expand(expr: Expr) -> Expr:
            if not isinstance(expr, Load) or expr.value not in self.pending:
                return expr
            source = self.pending[expr.value]
            if not _is_view(source.body):
                origins.extend(source.origins)
            return source.body.transformed(replace=at_axes(expr.indices))

        node = original.rewritten(lambda expr: expr.transformed(expand), self._resolve)
        node = replace(node, origins=tuple(dict.fromkeys((*origins, *node.origins))))
        output = node.output
        follows_matmul = any(value in self.fresh_matmuls for value in original.reads())
        if isinstance(node, Map) and self._stays_pending(node, follows_matmul):
            self.pending[output] = node
            if follows_matmul and self.uses[output] == 1:
                self.fresh_matmuls.add(output)
            return
        if isinstance(node, Matmul) and self.uses[output] == 1 and output not in self.pinned:
            self.fresh_matmuls.add(output)
        if isinstance(node, Loop | Assemble) and output not in self.row_major:
            node, reading = in_best_layout(node)
            if node.output is not output:
                self.pending[output] = Map(output=output, body=reading)
        self.nodes.append(node)

    def _stays_pending(self, node: Map, follows_matmul: bool) -> bool:
        output, body = node.output, node.body
        if output in self.pinned or len(body.key) > LONGEST_KEY:
            return False
        if _is_view(body) or (not body.loads and len(body.parts) <= FREE_PARTS):
            return True
        if self.uses[output] != 1:
            return False
        if output in self.viewed:
            return True
        (user,) = self.users[output]
        if user.output in self.varying and output not in self.varying:
            return False  # stored, it is computed once for all repeats
        if user.iterations.most > output.count.most:
            return False  # each element would be computed many times
        if follows_matmul:
            # Stored, it becomes the matmul's epilogue, and a scale or shift costs nothing.
            return isinstance(user, Map) and not _is_scale_and_shift(body)
        return True

    def _resolve(self, view: View) -> View:
        if view.value not in self.pending:
            return view
        if view not in self.views:
            node = self.pending[view.value]
            self.views[view] = _as_view(node.body, view.shape, view.must_be_dense) or self._store(
                node, view
            )
        return self.views[view]

    def _store(self, node: Map, view: View) -> View:
        name = f"{node.output.name}_{len(self.nodes)}"
        node = replace(node, output=replace(node.output, name=name))
        if not view.must_be_dense:
            node = without_repeats(node, name, keep_last=True)
        self.nodes.append(node)
        stored = zip(
            node.output.shape, row_major_strides(node.output.shape), view.shape, strict=True
        )
        strides = as_shape(stride if own == seen else 0 for own, stride, seen in stored)
        return replace(view, value=node.output, strides=strides)


def _is_scale_and_shift(body: Expr) -> bool:
    operations = {part.op for part in body.parts if isinstance(part, Apply)}
    computed = [one for one in body.loads if one.value.data is None]
    return operations <= {"add", "mul"} and len(computed) == 1


def fuse_maps(graph: Graph) -> Graph:
    fuser = _Fuser(graph)
    for node in graph.nodes:
        fuser.visit(node)
    return graph.with_nodes(fuser.nodes)
