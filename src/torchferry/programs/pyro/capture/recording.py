"""Runs a model on traced tensors, and knows where each node of its graph comes from."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, fx

from torchferry.capture.compat import Phase, make_fx, patched
from torchferry.capture.compat.dispatch import is_traced, real_tensors
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.user_code import Line, is_users_place, line_text
from torchferry.errors import UnsupportedError, UsageError
from torchferry.programs.pyro.capture.graphs import ancestors, evaluated, is_random
from torchferry.programs.pyro.capture.runner import Runner, aten
from torchferry.programs.pyro.capture.sizes import Sizes

_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)


def _users_line() -> Line | None:
    """The innermost one, within the model."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not make_fx.trace.__code__:
        if is_users_place(frame.f_code.co_filename, frame.f_code.co_name):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def _full_like(like: Tensor, fill: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """So that the result does not seem to derive from `like`."""
    return torch.full(like.shape, fill, dtype=dtype or like.dtype)


def _new_empty_strided(like: Tensor, shape: Any, strides: Any, **options: Any) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=options.get("dtype") or like.dtype)


_DECOMPOSITIONS: Decompositions = {
    "aten.full_like.default": _full_like,
    "aten.new_empty_strided.default": _new_empty_strided,
}


def _axes_taken(subscript: Any) -> int:
    if isinstance(subscript, Tensor) and subscript.dtype == torch.bool:
        return subscript.dim()
    return int(not (subscript is None or subscript is ... or isinstance(subscript, bool)))


