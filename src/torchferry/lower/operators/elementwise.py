"""Operators on one element at a time. Each formula sees its arguments in one type."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, axes_of
from torchferry.ir.scalar import FALSE, Const, Expr, Op, apply, load, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar
from torchferry.lower.routines import BITS
from torchferry.lower.table import Refusal, lowers

Formula = Callable[..., Expr]
Argument = Value | Scalar


def _evaluate(b: Builder, formula: Formula, dtype: DType, *arguments: Any) -> Value:
    """Tensors and numbers become expressions of `dtype`; None and strings pass through."""

    def element(at: Shape) -> Expr:
        operands = (
            argument
            if argument is None or isinstance(argument, str)
            else b.operand(argument, at, dtype)
            for argument in arguments
        )
        return formula(*operands).to(b.dtype)

    return b.map(b.shape, element)


def common_type(left: Argument, right: Argument) -> DType:
    def stand_in(argument: Argument) -> Any:
        if isinstance(argument, Value):
            return torch.empty([1][: argument.rank], dtype=getattr(torch, argument.dtype.name))
        if isinstance(argument, Expr):
            return Const(1, argument.dtype).number
        return 1 if isinstance(argument, Index) else argument

    return DType[str(torch.result_type(stand_in(left), stand_in(right))).removeprefix("torch.")]


def pointwise(names: str, formula: Formula, dtype: Callable[..., DType] | None = None) -> None:
    """Register a formula. It computes in the result's type, unless `dtype` finds another."""

    @lowers(*names.split())
    def lowering(b: Builder, *arguments: Any) -> Value:
        return _evaluate(b, formula, dtype(*arguments) if dtype else b.dtype, *arguments)


def arithmetic(names: str) -> Callable[[Formula], Formula]:
    """`pointwise`, as a decorator."""

    def register(formula: Formula) -> Formula:
        pointwise(names, formula)
        return formula

    return register


def _op(name: Op) -> Formula:
    return functools.partial(apply, name)


_equal, _unequal = _op("eq"), _op("ne")


def is_nan(x: Expr) -> Expr:
    return _unequal(x, x)


def _rounding(name: str) -> Formula:
    return lambda x: apply(name, x) if x.dtype in FLOATS else x


def _clamp(x: Expr, low: Expr | None, high: Expr | None) -> Expr:
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)


def _ignoring_nan(name: str) -> Formula:
    return lambda x, y: where(is_nan(x), y, where(is_nan(y), x, apply(name, x, y)))


def _has_minus(x: Expr) -> Expr:
    return (apply("copysign", 1, x) if x.dtype in FLOATS else x) < 0


_SAME_NAME = """
    abs neg sqrt exp expm1 log log1p log2 log10 erf erfc
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2
"""
for _name in _SAME_NAME.split():
    pointwise(_name, _op(_name))
for _name in ("floor", "ceil", "trunc"):
    pointwise(_name, _rounding(_name))
