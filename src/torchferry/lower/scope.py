"""Walks one fx graph: folds what is constant, lowers the rest, and notes every refusal."""

import operator
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from torchferry.aten import SYMBOLIC
from torchferry.halves import CONVERSIONS, is_half, operator_name
from torchferry.ir.index import Index
from torchferry.ir.nodes import Origin
from torchferry.ir.scalar import Expr, apply, position
from torchferry.ir.value import Value
from torchferry.lower import constant_folding, strides
from torchferry.lower.builder import Builder
from torchferry.lower.complex import Complex, as_traced, is_complex, lowering_for
from torchferry.lower.promotion import promoted
from torchferry.lower.refusals import Refusals, origin_of
from torchferry.lower.sizes import MOST_NUMBER, Sizes, most_length
from torchferry.lower.table import SETS_SIZES, Refusal
from torchferry.lower.types import array_of, dtype_of, stored_dtype_of

_READ_BITS = ("aten.view.dtype", "aten.view_copy.dtype", "aten.nextafter.default")


class _Unknown(Exception):
    """An argument comes from an operator that was refused, and has no type that we can hold."""


def _used_results(node: fx.Node) -> set[int]:
    picks = (user.args[1] for user in node.users if user.target is operator.getitem and user.users)
    return {pick for pick in picks if isinstance(pick, int)}


