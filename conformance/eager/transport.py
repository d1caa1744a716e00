"""Pickles calls so that either torch can load them: names, arrays and code, never its objects."""

import builtins
import functools
import importlib
import io
import marshal
import pickle
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_NAMESPACES = ("nn.functional", "linalg", "fft", "special", "masked", "signal.windows", "Tensor")
_SENT_AS_CODE = ("torch.testing._internal", "tests.", "test_", "__main__")


def resolve(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """Shares memory with the tensor, where NumPy has its dtype."""
    tensor = tensor.detach()
    if dtype_name(tensor.dtype) == "bfloat16":
        tensor = tensor.float()
    if tensor.dtype.is_complex:
        tensor = tensor.to(torch.complex64) if tensor.element_size() == 4 else tensor
    return tensor.numpy(force=True)


def from_numpy(array: NDArray[Any], dtype: str) -> torch.Tensor:
    tensor = torch.from_numpy(np.array(array, order="C"))
    return tensor if dtype_name(tensor.dtype) == dtype else tensor.to(resolve(dtype))


def _tensor(memory: NDArray[Any], dtype: str, view: Any, requires_grad: bool) -> torch.Tensor:
    tensor = from_numpy(memory, dtype).clone()  # so that it can be resized
    if view is not None:
        tensor = tensor.as_strided(*view).detach()
    return tensor.requires_grad_() if requires_grad else tensor


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    memory, view = tensor.detach(), None
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    if tensor.numel() and not (tensor.is_contiguous() and stored == tensor.numel()):
        memory = memory.as_strided((stored,), (1,), 0)
        view = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return _tensor, (to_numpy(memory), dtype_name(tensor.dtype), view, tensor.requires_grad)


def _call(name: str, *args: object) -> Any:
    return resolve(name)(*args)


def _seeded(function: Any, *args: object, **kwargs: object) -> Any:
    torch.manual_seed(42)
    return function(*args, **kwargs)


@functools.cache
def _public_names() -> dict[int, str]:
    names = {id(item): name for name, item in vars(torch).items() if callable(item)}
    for path in _NAMESPACES:
        space = resolve(path)
        for name in dir(space):
            if callable(item := getattr(space, name)) and not isinstance(item, types.MethodType):
                names.setdefault(id(item), f"{path}.{name}")
    return names


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _function(code: bytes, module: str) -> types.FunctionType:
    loaded = marshal.loads(code)
    cells = tuple(types.CellType() for _ in loaded.co_freevars)
    scope = {"__builtins__": builtins, "__name__": module}
    return types.FunctionType(loaded, scope, closure=cells)


def _fill_function(function: types.FunctionType, state: Any) -> None:
    """A second step, since a function may refer to itself."""
    scope, contents, function.__defaults__, function.__kwdefaults__ = state
    function.__globals__.update(scope)
    for cell, content in zip(function.__closure__ or (), contents, strict=True):
        cell.cell_contents = content


def _reduce_function(function: types.FunctionType) -> Any:
    code, known = function.__code__, function.__globals__
    scope = {name: known[name] for name in _names_in(code) if name in known}
    contents = [cell.cell_contents for cell in function.__closure__ or ()]
    state = scope, contents, function.__defaults__, function.__kwdefaults__
    return _function, (marshal.dumps(code), function.__module__), state, None, None, _fill_function


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return _reduce_tensor(item)
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
            return resolve, (str(item).removeprefix("torch."),)
        if isinstance(item, torch.device):
            return _call, ("device", str(item))
        if isinstance(item, torch.Size):
            return _call, ("Size", tuple(item))
        if isinstance(item, types.ModuleType):
            return importlib.import_module, (item.__name__,)
        if isinstance(item, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return resolve, (f"ops.{item}",)
        if type(item).__name__ == "OpInfo":  # some samples' functions ask for its name
            return functools.partial(types.SimpleNamespace, name=item.name), ()
        if callable(item) and (name := _public_names().get(id(item))):
            is_foreign = getattr(item, "__module__", None) in ("builtins", "functools")
            return NotImplemented if is_foreign else (resolve, (name,))
        if isinstance(item, types.FunctionType):
            if item.__name__ == "wrapper_set_seed":
                return functools.partial, (_seeded,)
            if "<" in item.__qualname__ or item.__module__.startswith(_SENT_AS_CODE):
                return _reduce_function(item)
        return NotImplemented


def dumps(item: object) -> bytes:
    """Needs real PyTorch. Plain `pickle.loads` reads it, with whichever torch is imported."""
    file = io.BytesIO()
    _Pickler(file).dump(item)
    return file.getvalue()