for _name in ("and", "or", "xor"):
    pointwise(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar", _op(_name))
    pointwise(f"logical_{_name}", _op(_name))
for _name, _formula in {
    "eq": _equal,
    "ne": _unequal,
    "lt": Expr.__lt__,
    "le": Expr.__le__,
    "gt": Expr.__gt__,
    "ge": Expr.__ge__,
}.items():
    pointwise(f"{_name}.Tensor {_name}.Scalar", _formula, common_type)

pointwise("_neg_view", _op("neg"))  # the imaginary part of a conjugate
pointwise("round", _rounding("rint"))
pointwise("bitwise_not logical_not", _op("not"))
pointwise("add.Tensor add.Scalar", lambda x, y, alpha: x + y * alpha)
pointwise("sub.Tensor sub.Scalar", lambda x, y, alpha: x - y * alpha)
pointwise("mul.Tensor mul.Scalar", _op("mul"))
pointwise("div.Tensor div.Scalar", _op("div"))
pointwise("pow.Tensor_Tensor pow.Scalar", _op("pow"))
pointwise("maximum", _op("max"))
pointwise("minimum", _op("min"))
pointwise("fmax", _ignoring_nan("max"))
pointwise("fmin", _ignoring_nan("min"))
pointwise("copysign.Tensor copysign.Scalar", _op("copysign"))
pointwise("clamp clamp.Tensor hardtanh", _clamp)
pointwise("relu", lambda x: apply("max", x, 0))
pointwise("leaky_relu", lambda x, slope: where(x > 0, x, x * slope))
pointwise("reciprocal", lambda x: 1 / x)
pointwise("rsqrt", lambda x: 1 / apply("sqrt", x))
pointwise("exp2", lambda x: apply("pow", 2, x))
pointwise("signbit", _has_minus, lambda x: x.dtype)
pointwise("angle", lambda x: where(is_nan(x), x, (x < 0).to(x.dtype) * math.pi))
pointwise("gcd", _op(BITS.function("tf_gcd")))
for _side in ("left", "right"):
    _shift = _op(BITS.function(f"tf_shift_{_side}"))
    pointwise(f"__{_side[0]}shift__.Tensor __{_side[0]}shift__.Scalar", _shift)
    for _name in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        pointwise(f"bitwise_{_side}_shift.{_name}", _shift)
pointwise("sign", lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype))
pointwise("isnan", is_nan, lambda x: x.dtype)
pointwise(
    "isinf",
    lambda x: _equal(apply("abs", x), math.inf) if x.dtype in FLOATS else FALSE,
    lambda x: x.dtype,
)


@arithmetic("sigmoid")
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + apply("exp", -x))


@arithmetic("lcm")
def lcm(x: Expr, y: Expr) -> Expr:
    """A narrow type wraps only at the end, as in eager."""
    if x.dtype != DType.int64:
        x, y = x.to(DType.int32), y.to(DType.int32)
    return apply("abs", apply("trunc_div", x, apply(BITS.function("tf_gcd"), x, y)) * y)


@arithmetic("hypot")
def hypot(x: Expr, y: Expr) -> Expr:
    """In doubles, which are scaled by a power of two if their squares would leave the range."""
    first, second = (apply("abs", side.to(DType.float64)) for side in (x, y))
    scale: Expr = Const(1, DType.float64)
    if x.dtype == DType.float64:
        larger = apply("max", first, second)
        scale = where(larger > 2.0**500, 2.0**-600, where(larger < 2.0**-400, 2.0**600, scale))
    length = apply("sqrt", (first * scale) * (first * scale) + (second * scale) * (second * scale))
    return where(_equal(first, math.inf) | _equal(second, math.inf), math.inf, length / scale)


@arithmetic("nextafter")
def nextafter(x: Expr, toward: Expr) -> Expr:
    name = "tf_next_float" if x.dtype == DType.float32 else "tf_next_double"
    return apply(BITS.function(name), x, toward)


@lowers("ldexp.Tensor")
def ldexp(b: Builder, x: Value, exponent: Value) -> Value:
    if x.dtype in FLOATS and exponent.dtype not in FLOATS:
        return _evaluate(b, _op(BITS.function("tf_scale")), DType.float64, x, exponent)
    return _evaluate(b, lambda x, n: x * apply("pow", 2, n), b.dtype, x, exponent)


@lowers("frexp.Tensor")
def frexp(b: Builder, x: Value) -> list[Value]:
    return [
        b.map(x.shape, lambda at: apply(BITS.function("tf_mantissa"), load(x, at))),
        b.map(x.shape, lambda at: apply(BITS.function("tf_exponent"), load(x, at)).to(DType.int32)),
    ]