class Scope:
    def __init__(
        self, builder: Builder, sizes: Sizes, refusals: Refusals, kept_in_float: Collection[fx.Node]
    ) -> None:
        self.builder, self.sizes, self.refusals = builder, sizes, refusals
        self.kept_in_float = kept_in_float
        self.folded: dict[fx.Node, Any] = {}
        self.lowered: dict[fx.Node, Any] = {}
        self.sources: dict[fx.Node, tuple[str, ...]] = {}
        """The method's inputs that each tensor derives from."""

    @contextmanager
    def attempt(self, origin: Origin) -> Iterator[None]:
        """A refusal inside is noted, and the walk goes on."""
        outer, self.builder.origin = self.builder.origin, origin
        try:
            yield
        except Refusal as refusal:
            self.refusals.add(origin, str(refusal))
        except _Unknown:
            pass
        finally:
            self.builder.origin = outer

    def walk(self, graph: fx.Graph) -> None:
        """The placeholders must have been given values."""
        for node in graph.nodes:
            if node.op == "call_function":
                if not str(node.target).startswith("aten.sym_"):  # a size is no input's value
                    names = (n for part in node.all_input_nodes for n in self.sources.get(part, ()))
                    self.sources[node] = tuple(dict.fromkeys(names))
                with self.attempt(replace(origin_of(node), keeps_float=node in self.kept_in_float)):
                    self._visit(node)

    def typed(self, example: object) -> Value:
        """A new value of the type and shape that PyTorch traced."""
        if not isinstance(example, torch.Tensor):
            raise Refusal(f"a {type(example).__name__} is not a tensor")
        value = self.builder.value(dtype_of(example), map(self.sizes.scalar, example.shape))
        if value.count.depends_on_data and value.count.most >= MOST_NUMBER:
            raise Refusal("a size read from data needs a bound: add torch._check(n <= ...)")
        return value

    def argument(self, argument: object) -> Any:
        if isinstance(argument, list | tuple):
            return [self.argument(item) for item in argument]
        if isinstance(argument, torch.Tensor) and argument.is_complex():
            return Complex(self.argument(argument.real), self.argument(argument.imag))
        if isinstance(argument, torch.Tensor):
            return self.builder.constant(array_of(argument))
        if not isinstance(argument, fx.Node):
            return argument
        if argument.op == "get_attr":
            return self._subgraph(argument)
        if self._is_unknown(argument):
            raise _Unknown
        if argument not in self.lowered:
            self.lowered[argument] = self.argument(self.folded[argument])
        return self.lowered[argument]

    def _subgraph(self, node: fx.Node) -> Any:
        """As a function that lowers it, where it is called."""
        module = operator.attrgetter(str(node.target))(node.graph.owning_module)

        def call(*arguments: Any) -> list[Any]:
            inner = Scope(self.builder, self.sizes, self.refusals, self.kept_in_float)
            placeholders = module.graph.find_nodes(op="placeholder")
            for placeholder, argument in zip(placeholders, arguments, strict=True):
                known = self.builder.known(argument) if isinstance(argument, Value) else None
                if known is not None:
                    tensor, traced = torch.from_numpy(known), placeholder.meta["val"]
                    is_wide = self.builder.widens_halves
                    inner.folded[placeholder] = tensor if is_wide else tensor.to(traced.dtype)
                else:
                    inner.lowered[placeholder] = argument
            with self.sizes.local():
                inner.walk(module.graph)
                results = inner.argument(module.graph.output_node().args[0])
            return results if isinstance(results, list) else [results]

        return call

    def _visit(self, node: fx.Node) -> None:
        example, name = node.meta.get("val"), str(node.target)
        if node.target is operator.getitem:
            whole, index = node.all_input_nodes[0], node.args[1]
            for results in (self.folded, self.lowered):
                if whole in results:
                    results[node] = results[whole][index]
        elif name.startswith("aten.") and constant_folding.can_fold(node, self.folded):
            self.folded[node] = constant_folding.fold(node, self.folded, self.builder.widens_halves)
        elif name == "aten.as_strided.default" and strides.is_unchanged(node):
            self.lowered[node] = self.argument(node.args[0])
        elif name in strides.OPERATORS:
            self._address_memory(node)
        elif name == "aten._local_scalar_dense.default" and isinstance(example, SYMBOLIC):
            self.builder.input_names = self.sources.get(node.all_input_nodes[0], ())
            self.sizes.read(self.builder, example, self.argument(node.args[0]))
            self.lowered[node] = self.sizes.scalar(example)
        elif isinstance(example, (*SYMBOLIC, int, float)):
            if not any(map(self._is_unknown, node.all_input_nodes)):
                self._require_divisor(node)
                self.lowered[node] = self.sizes.scalar(example)
        else:
            self._call(node, name, example)

    def _address_memory(self, node: fx.Node) -> None:
        self.lowered[node] = self.typed(node.meta["val"])  # a stand-in, should it be refused
        view = node.all_input_nodes[0]
        owner = strides.owner_of(view, self.folded)
        memory = strides.Memory(self.builder, self.sizes, self.argument(owner), owner.meta["val"])
        self.lowered[node] = strides.lower_strided(memory, view.meta["val"], self._arguments(node))

    def _require_divisor(self, node: fx.Node) -> None:
        if node.target in (operator.floordiv, operator.mod, operator.truediv):
            divisor = self.argument(node.args[1])
            if isinstance(divisor, Index | Expr):
                number = position(divisor) if isinstance(divisor, Index) else divisor
                self.builder.require(apply("ne", number, 0), "a divisor other than zero")

    def _call(self, node: fx.Node, name: str, example: Any) -> None:
        builder, is_many = self.builder, isinstance(example, list | tuple)
        examples = [one for one in (example if is_many else [example]) if one is not None]
        builder.results = []
        with suppress(Refusal):
            # If this operator is refused, those after it can still be tried on stand-ins.
            builder.results = list(map(self.typed, examples))
            stand_ins = [
                Complex(value, value) if is_complex(traced) else value
                for value, traced in zip(builder.results, examples, strict=True)
            ]
            self.lowered[node] = stand_ins if is_many else next(iter(stand_ins), None)
        lowering = lowering_for(node)
        if name in _READ_BITS and any(
            is_half(n.meta["val"]) for n in (node, *node.all_input_nodes)
        ):
            raise Refusal("it works on the bits of a half type, which is held as float32")
        arguments = promoted(builder, node, self._arguments(node))
        if name not in SETS_SIZES:
            builder.results = list(map(self.typed, examples))
        builder.input_names = self._culprits(node)
        builder.most_length = most_length(example)
        builder.used = _used_results(node)
        result = as_traced(builder, lowering(builder, *arguments), example)
        got = [result] if isinstance(result, Value | Complex) else result or []
        for whole, traced in zip(got, examples, strict=True):
            assert isinstance(whole, Complex) == is_complex(traced), node
            value = whole.real if isinstance(whole, Complex) else whole
            assert (value.dtype, value.rank) == (dtype_of(traced), traced.dim()), (node, value)
            for own, size in zip(value.shape, traced.shape, strict=True):
                builder.require_equal(own, self.sizes.learn(size, own))
                builder.require_at_most(0, own)
        if is_half(example) and operator_name(node) in CONVERSIONS and not builder.widens_halves:
            narrow = builder.converted(result, stored_dtype_of(example))
            result = builder.converted(narrow, result.dtype)
        self.lowered[node] = result

    def _is_unknown(self, node: fx.Node) -> bool:
        return node not in self.lowered and node not in self.folded

    def _culprits(self, node: fx.Node) -> tuple[str, ...]:
        """The inputs behind the operator's last integer arguments, which are its indices."""
        examples = {n: n.meta.get("val") for n in node.all_input_nodes}
        integers = [
            n
            for n, example in examples.items()
            if isinstance(example, torch.SymInt | torch.SymBool)
            or (isinstance(example, torch.Tensor) and not example.dtype.to_real().is_floating_point)
        ]
        is_subject = len(integers) > 1 and integers[0] is node.all_input_nodes[0]
        suspects = integers[1:] if is_subject else integers
        return tuple(dict.fromkeys(name for n in suspects for name in self.sources.get(n, ())))

    def _arguments(self, node: fx.Node) -> list[Any]:
        schema = getattr(node.target, "_schema", None)
        rest = (
            node.kwargs.get(argument.name, argument.default_value)
            for argument in (schema.arguments[len(node.args) :] if schema else ())
        )
        return [self.argument(argument) for argument in (*node.args, *rest)]
