"""What TorchScript's interpreter does by itself, with numbers, lists and tensors' properties."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from torchferry.aten import SYMBOLIC
from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript import text
from torchferry.importers.torchscript.values import DTYPES, Boxed, as_tensor, dtype_of

Builtin = Callable[..., Any]
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_CPU = torch.device("cpu")


def _is_data(*values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) for value in values)


def _converter(dtype: torch.dtype, convert: Builtin) -> Builtin:
    def converted(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if dtype == torch.int64 and value.is_floating_point():
                fits = (value.double().abs() < 2.0**63).reshape(())
                torch.ops.aten._assert_async.msg(fits, "expected a number that fits an int")
            return value.reshape(()).to(dtype, copy=True)
        number = value.number if isinstance(value, Boxed) else value
        return (
            number if dtype_of(number) == dtype and not isinstance(number, str) else convert(number)
        )

    return converted


_int = _converter(torch.int64, torch.sym_int)
_float = _converter(torch.float64, torch.sym_float)
_bool = _converter(torch.bool, lambda x: x != 0)


def _item(value: Any) -> Any:
    if not isinstance(value, torch.Tensor | Boxed):
        return value
    dtype = value.dtype
    return (_bool if dtype == torch.bool else _float if dtype.is_floating_point else _int)(value)


def _arithmetic(operation: Builtin, is_float: bool = False) -> Builtin:
    """Numbers from data compute in double precision, as all of TorchScript's do."""

    def computed(*operands: Any) -> Any:
        if _is_data(*operands) and (is_float or torch.float64 in map(dtype_of, operands)):
            return operation(*(_float(x) if _is_data(x) else x for x in operands))
        return operation(*operands)

    return computed


def _floor_divide(left: Any, right: Any) -> Any:
    """Of floats, it rounds the quotient down: 1.0 // 0.1 is 10.0, where Python has 9.0."""
    if _is_data(left, right) and torch.float64 in map(dtype_of, (left, right)):
        return torch.floor(left / right)
    return left // right


def _remainder(left: Any, right: Any) -> Any:
    if _is_data(left, right) and torch.float64 in map(dtype_of, (left, right)):
        return torch.fmod(right + torch.fmod(as_tensor(left).double(), right), right)
    return left % right


def _extreme(of_numbers: Builtin, beats: Builtin) -> Builtin:
    """A comparison with NaN fails, which leaves the second of a pair, and the first of a list."""

    def better(one: Any, other: Any) -> Any:
        if not _is_data(one, other):
            return of_numbers(one, other)
        one, other = as_tensor(one), as_tensor(other)
        return torch.where(beats(one, other), one, other)

    def extreme(*operands: Any) -> Any:
        if len(operands) > 1:
            return better(*operands)
        return functools.reduce(lambda best, item: better(item, best), operands[0])

    return extreme


def _rounding(of_number: Builtin, of_tensor: Builtin) -> Builtin:
    return lambda x: _int(of_tensor(x)) if _is_data(x) else of_number(x)


def _in_double(function: Builtin) -> Builtin:
    """For functions whose result is a float, and so never a size."""
    return lambda *operands: function(*(as_tensor(x).double() for x in operands))


def _equal(left: Any, right: Any) -> Any:
    if isinstance(left, list) and _is_data(*left, *right):
        raise UnsupportedError("TorchScript's comparison of lists of tensors is not supported")
    return left == right


def _not(value: Any) -> Any:
    return ~value if _is_data(value) else torch.sym_not(value)


def _range_length(start: Any, stop: Any, step: int) -> Any:
    length = (stop - start + step - (1 if step > 0 else -1)) // step
    return length.clamp(min=0) if _is_data(length) else torch.sym_max(length, 0)


def as_typed(tensor: torch.Tensor, dtype: int | None, _device: Any) -> torch.Tensor:
    return tensor if dtype is None else tensor.to(DTYPES[dtype])


def _tensor(data: Any, dtype: int | None = None, *_device_and_grad: Any) -> torch.Tensor:
    """From numbers. One that comes from data is held as a tensor, but must not be shared."""

    def built(item: Any) -> torch.Tensor:
        return torch.stack(list(map(built, item))) if isinstance(item, list) else as_tensor(item)

    first, flat = data, [data]
    while isinstance(first, list) and first:
        first, flat = first[0], [item for row in flat for item in row]
    kind = torch.float32 if isinstance(first, list) else dtype_of(first)
    kind = DTYPES[dtype] if dtype is not None else torch.float32 if kind.is_floating_point else kind
    if any(isinstance(item, (torch.Tensor, *SYMBOLIC)) for item in flat):
        return built(data).to(kind, copy=True)
    return torch.tensor(data, dtype=kind)


def _to_list(tensor: torch.Tensor, *_rank_and_type: int) -> Any:
    return [_to_list(row) for row in tensor.unbind()] if tensor.dim() else _item(tensor)


def _to(tensor: torch.Tensor, *options: Any) -> torch.Tensor:
    dtype, _non_blocking, copy = (None, *options)[-3:]
    return tensor.to(DTYPES[dtype] if isinstance(dtype, int) else tensor.dtype, copy=bool(copy))


