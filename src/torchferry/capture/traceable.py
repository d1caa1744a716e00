"""Any module, method or function as a module with a `forward`, which is what export takes."""

import contextlib
import functools
import inspect
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_exporting

from torchferry.capture.private import pytree
from torchferry.errors import UnsupportedError, UsageError

PREFIX = "model."


_Buffers = list[tuple[torch.nn.Module, str, torch.Tensor | None]]


def _buffers(module: torch.nn.Module) -> _Buffers:
    return [(part, *item) for part in module.modules() for item in part._buffers.items()]


def _with_assignments_written(before: _Buffers, result: Any) -> Any:
    """Turn each `self.buffer = new` into a write in place. Export drops a submodule's silently."""
    assigned = []
    owners = Counter(id(module._buffers.get(name)) for module, name, _ in before)
    for module, name, old in before:
        new = module._buffers.get(name)
        if new is old:
            continue
        if old is None or new is None or (old.dtype, old.shape) != (new.dtype, new.shape):
            raise UnsupportedError(f"the buffer {name} changes type or shape; state must keep both")
        if owners[id(new)] > 1:
            raise UnsupportedError(f"the buffer {name} is made an alias of another; assign a clone")
        module._buffers[name] = old
        assigned.append((old, new.clone()))
    if assigned:  # the result, like a new value, may be an old buffer that is about to change
        result = pytree.tree_map_only(torch.Tensor, torch.clone, result)
    for old, new in assigned:
        old.copy_(new)
    return result


def _variables(function: Any) -> dict[str, Any]:
    """What a function refers to, besides its arguments."""
    if isinstance(function, functools.partial):
        arguments = {str(number): value for number, value in enumerate(function.args)}
        return {"func": function.func, **arguments, **function.keywords}
    if inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # a variable of the closure has no value yet
            variables = inspect.getclosurevars(function)
            return {**variables.globals, **variables.nonlocals}
    return {}


def _modules_within(function: Any, depth: int = 3) -> list[torch.nn.Module]:
    if isinstance(function, torch.nn.Module):
        return [function]
    parts = _variables(function).values() if depth else ()
    return list(dict.fromkeys(m for part in parts for m in _modules_within(part, depth - 1)))


class Traceable(torch.nn.Module):
    def __init__(self, model: Any, method: str | None = None) -> None:
        super().__init__()
        owner = model if isinstance(model, torch.nn.Module) else getattr(model, "__self__", None)
        if isinstance(owner, torch.nn.Module):
            self.model = owner
        else:  # as submodules, the modules that a function calls can have state
            self.called = torch.nn.ModuleList(_modules_within(model))
            # For snapshots to watch. Export does not look inside a namespace.
            self.closure = types.SimpleNamespace(**_variables(model) | {"self": owner})
        function = model if method is None else getattr(model, method, None)
        if not callable(function):
            raise UsageError(f"methods: the model has no method {method!r}")
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.modules()):
            raise UsageError("a script module must be the model or a submodule of it")

        def _traced_call(*args: Any, **kwargs: Any) -> Any:
            before = _buffers(self)
            result = function(*args, **kwargs)
            return _with_assignments_written(before, result) if is_exporting() else result

        # Export pairs dynamic_shapes with arguments by this signature. Built-ins have none.
        with contextlib.suppress(ValueError):
            signed = function.forward if isinstance(function, torch.nn.Module) else function
            _traced_call.__signature__ = inspect.signature(signed)  # type: ignore[attr-defined]
        self.forward: Callable[..., Any] = _traced_call