class Recording(Runner):
    def __init__(
        self, dtype: torch.dtype, examples: Mapping[str, Tensor], requests: Mapping[str, Any]
    ) -> None:
        super().__init__(dtype)
        self.sizes = Sizes(examples, requests)
        self.data: dict[str, fx.Node] = {}
        self.assertions: list[fx.Node] = []
        self.defined: dict[fx.Node, fx.Node] = {}
        """For each unknown, the node that holds it once all shapes are known."""
        self.subscripts: dict[fx.Node, Tensor] = {}
        """The traced integers that have been used as indices."""
        self._marks: dict[fx.Node, str] = {}
        self._sources: dict[fx.Node, frozenset[str]] = {}
        self._steps: dict[int, fx.Node] = {}
        self._site: str | None = None
        self._tracer: Any = None

    def record(self, run: Callable[[list[Tensor]], None], decompositions: Decompositions) -> None:
        """`run` takes the data, and keeps the nodes that it wants."""

        def traced(tracer: Any, tensors: list[Tensor]) -> None:
            self._tracer = tracer
            self.data = dict(zip(self.sizes.stand_ins, map(self.node, tensors), strict=False))
            with patched(Phase.PYRO_TRACING), self.active():
                run(tensors[:-1])
            self._refuse_fixed_size(None)

        # A model may have no data, and tracing finds its sizes' symbols through a tensor.
        inputs = [*self.sizes.stand_ins.values(), self.sizes.symbols.tensor([], self.dtype)]
        make_fx.trace(traced, inputs, self.sizes.roots, {**decompositions, **_DECOMPOSITIONS})

    @property
    def graph(self) -> fx.Graph:
        graph: fx.Graph = self._tracer.graph
        return graph

    def constant(self, node: fx.Node) -> Any:
        return getattr(self._tracer.root, str(node.target))

    def node(self, tensor: Tensor) -> fx.Node:
        if not is_traced(tensor):
            with self.precision:
                tensor = tensor.clone()
        return make_fx.node_of(tensor, self._tracer)

    def unknown(self, shape: Sequence[make_fx.Size], dtype: torch.dtype, what: str) -> Tensor:
        """A tensor that will be an input of the method, or be `defined` from one."""
        with make_fx.without_function_modes():
            tensor = torch.empty(list(shape), dtype=dtype)
        self.mark(tensor, what)
        return tensor

    def mark(self, tensor: Tensor, what: str) -> None:
        node = self.node(tensor)
        self._marks[node] = what
        self._sources[node] = frozenset([what])

    def sources(self, node: fx.Node) -> frozenset[str]:
        """The latents, parameters and draws that go into a node."""
        for one in ancestors([node], stop=self._sources.__contains__):
            if one not in self._sources:
                parts = (self._sources.get(part, ()) for part in one.all_input_nodes)
                self._sources[one] = frozenset(["a random number"] * is_random(one)).union(*parts)
        return self._sources.get(node, frozenset())

    def is_data(self, tensor: Tensor) -> bool:
        return not self.sources(self.node(tensor))

    def inputs_in(self, node: fx.Node) -> list[str]:
        """Those whose elements go into it."""
        before = set(ancestors([node]))
        return [name for name, given in self.data.items() if given in before]

    def require(self, holds: Tensor, message: str) -> None:
        known = self._value(holds)
        if known is None:
            aten._assert_async.msg(holds, message)
            self.assertions.append(next(iter(reversed(self.graph.nodes))))
            return
        with real_tensors():
            if not known.all():
                raise UsageError(message + line_text(_users_line()))

    @contextlib.contextmanager
    def at_site(self, name: str) -> Iterator[None]:
        outer, self._site = self._site, name
        try:
            yield
        finally:
            self._site = outer

    def attribute(self, name: str, tensor: Tensor) -> None:
        for node in ancestors([self.node(tensor)], stop=lambda node: "is_needed" in node.meta):
            node.meta.setdefault("site", name)
            node.meta["is_needed"] = True

    def _adopt(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if is_traced(tensor):
            return super()._adopt(tensor, dtype)
        with real_tensors():
            constant = tensor.detach().to(dtype, copy=True)
        return make_fx.lifted(constant)

    def _value(self, tensor: Tensor) -> Tensor | None:
        """Its elements, if they are the same on every call."""
        node = self.node(tensor)
        if self.sources(node):
            return None
        with real_tensors():
            return evaluated(node, self.constant)

    def _read(self, tensor: Tensor, reader: Callable[[Tensor], Any]) -> Any:
        known = self._value(tensor)
        if known is None:
            raise UnsupportedError(self._why_unknown(self.node(tensor)) + line_text(_users_line()))
        with real_tensors():
            return reader(known)

    def _subscripted(self, tensor: Tensor, index: Any) -> Tensor:
        """PyTorch would make a Python number of a subscript that has no dimensions."""
        parts = list(index) if isinstance(index, tuple) else [index]
        for at, part in enumerate(parts):
            is_number = isinstance(part, Tensor) and not part.dim() and part.dtype != torch.bool
            if is_number and self._value(part) is None:
                axis = sum(map(_axes_taken, parts[:at]))
                if any(earlier is ... for earlier in parts[:at]):
                    axis = tensor.dim() - sum(map(_axes_taken, parts[at:]))
                tensor, parts[at] = tensor[(*[slice(None)] * axis, part[None])], 0
        return tensor[tuple(parts) if isinstance(index, tuple) else parts[0]]

    def _why_unknown(self, node: fx.Node) -> str:
        data = (f"the input {name}" for name in self.inputs_in(node))
        causes = " and ".join(sorted(self.sources(node)) or data) or "a dynamic size"
        subject = "the model's Python" if self._site is None else f"site {self._site!r}"
        return (
            f"{subject} branches on, or takes a Python number from, {causes}; "
            "keep it a tensor, and choose with torch.where"
        )

    def _factorised(self, code: Tensor, function: str) -> None:
        if not self.is_data(code):
            return super()._factorised(code, function)
        fault = "not positive definite" if "cholesky" in function else "singular"
        return self.require(code == 0, f"{function}: a matrix made from the data is {fault}")

    def _positions(self, subscripts: Iterable[Tensor | None]) -> Iterator[Tensor | None]:
        """A fixed mask picks a fixed number of elements, which tracing would not know."""
        for subscript in subscripts:
            is_mask = subscript is not None and subscript.dtype == torch.bool and subscript.dim()
            known = self._value(subscript) if is_mask and subscript is not None else None
            if known is None:
                yield subscript
                continue
            with real_tensors():
                positions = [along.clone() for along in known.nonzero(as_tuple=True)]
            yield from map(make_fx.lifted, positions)

    def _refuse_fixed_size(self, line: Line | None) -> None:
        if where := self.sizes.fixed():
            raise UnsupportedError(
                f"{where} was asked to be dynamic, but tracing fixed it: the model loops over it, "
                "makes a plain number of it, or accepts no other size there"
                + line_text(line).replace(" at ", " near ", 1)
            )

    def _operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func.namespace == "prim" or func.__name__.startswith(("sym_", "is_contiguous")):
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            return self._read(args[0], Tensor.item)
        last = next(iter(reversed(self.graph.nodes)))
        if func in _INDEXING:
            for index in filter(is_traced, args[1]):
                if index.dtype.is_signed:
                    self.subscripts[self.node(index)] = index
            args = (args[0], list(self._positions(args[1])), *args[2:])
        result = super()._operator(func, args, kwargs)
        self._label(last)
        return result

    def _label(self, last: fx.Node) -> None:
        """Gives the nodes after `last` their line and site; a gradient's are its forward step's."""
        step, is_backward = make_fx.forward_step()
        line = None if is_backward else _users_line()
        self._refuse_fixed_size(line)
        for node in reversed(self.graph.nodes):
            if node is last:
                break
            if is_backward:
                node.meta["forward"] = self._steps.get(step)
                continue
            self._steps.setdefault(step, node)
            node.meta["line"] = line
            if self._site is not None:
                node.meta["site"] = self._site