@lowers("round.decimals")
def round_to_decimals(b: Builder, x: Value, decimals: int) -> Value:
    if x.dtype not in FLOATS:
        if decimals:
            raise Refusal("PyTorch does not round integers to decimals")
        return x
    scale = float(f"1e{abs(decimals)}")
    if decimals < 0:
        return _evaluate(b, lambda x: apply("rint", x / scale) * scale, b.dtype, x)
    return _evaluate(b, lambda x: apply("rint", x * scale) / scale, b.dtype, x)


@arithmetic("gelu")
def gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":
        curve = apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


@arithmetic("elu")
def elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    return where(x > 0, x * scale, apply("expm1", x * input_scale) * (alpha * scale))


@arithmetic("pow.Tensor_Scalar")
def fixed_power(x: Expr, exponent: Expr) -> Expr:
    """PyTorch has the same special cases, so they agree at infinity too."""
    match exponent.number if isinstance(exponent, Const) else None:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return apply("sqrt", x)
        case -0.5:
            return 1 / apply("sqrt", x)
        case -1 if x.dtype in FLOATS:
            return 1 / x
        case -2 if x.dtype in FLOATS:
            return 1 / (x * x)
    return apply("pow", x, exponent)


def _remainder(x: Expr, y: Expr) -> Expr:
    rest = apply("fmod", x, y)
    return where(_unequal(rest, 0) & _unequal(rest < 0, y < 0), rest + y, rest)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    """Through the remainder, as Python does: floor(x / y) is off by one for 1 // 0.1."""
    if x.dtype not in FLOATS:
        return apply("floor_div", x, y)
    rest = apply("fmod", x, y)
    quotient = (x - rest) / y
    quotient = where(_unequal(rest, 0) & _unequal(rest < 0, y < 0), quotient - 1, quotient)
    whole = apply("floor", quotient)
    return where(_equal(y, 0), x / y, where(quotient - whole > 0.5, whole + 1, whole))


def _truncating_divide(x: Expr, y: Expr) -> Expr:
    return apply("trunc", x / y) if x.dtype in FLOATS else apply("trunc_div", x, y)


def _divide(b: Builder, formula: Formula, x: Argument, y: Argument) -> Value:
    if b.dtype not in FLOATS:
        divisor = b.operand(y, axes_of(b.shape), b.dtype)
        if not isinstance(divisor, Const) or divisor.number == 0:
            b.check(b.shape, _unequal(divisor, 0), "expected a divisor other than zero")
    return _evaluate(b, formula, b.dtype, x, y)


@lowers("div.Tensor_mode", "div.Scalar_mode")
def divide(b: Builder, x: Argument, y: Argument, mode: str | None) -> Value:
    formulas = {None: _op("div"), "floor": _floor_divide, "trunc": _truncating_divide}
    return _divide(b, formulas[mode], x, y)


@lowers("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def remainder(b: Builder, x: Argument, y: Argument) -> Value:
    return _divide(b, _remainder, x, y)


@lowers("fmod.Tensor", "fmod.Scalar")
def fmod(b: Builder, x: Argument, y: Argument) -> Value:
    return _divide(b, _op("fmod"), x, y)


@lowers("where.self")
def choose(b: Builder, test: Value, if_true: Argument, if_false: Argument) -> Value:
    def element(at: Shape) -> Expr:
        holds = b.operand(test, at, DType.bool)
        return where(holds, b.operand(if_true, at, b.dtype), b.operand(if_false, at, b.dtype))

    return b.map(b.shape, element)


@lowers("_to_copy")
def convert(
    b: Builder, x: Value, _dtype: object, _layout: object, device: torch.device | None, *_: object
) -> Value:
    if device is not None and device.type != "cpu":
        raise Refusal(f"it moves a tensor to {device}; compile the model on the CPU")
    return x if x.dtype == b.dtype else _evaluate(b, lambda element: element, b.dtype, x)


@lowers("copy")
def copy(b: Builder, _destination: Value, source: Argument, _non_blocking: bool) -> Value:
    return _evaluate(b, lambda element: element, b.dtype, source)
