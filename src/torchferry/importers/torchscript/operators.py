"""Finds what computes a TorchScript operator, and hands it its arguments."""

import importlib
import operator
from dataclasses import replace
from typing import Any

import torch

from torchferry.aten import SYMBOLIC
from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import has_kernel, real_tensors, schema_of
from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript import builtins
from torchferry.importers.torchscript.program import Node
from torchferry.importers.torchscript.values import (
    DTYPES,
    MEMORY_FORMATS,
    Boxed,
    as_tensor,
    dtype_of,
    settled,
    unboxed,
)

_BY_NUMBER: dict[str, dict[int, Any]] = {
    "dtype": DTYPES,
    "out_dtype": DTYPES,
    "memory_format": MEMORY_FORMATS,
    "layout": {0: torch.strided},
}


def apply(node: Node, args: list[Any]) -> Any:
    kind, first = node.kind, args[0] if args else None
    if kind in builtins.CONVERSIONS:
        return builtins.CONVERSIONS[kind](*args)
    if isinstance(first, list | dict) and kind in builtins.MUTATIONS:
        return builtins.MUTATIONS[kind](*args)
    if isinstance(first, list | dict) and kind in builtins.CONTAINERS:
        return builtins.CONTAINERS[kind](*args)
    if isinstance(first, torch.Tensor | Boxed) and kind in builtins.PROPERTIES:
        return builtins.PROPERTIES[kind](*unboxed(args))

    overload = _overload(node)
    if has_kernel(overload.name()):
        return _size_arithmetic(overload, args) or _call(overload, args)
    if overload is torch.ops.aten.as_tensor.default:
        return builtins.as_typed(*unboxed(args))
    if kind in builtins.TENSOR_MAKERS:
        return builtins.TENSOR_MAKERS[kind](*unboxed(args))
    if any("Tensor" in str(parameter.type) for parameter in schema_of(overload).arguments):
        return _call(overload, args)
    if not any(isinstance(x, (torch.Tensor, *SYMBOLIC)) for x in pytree.tree_leaves(args)):
        if not schema_of(overload).is_mutable:
            return overload(*args)
    elif kind in builtins.ARITHMETIC and overload.name() != "aten::pow.int_to_int":
        return builtins.ARITHMETIC[kind](*args)
    raise UnsupportedError(f"TorchScript's {overload.name()} is not supported on these values")


def written(node: Node, args: list[Any]) -> list[torch.Tensor]:
    """The tensors that the operator writes to."""
    tensors = [settled(args[index]) for index in node.writes]
    return [tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]


def _overload(node: Node) -> Any:
    namespace, _, name = node.kind.partition("::")
    if namespace == "torchvision":
        importlib.import_module(namespace)
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), node.overload)
    except (AttributeError, RuntimeError):
        what = f"{node.kind} ({node.detail})" if node.detail else node.kind
        raise UnsupportedError(f"TorchScript's {what} is not supported") from None


def _call(overload: Any, args: list[Any]) -> Any:
    positional, keywords = [], {}
    for parameter, value in zip(schema_of(overload).arguments, args, strict=True):
        if "Tensor" in str(parameter.type):
            if isinstance(value, Boxed) and parameter.alias_info:
                value.tensor = as_tensor(value)
            value = unboxed(value)
        elif parameter.name in _BY_NUMBER and isinstance(value, int):
            value = _BY_NUMBER[parameter.name][value]
        elif isinstance(value, torch.device):
            value = torch.device("cpu")
        else:
            value = pytree.tree_map_only(torch.Tensor, lambda x: x.item(), value)
        if parameter.kwarg_only:
            keywords[parameter.name] = value
        else:
            positional.append(value)
    return overload(*positional, **keywords)


def _truncated(left: Any, right: Any) -> Any:
    return left // right if (left >= 0) == (right > 0) else -(-left // right)


# Besides what PyTorch tags as pointwise.
_FOLDED = ("to", "type_as", "floor_divide", "rsub", "div")
_ON_INTEGERS: dict[tuple[str, Any], Any] = {
    ("add", None): lambda left, right, alpha: left + right * alpha,
    ("sub", None): lambda left, right, alpha: left - right * alpha,
    ("rsub", None): lambda left, right, alpha: right - left * alpha,
    ("mul", None): operator.mul,
    ("neg", None): operator.neg,
    ("floor_divide", None): operator.floordiv,
    ("remainder", None): operator.mod,
    ("div", "floor"): operator.floordiv,
    ("div", "trunc"): _truncated,
}


def _size_arithmetic(overload: Any, args: list[Any]) -> Boxed | None:
    """The result of an operator on boxed numbers alone, where it can stay one."""
    if not any(isinstance(x, Boxed) for x in args):
        return None
    if any(isinstance(x, torch.Tensor | list) for x in args):
        return None
    written = overload.name().partition("::")[2].partition(".")[0]
    name, first = written.removesuffix("_"), args[0]
    if name in ("detach", "lift_fresh", "contiguous", "clone"):
        same: Boxed = replace(first) if name == "clone" else first
        return same
    mode = args[-1] if isinstance(args[-1], str) else None
    operands = args[:-1] if mode else args
    numbers = [x.number if isinstance(x, Boxed) else x for x in operands]
    if not any(isinstance(number, SYMBOLIC) for number in numbers):
        if torch.Tag.pointwise not in overload.tags and name not in _FOLDED:
            return None
        with real_tensors():
            tensor = _call(overload, [replace(x) if isinstance(x, Boxed) else x for x in args])
            result = Boxed(tensor.item(), tensor.dtype)
    elif (name, mode) in _ON_INTEGERS and all(dtype_of(x) == torch.int64 for x in operands):
        result = Boxed(_ON_INTEGERS[name, mode](*numbers), torch.int64)
    elif name == "to" and torch.int64 == first.dtype == _target_type(overload, args):
        result = replace(first)
    else:
        return None
    if name != written:
        first.number, result = result.number, first
    return result


def _target_type(overload: Any, args: list[Any]) -> torch.dtype | None:
    names = (parameter.name for parameter in schema_of(overload).arguments)
    return DTYPES.get(dict(zip(names, args, strict=True)).get("dtype", -1))
