"""Any module, method or function as a module with a `forward`, which is what export takes."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torchferry.errors import UsageError

PREFIX = "model."


class Traceable(torch.nn.Module):
    def __init__(self, model: Any, method: str | None = None) -> None:
        super().__init__()
        owner = model if isinstance(model, torch.nn.Module) else getattr(model, "__self__", None)
        if isinstance(owner, torch.nn.Module):
            self.model = owner
        function = model if method is None else getattr(model, method, None)
        if not callable(function):
            raise UsageError(f"methods: the model has no method {method!r}")
        if isinstance(function, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            raise UsageError("TorchScript is not supported; pass the Python module or a .pt2 file")

        def _traced_call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # Export pairs dynamic_shapes with arguments by this signature. Built-ins have none.
        with contextlib.suppress(ValueError):
            signed = function.forward if isinstance(function, torch.nn.Module) else function
            _traced_call.__signature__ = inspect.signature(signed)  # type: ignore[attr-defined]
        self.forward: Callable[..., Any] = _traced_call


@contextlib.contextmanager
def left_as_found(module: torch.nn.Module, written: list[torch.Tensor]) -> Iterator[None]:
    """Undo what running the module does to its attributes, and to the tensors that it writes."""
    tables = [
        table
        for part in module.modules()
        for table in (vars(part), part._buffers, part._parameters)
    ]
    saved_tables = [dict(table) for table in tables]
    saved_tensors = [tensor.detach().clone() for tensor in written]
    try:
        yield
    finally:
        for table, saved in zip(tables, saved_tables, strict=True):
            table.clear()
            table.update(saved)
        with torch.no_grad():
            for tensor, contents in zip(written, saved_tensors, strict=True):
                tensor.copy_(contents)
