"""Any module, method or function as a module with a `forward`, which is what export takes."""

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from torchferry.errors import UsageError

PREFIX = "model."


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
        function = model if method is None else getattr(model, method, None)
        if not callable(function):
            raise UsageError(f"methods: the model has no method {method!r}")
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.modules()):
            raise UsageError("a script module must be the model or a submodule of it")
        # For snapshots to watch. Export does not look inside a namespace.
        self._held = types.SimpleNamespace(_function=function)
        self.run: Callable[[Callable[[], Any]], Any] = operator.call
        """Makes each call. Tracing puts its own here."""

        def _traced_call(*args: Any, **kwargs: Any) -> Any:
            return self.run(functools.partial(function, *args, **kwargs))

        # Export pairs dynamic_shapes with arguments by this signature. Built-ins have none.
        with contextlib.suppress(ValueError):
            signed = function.forward if isinstance(function, torch.nn.Module) else function
            _traced_call.__signature__ = inspect.signature(signed)  # type: ignore[attr-defined]
        self.forward: Callable[..., Any] = _traced_call
