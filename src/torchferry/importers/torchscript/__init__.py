"""TorchScript, from a file or from memory, as an nn.Module that torch.export can trace.

`loaded` turns a script module into the plain data of `program`, and runs the module as the oracle.
For a file, that happens in the child of `process`. `interpreter` then executes the plain data
while torch.export watches.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import is_rewriting_arguments, real_tensors
from torchferry.capture.compat.modules import with_children_mapped
from torchferry.capture.compat.script import copy_of, cpp_module, methods_of, traced_inputs
from torchferry.capture.export import Method
from torchferry.errors import UsageError
from torchferry.importers.source import Source, suggest_name
from torchferry.importers.torchscript import archive
from torchferry.importers.torchscript.aliases import Aliases
from torchferry.importers.torchscript.interpreter import Interpreter
from torchferry.importers.torchscript.loaded import Loaded
from torchferry.importers.torchscript.process import Remote
from torchferry.importers.torchscript.program import Function, Instance, Record
from torchferry.importers.torchscript.values import mapped, named_tuple, unboxed


def is_script(model: object) -> bool:
    return isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)


def from_file(path: Path, is_flat: bool, trust: bool) -> Source:
    script = Remote(path, is_flat, trust)
    if script.program.was_training:
        warnings.warn(f"{path} was saved in training mode; compiling its eval mode", stacklevel=2)
    return _source(script, suggest_name(path.stem))


def from_memory(model: Any) -> Source:
    """This one is loaded already, and may use operators that only this process has."""
    if isinstance(model, torch.jit.ScriptFunction):
        archive.check_code("the function", str(model.inlined_graph))
        return _source(Loaded(model, {}, infer=False), "model")
    methods = methods_of(cpp_module(model)).values()
    code = "".join(str(method.inlined_graph) for method in methods)
    archive.check_code("the module", code)
    if "prepacked::" in code:
        own, _ = archive.load(model.save_to_buffer(), "the module", is_flat=False, trust=True)
    else:
        own = copy_of(model)
    script = Loaded(own, traced_inputs(model), infer=False)
    if script.program.was_training:
        raise UsageError("the script module is in training mode; call model.eval() first")
    return _source(script, "model")


def with_scripts_adapted(model: Any) -> Any:
    """`model`, or if script modules are within it, a copy that shares all its other parts."""
    done: dict[int, Any] = {}

    def adapted(part: Any) -> Any:
        if id(part) not in done:
            done[id(part)] = part
            if is_script(part):
                done[id(part)] = from_memory(part).model
            elif isinstance(part, torch.nn.Module) and any(map(is_script, part.modules())):
                done[id(part)] = with_children_mapped(part, adapted)
        return done[id(part)]

    return adapted(model)


def _source(script: Loaded | Remote, name: str) -> Source:
    examples = script.program.examples
    methods = {
        method: Method(args)
        for method, args in examples.items()
        if method != "forward" and method in script.program.methods
    }
    return Source(Scripted(script).eval(), examples.get("forward"), name=name, methods=methods)


class Scripted(torch.nn.Module):
    """Under export its methods are interpreted. Otherwise the script module itself answers.

    The state lives here, where it can be saved and put back, and is lent to the script for a call.
    """

    def __init__(self, script: Loaded | Remote) -> None:
        super().__init__()
        program = script.program
        for name, tensor in program.tensors.items():
            own = tensor.detach().clone() if isinstance(script, Loaded) else tensor.detach()
            if name in program.fixed:
                self.register_parameter(name, torch.nn.Parameter(own, tensor.requires_grad))
            else:
                self.register_buffer(name, own)
        written: set[str] = set()
        for name in program.methods:
            if name == "forward" or not hasattr(self, name):
                setattr(self, name, _method(self, script, name, written))
        self._methods = tuple(program.methods)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        offer = ", ".join(self._methods) or "none"
        raise UsageError(f"the script module has no forward; name one of its methods: {offer}")


def _method(
    owner: torch.nn.Module, script: Loaded | Remote, name: str, written: set[str]
) -> Callable[..., Any]:
    function = script.program.methods[name]

    def method(*args: Any, **kwargs: Any) -> Any:
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if torch.compiler.is_exporting():
            return _interpreted(owner, script.program.root, function, bound.args)
        widens = is_rewriting_arguments()
        with real_tensors():
            state = {key: getattr(owner, key).detach() for key in written}
            sent = pytree.tree_map(_sendable, bound.args)
            result, changed = script.call(name, sent, state, widens)
            written.update(changed)
            for key, values in changed.items():
                getattr(owner, key).detach().copy_(values)
        return _restored(result)

    method.__signature__ = function.signature  # type: ignore[attr-defined]
    return method


def _interpreted(
    owner: torch.nn.Module, root: Instance | None, function: Function, args: tuple[Any, ...]
) -> Any:
    aliases = Aliases()
    interpreter = Interpreter(partial(getattr, owner), aliases, partial(setattr, owner))
    own = mapped(args, lambda leaf: leaf)  # the script may change a list
    (result,) = interpreter.run(function.body, [root, *own] if root else own)
    aliases.check_read([result, args, *owner.parameters(), *owner.buffers()])
    return unboxed(result)


def _sendable(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, torch.Tensor) else leaf


def _restored(result: Any) -> Any:
    def restore(record: Record) -> Any:
        return named_tuple(record.fields)(*_restored(record.values))

    return pytree.tree_map_only(Record, restore, result)
