"""Operators on complex tensors, in terms of their real and imaginary parts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Shape, axes_of
from torchferry.ir.scalar import Const, Expr, apply, load, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.complex import Complex, lowers_complex
from torchferry.lower.table import LOWERINGS, Refusal, qualified

_WIDE = DType.float64

# Operators that treat both parts alike, by the positions of the arguments that hold their data.
_PART_BY_PART = {
    (0,): """
        alias clone detach lift_fresh_copy _to_copy view view_copy _unsafe_view unsqueeze
        squeeze.dim squeeze.dims permute permute_copy expand repeat flip unfold unfold_copy
        slice.Tensor slice_copy.Tensor select.int select_copy.int narrow_copy unbind_copy.int
        split_with_sizes split_with_sizes_copy diagonal diagonal_copy cat scalar_tensor
        index.Tensor _unsafe_index.Tensor index_select gather embedding masked_select
        reflection_pad1d reflection_pad2d reflection_pad3d
        replication_pad1d replication_pad2d replication_pad3d
        neg _neg_view sum sum.dim_IntList mean mean.dim cumsum
    """,
    (): "empty.memory_format empty_strided empty_permuted _assert_tensor_metadata",
    (1,): "full full_like copy",
    (0, 1): "slice_scatter select_scatter diagonal_scatter",
    (0, 2): "constant_pad_nd index_put",
    (0, 3): "scatter.src scatter.value scatter_add",
    (1, 2): "where.self",
}


def _part(b: Builder, argument: Any, is_data: bool, is_imaginary: bool) -> Any:
    if isinstance(argument, list):
        return [_part(b, item, is_data, is_imaginary) for item in argument]
    if isinstance(argument, Complex | complex):
        return argument.imag if is_imaginary else argument.real
    if not (is_data and is_imaginary):
        return argument
    if isinstance(argument, Value):
        return b.map(argument.shape, lambda _: Const(0, argument.dtype))
    return 0


def _joined(b: Builder, real: Value, imag: Value) -> Complex:
    """A size from data is found once for each part, under two names."""
    if real.shape == imag.shape:
        return Complex(real, imag)
    return Complex(real, b.map(real.shape, lambda at: b.broadcast(imag, at, real.shape)))


def _on_reals(name: str, b: Builder, *arguments: Any) -> Any:
    if qualified(name) not in LOWERINGS:
        raise Refusal("")
    return LOWERINGS[qualified(name)](b, *arguments)


def _part_by_part(name: str, data: tuple[int, ...], b: Builder, *arguments: Any) -> Any:
    real, imag = (
        _on_reals(name, b, *(_part(b, x, i in data, is_imaginary) for i, x in enumerate(arguments)))
        for is_imaginary in (False, True)
    )
    if isinstance(real, Value):
        return _joined(b, real, imag)
    return real and [_joined(b, *parts) for parts in zip(real, imag, strict=True)]


for _data, _names in _PART_BY_PART.items():
    for _name in _names.split():
        lowers_complex(_name)(functools.partial(_part_by_part, _name, _data))


@dataclass(frozen=True)
class Number:
    """One element of a complex tensor."""

    real: Expr
    imag: Expr

    def to(self, dtype: DType) -> Number:
        return Number(self.real.to(dtype), self.imag.to(dtype))

    def __add__(self, other: Number) -> Number:
        return Number(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Number) -> Number:
        return Number(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Number) -> Number:
        if other == _constant(1, other.real.dtype):
            return self
        return Number(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __truediv__(self, other: Number) -> Number:
        """By Smith's method, which squares nothing."""
        is_flat = apply("abs", other.real) >= apply("abs", other.imag)
        large = where(is_flat, other.real, other.imag)
        small = where(is_flat, other.imag, other.real)
        ratio = where(_is_zero(large), 0, small / large)
        length = where(_is_zero(large), 0, large + small * ratio)
        real = where(is_flat, self.real + self.imag * ratio, self.real * ratio + self.imag)
        imag = where(is_flat, self.imag - self.real * ratio, self.imag * ratio - self.real)
        return Number(real / length, imag / length)


def _constant(number: complex, dtype: DType) -> Number:
    return Number(Const(number.real, dtype), Const(number.imag, dtype))


def _is_zero(x: Expr) -> Expr:
    return apply("eq", x, 0)


def _is_infinite(z: Number) -> Expr:
    real, imag = (apply("eq", apply("abs", part), math.inf) for part in (z.real, z.imag))
    return real | imag


def _equal(z: Number, w: Number) -> Expr:
    return apply("eq", z.real, w.real) & apply("eq", z.imag, w.imag)


def _magnitude(z: Number) -> Expr:
    if z.real.dtype == _WIDE:
        x, y = apply("abs", z.real), apply("abs", z.imag)
        large, small = apply("max", x, y), apply("min", x, y)
        ratio = where(_is_zero(large), 0, small / large)
        length = large * apply("sqrt", ratio * ratio + 1)
    else:
        wide = z.to(_WIDE)  # where no square overflows
        length = apply("sqrt", wide.real * wide.real + wide.imag * wide.imag).to(z.real.dtype)
    return where(_is_infinite(z), math.inf, length)


def _angle(z: Number) -> Expr:
    return apply("atan2", z.imag, z.real)


