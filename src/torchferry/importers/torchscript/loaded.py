"""A live script module: described as plain data, and run as the oracle."""

import inspect
import keyword
from collections import defaultdict
from contextlib import nullcontext
from enum import Enum
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import RewritingArguments, write_count
from torchferry.capture.compat.script import (
    class_of,
    cpp_module,
    inlined_graph,
    methods_of,
    run_graph,
)
from torchferry.capture.structure import unique_names
from torchferry.errors import UnsupportedError
from torchferry.halves import widened
from torchferry.importers.torchscript.program import (
    Block,
    Function,
    Instance,
    Node,
    Program,
    Record,
    Stored,
)
from torchferry.importers.torchscript.values import Boxed

State = dict[str, torch.Tensor]
Steps = list[tuple[str, Any]]
_torch: Any = torch  # whose stubs leave out much of TorchScript


def brief(error: BaseException) -> str:
    """The cause in a TorchScript error, without the listings of code around it."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    line = lines[-1 if "Traceback of TorchScript" in str(error) else 0] if lines else repr(error)
    return line.removeprefix("RuntimeError: ").rstrip(":")[:300]


class Loaded:
    """Owns `script`, a module or a function, and changes it."""

    def __init__(self, script: Any, examples: dict[str, tuple[Any, ...]], infer: bool) -> None:
        """With `infer`, the module is put in eval mode."""
        self._tensors: State = {}
        self._names: dict[int, str] = {}
        self._fixed: set[str] = set()
        self._places: list[tuple[Any, str, str]] = []
        self._instances: dict[Any, Instance] = {}
        self._used_attributes: dict[str, dict[str, Any]] = defaultdict(dict)
        """By class: the attributes that the code uses, and their types."""
        self._constants: list[tuple[Instance, Any]] = []
        self._infer, self._was_training = infer, False

        module = cpp_module(script)
        self._callables = {"forward": script} if module is None else methods_of(module)
        if "evalforward" in self._callables:  # some releases of R's torch choose outside the file
            self._callables.setdefault("forward", self._callables["evalforward"])
        self._graphs: list[Any] = []  # a node lives only as long as its graph
        methods = {
            name: self._function(method, module is not None)
            for name, method in self._callables.items()
            if not name.startswith("__")
        }
        root = None if module is None else self._module(module, "")
        for instance, node in self._constants:
            instance.attributes = self._object(node, [], node.output().type(), "constant")
        kinds = {node.kind for method in methods.values() for node in method.body.walk()}
        # Attention layers ask, and would otherwise take a fused path with other results.
        self._with_grad = "aten::is_grad_enabled" in kinds
        self.program = Program(
            root, methods, self._tensors, frozenset(self._fixed), examples, self._was_training
        )

    def call(
        self, method: str, args: tuple[Any, ...], state: State, widens: bool
    ) -> tuple[Any, State]:
        """The result, and the tensors that changed. `state` must hold all that ever did.

        With `widens`, half precision is computed in float32."""
        for name, values in state.items():
            self._tensors[name].detach().copy_(values)
        before = {name: write_count(tensor) for name, tensor in self._tensors.items()}
        try:
            with (
                torch.set_grad_enabled(self._with_grad),
                _torch.jit.optimized_execution(False),
                RewritingArguments(widened) if widens else nullcontext(),
            ):
                result = self._callables[method](*args)
        except (RuntimeError, torch.jit.Error) as error:
            raise RuntimeError(brief(error)) from error
        finally:
            changed = self._take_changes(before)
        return _portable(result), changed

    def _take_changes(self, before: dict[str, int]) -> State:
        changed = {n: t for n, t in self._tensors.items() if write_count(t) != before[n]}
        for module, attribute, name in self._places:
            if (new := module.getattr(attribute)) is not self._tensors[name]:
                changed[name] = new
                module.setattr(attribute, self._tensors[name])
        return {name: tensor.detach().clone() for name, tensor in changed.items()}

    def _function(self, method: Any, has_self: bool) -> Function:
        graph = inlined_graph(method)
        self._graphs.append(graph)
        arguments = method.schema.arguments[has_self:]
        names = [argument.name for argument in arguments]
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
            names = unique_names(names, "input")
        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=a.default_value if a.has_default_value() else inspect.Parameter.empty,
            )
            for name, a in zip(names, arguments, strict=True)
        ]
        return Function(inspect.Signature(parameters), self._block(graph))

    def _block(self, block: Any) -> Block:
        nodes = tuple(map(self._node, block.nodes()))
        return Block(_numbers(block.inputs()), nodes, _numbers(block.outputs()))

    def _node(self, node: Any) -> Node:
        kind, schema = node.kind(), node.schema()
        detail: Any = None
        if kind == "prim::Constant" and _is_object(node.output().type()):
            self._constants.append((detail := Instance(), node))
        elif kind == "prim::Constant" and node.output().type().kind() != "FunctionType":
            detail = self._plain(node.output().toIValue(), "constant", is_constant=True)
        elif kind in ("prim::GetAttr", "prim::SetAttr"):
            detail = node.s("name")
            value = node.output() if node.outputsSize() else node.inputsAt(1)
            self._used_attributes[str(node.inputsAt(0).type())][detail] = value.type()
        elif kind == "prim::CallMethod":
            detail = node.s("name")
        elif kind == "prim::TupleConstruct":
            detail = _field_names(node.output().type())
        elif kind == "prim::isinstance":
            kinds = str(node).partition("types=[")[2].partition("]](")[0]
            detail = kinds, node.input().type().annotation_str
        elif kind == "prim::PythonOp":
            detail = node.pyname()
        overload = schema.partition("(")[0].partition(".")[2] or "default"
        blocks = tuple(map(self._block, node.blocks()))
        parameters = _torch.parse_schema(schema).arguments if "!" in schema else ()
        writes = tuple(
            n for n, p in enumerate(parameters) if p.alias_info and p.alias_info.is_write
        )
        inputs, outputs = _numbers(node.inputs()), _numbers(node.outputs())
        return Node(kind, overload, inputs, outputs, writes, blocks, detail)

    def _plain(self, value: Any, path: str, is_constant: bool = False) -> Any:
        def inner(item: Any, key: object) -> Any:
            return self._plain(item, f"{path}_{key}", is_constant)

        if isinstance(value, torch.Tensor):
            if is_constant and value.dim() == 0:
                return Boxed(value.item(), value.dtype)
            return Stored(self._store(value, path, is_constant))
        if isinstance(value, torch.ScriptObject):
            return self._module(value, path)
        if isinstance(value, dict):
            return {key: inner(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [inner(item, index) for index, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, Enum):
            raise UnsupportedError("TorchScript enums are not supported")
        return value

    def _module(self, module: Any, path: str) -> Instance:
        if not isinstance(module, _torch.ScriptModule):
            raise UnsupportedError(f"the C++ class {class_of(module)} cannot be compiled")
        if module not in self._instances:
            attributes = self._instances.setdefault(module, Instance()).attributes
            parameters = _torch.ParameterDict(module)
            for name, kind in self._used_attributes[str(class_of(module))].items():
                if _is_object(kind) and not _torch.ModuleDict(module).contains(name):
                    fields = self._object(module, [(name, kind)], kind, f"{path}_{name}")
                    attributes[name] = Instance(fields)
                    continue
                if name == "training":
                    self._was_training |= module.getattr(name)
                    module.setattr(name, module.getattr(name) and not self._infer)
                plain = attributes[name] = self._plain(module.getattr(name), f"{path}_{name}")
                if isinstance(plain, Stored):
                    self._places.append((module, name, plain.name))
                    self._fixed.update([plain.name] * parameters.contains(name))
        return self._instances[module]

    def _object(self, start: Any, steps: Steps, kind: Any, path: str) -> dict[str, Any]:
        """The attributes of the object that `steps` lead to."""
        attributes = {}
        for name, inner in self._used_attributes[str(kind)].items():
            further, where = [*steps, (name, inner)], f"{path}_{name}"
            attributes[name] = (
                Instance(self._object(start, further, inner, where))
                if _is_object(inner)
                else self._plain(_follow(start, further), where, is_constant=True)
            )
        return attributes

    def _store(self, tensor: torch.Tensor, path: str, is_constant: bool) -> str:
        if id(tensor) not in self._names:
            (name,) = unique_names([path], "tensor")
            # The number keeps names apart, also from the attributes of every nn.Module.
            name = self._names[id(tensor)] = f"{name}_{len(self._names)}"
            self._tensors[name] = tensor
            self._fixed.update([name] * is_constant)
        return self._names[id(tensor)]


def _is_object(kind: Any) -> bool:
    return bool(kind.kind() == "ClassType")


def _follow(start: Any, steps: Steps) -> Any:
    """Reads through objects, from a module or a constant. Python cannot hold an object whose
    class came from a file, so a small graph does the reading."""
    graph: Any = _torch.Graph()
    if isinstance(start, _torch.Node):
        value, args = graph.appendNode(graph.createClone(start, lambda value: value)).output(), []
    else:
        value, args = graph.addInput().setType(class_of(start)), [start]
    for name, kind in steps:
        node = graph.appendNode(graph.create("prim::GetAttr", [value])).s_("name", name)
        value = node.output().setType(kind)
    graph.registerOutput(value)
    return run_graph(graph, *args)


def _numbers(values: Any) -> tuple[int, ...]:
    return tuple(value.unique() for value in values)


def _field_names(kind: Any) -> tuple[str, ...]:
    """Python has no other way to ask than to print: NamedTuple(a : Tensor, b : (int, int))."""
    text = kind.str()
    if not text.startswith("NamedTuple("):
        return ()
    depth, outer = 0, ""
    for character in text.removeprefix("NamedTuple("):
        depth += (character in "([") - (character in ")]")
        outer += character * (depth == 0)
    return tuple(part.partition(":")[0].strip() for part in outer.split(","))


def _portable(result: Any) -> Any:
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return Record(result._fields, _portable(tuple(result)))
    if isinstance(result, torch.Tensor):
        return result.detach().clone()
    if isinstance(result, dict | list | tuple):
        return pytree.tree_map(_portable, result, is_leaf=lambda item: item is not result)
    return result