def _select(tensor: torch.Tensor, axis: int, index: Any) -> torch.Tensor:
    """To write to a row that a loop chooses, export has to know the sign of its index."""
    if _is_data(index):
        index = torch.where(index < 0, index + tensor.shape[axis], index).item()
        torch._check(index >= 0)
        torch._check(index < tensor.shape[axis])
    return tensor.select(axis, index)


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _set_item(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


def _nothing(*_values: Any) -> None:
    return None


def _same(value: Any, *_options: Any) -> Any:
    return value


ARITHMETIC: dict[str, Builtin] = {
    **{
        f"aten::{name}": _arithmetic(getattr(operator, name))
        for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")
    },
    "aten::div": _arithmetic(operator.truediv, is_float=True),
    "aten::floordiv": _arithmetic(_floor_divide),
    "aten::remainder": _arithmetic(_remainder),
    "aten::eq": _arithmetic(_equal),
    "aten::ne": _arithmetic(lambda left, right: _not(_equal(left, right))),
    "aten::__not__": _not,
    "aten::__and__": operator.and_,
    "aten::__or__": operator.or_,
    "aten::floor": _rounding(math.floor, torch.floor),
    "aten::ceil": _rounding(math.ceil, torch.ceil),
    **{
        f"aten::{name}": _in_double(getattr(torch, name))
        for name in ("sqrt", "pow", "log", "log10", "exp", "sin", "cos", "tanh", "round")
    },
    "prim::abs": abs,
    "prim::min": _extreme(torch.sym_min, operator.lt),
    "prim::max": _extreme(torch.sym_max, operator.gt),
    "aten::__range_length": _range_length,
    "aten::__derive_index": lambda index, start, step: start + index * step,
}
"""For the overloads that take no tensor. Known numbers go to PyTorch's own definitions instead."""

CONTAINERS: dict[str, Builtin] = {
    "aten::__getitem__": operator.getitem,
    "aten::__contains__": operator.contains,
    "aten::len": len,
    "aten::list": list,
    "aten::dict": dict,
    "aten::slice": lambda items, start, stop, step: items[start:stop:step],
    "aten::add": operator.add,
    "aten::mul": operator.mul,
    "aten::eq": _equal,
    "aten::ne": lambda left, right: not _equal(left, right),
    "aten::copy": lambda container: container.copy(),
    "aten::keys": list,
    "aten::values": lambda table: list(table.values()),
    "aten::items": lambda table: list(table.items()),
    "aten::get": dict.get,
    "aten::sum": sum,
    "aten::any": lambda items: any(map(_bool, items)),
    "aten::all": lambda items: all(map(_bool, items)),
}
"""For the overloads whose first argument is a list or a dictionary."""

MUTATIONS: dict[str, Builtin] = {
    "aten::append": _append,
    "aten::_set_item": _set_item,
    "aten::add_": operator.iadd,
    "aten::Delete": operator.delitem,
    **{
        f"aten::{name}": lambda container, *args, name=name: getattr(container, name)(*args)
        for name in ("extend", "insert", "pop", "clear", "reverse", "update", "setdefault")
    },
}

CONVERSIONS: dict[str, Builtin] = {
    "aten::Int": _int,
    "aten::IntImplicit": _int,
    "aten::Float": _float,
    "aten::FloatImplicit": _float,
    "aten::Bool": _bool,
    "aten::item": _item,
    "aten::ScalarImplicit": _item,
    "prim::NumToTensor": lambda x: x.clone() if _is_data(x) else Boxed(x, dtype_of(x)),
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "prim::TupleIndex": operator.getitem,
    "prim::ListConstruct": lambda *items: list(items),
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::unchecked_cast": _same,
    "prim::unchecked_unwrap_optional": _same,
    "aten::_unwrap_optional": _same,
    "aten::format": text.formatted,
    "aten::str": text.printed,
    **dict.fromkeys(("prim::Uninitialized", "prim::Print", "aten::warn"), _nothing),
    **dict.fromkeys(("aten::set_grad_enabled", "prim::Enter", "prim::Exit"), _nothing),
    "aten::is_grad_enabled": lambda: True,
    "aten::is_autocast_enabled": lambda *_device: False,
    "aten::has_torch_function": lambda *_values: False,
}
"""These take their arguments as they are."""

PROPERTIES: dict[str, Builtin] = {
    "aten::size": lambda x, *axis: x.size(*axis) if axis else list(x.shape),
    "prim::shape": lambda x: list(x.shape),
    "aten::len": lambda x: x.shape[0],
    "aten::dim": lambda x: x.dim(),
    "aten::numel": lambda x: x.numel(),
    "aten::is_floating_point": lambda x: x.is_floating_point(),
    "aten::is_complex": lambda x: x.is_complex(),
    "aten::is_contiguous": lambda x: x.is_contiguous(),
    "prim::dtype": lambda x: _CODES[x.dtype],
    "prim::device": lambda _x: _CPU,
    "prim::layout": lambda _x: 0,
    "prim::requires_grad": lambda x: x.requires_grad,
    "prim::is_cpu": lambda _x: True,
    **{
        f"prim::is_{name}": lambda _x: False
        for name in ("cuda", "xpu", "mps", "meta", "nested", "sparse", "quantized", "mkldnn")
    },
    "prim::data": lambda x: x.detach(),
    "aten::cpu": _same,
    "aten::select": _select,
    "prim::tolist": _to_list,
    "aten::_shape_as_tensor": lambda x: _tensor(list(x.shape), _CODES[torch.int64]),
    "aten::_convolution": lambda *args: torch.convolution(*args[:9]),
    "aten::_add_relu": lambda x, y, alpha: torch.add(x, y, alpha=alpha).relu(),
    "aten::_add_relu_": lambda x, y, alpha: x.add_(y, alpha=alpha).relu_(),
}
"""For the overloads whose first argument is a tensor."""

TENSOR_MAKERS: dict[str, Builtin] = {
    "aten::to": _to,
    "aten::tensor": _tensor,
    "aten::as_tensor": _tensor,
}
"""For the overloads that have no kernel."""