def _polar(length: Expr, angle: Expr) -> Number:
    return Number(length * apply("cos", angle), length * apply("sin", angle))


def _exp(z: Number) -> Number:
    length = apply("exp", z.real.to(_WIDE))
    result = _polar(length, z.imag.to(_WIDE))
    return Number(result.real, where(_is_zero(z.imag), z.imag.to(_WIDE), result.imag))


def _log(z: Number) -> Number:
    wide = z.to(_WIDE)
    return Number(apply("log", _magnitude(wide)), _angle(wide))


def _sqrt(z: Number) -> Number:
    large = apply("sqrt", apply("abs", z.real) * 0.5 + _magnitude(z) * 0.5)
    is_endless = apply("eq", apply("abs", z.imag), math.inf)
    small = where(_is_zero(large), 0, apply("abs", z.imag) / (large * 2))
    small, is_right = where(is_endless, math.inf, small), z.real >= 0
    return Number(
        where(is_right, large, small), apply("copysign", where(is_right, small, large), z.imag)
    )


def _reciprocal(z: Number) -> Number:
    return _constant(1, z.real.dtype) / z


def _power(z: Number, exponent: Number) -> Number:
    return _exp(_log(z) * exponent.to(_WIDE))


_SIMPLE_POWERS: dict[float, Callable[[Number], Number]] = {
    0: lambda z: _constant(1, z.real.dtype),
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    0.5: _sqrt,
    -0.5: lambda z: _reciprocal(_sqrt(z)),
    -1: _reciprocal,
    -2: lambda z: _reciprocal(z * z),
}


def _fixed_power(z: Number, exponent: Number) -> Number:
    for number, formula in _SIMPLE_POWERS.items():
        if exponent == _constant(number, z.real.dtype):
            return formula(z)
    return _power(z, exponent)


def _element(b: Builder, argument: Any, at: Shape, dtype: DType) -> Number:
    if isinstance(argument, Complex | complex):
        return Number(b.operand(argument.real, at, dtype), b.operand(argument.imag, at, dtype))
    return Number(b.operand(argument, at, dtype), Const(0, dtype))


def _compared_as(arguments: tuple[Any, ...]) -> DType:
    """The type of the parts, where the result is bool and does not show it."""
    tensors = [x.real if isinstance(x, Complex) else x for x in arguments]
    floats = [x for x in tensors if isinstance(x, Value) and x.dtype in FLOATS]
    deciding = [x for x in floats if x.rank] or floats
    return _WIDE if any(x.dtype == _WIDE for x in deciding) else DType.float32


def _elementwise(formula: Callable[..., Number | Expr], b: Builder, *arguments: Any) -> Any:
    dtype = _compared_as(arguments) if b.dtype == DType.bool else b.dtype
    result = formula(*(_element(b, x, axes_of(b.shape), dtype) for x in arguments))

    def tensor(element: Expr) -> Value:
        return b.map(b.shape, lambda _: element.to(b.dtype))

    if isinstance(result, Number):
        return Complex(tensor(result.real), tensor(result.imag))
    return tensor(result)


_FORMULAS: dict[str, Callable[..., Number | Expr]] = {
    "complex": lambda real, imag: Number(real.real, imag.real),
    "polar": lambda length, angle: _polar(length.real, angle.real),
    "_conj _conj_copy _conj_physical conj_physical": lambda z: Number(z.real, -z.imag),
    "abs": _magnitude,
    "angle": _angle,
    "add.Tensor add.Scalar": lambda z, w, alpha: z + w * alpha,
    "sub.Tensor sub.Scalar": lambda z, w, alpha: z - w * alpha,
    "mul.Tensor mul.Scalar": Number.__mul__,
    "div.Tensor div.Scalar": Number.__truediv__,
    "reciprocal": _reciprocal,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "rsqrt": _SIMPLE_POWERS[-0.5],
    "pow.Tensor_Scalar": _fixed_power,
    "pow.Tensor_Tensor pow.Scalar": _power,
    "eq.Tensor eq.Scalar": _equal,
    "ne.Tensor ne.Scalar": lambda z, w: ~_equal(z, w),
    "isnan": lambda z: ~_equal(z, z),
    "isinf": _is_infinite,
}
for _names, _formula in _FORMULAS.items():
    lowers_complex(*_names.split())(functools.partial(_elementwise, _formula))


def _product(name: str, b: Builder, left: Complex, right: Complex) -> Complex:
    def combined(op: str, first: Value, second: Value) -> Value:
        """left.real times `first`, and left.imag times `second`."""
        one, other = _on_reals(name, b, left.real, first), _on_reals(name, b, left.imag, second)
        return b.map(one.shape, lambda at: apply(op, load(one, at), load(other, at)))

    return Complex(combined("sub", right.real, right.imag), combined("add", right.imag, right.real))


for _name in ("mm", "bmm"):
    lowers_complex(_name)(functools.partial(_product, _name))


@lowers_complex("linalg_vector_norm")
def norm(b: Builder, z: Complex | Value, *arguments: Any) -> Any:
    if isinstance(z, Value):
        raise Refusal("the norm of a real tensor cannot be complex")
    lengths = b.map(z.shape, lambda at: _magnitude(Number(load(z.real, at), load(z.imag, at))))
    return _on_reals("linalg_vector_norm", b, lengths, *arguments)
