"""Random operators whose elements are formulas in uniform numbers, so that they fuse.

Each takes one key from the session's generator. An element is a function of that key and of its
row-major place, and may be computed on any thread, or more than once.
"""

import math
from collections.abc import Callable

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, axes_of, flatten, product
from torchferry.ir.nodes import NewKey
from torchferry.ir.scalar import FALSE, TRUE, Call, Expr, Op, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, element_of, scalar
from torchferry.lower.routines import DISTRIBUTIONS
from torchferry.lower.table import Refusal, lowers

WIDE = DType.float64
Parameter = Value | Scalar


class Stream:
    """The random numbers of one operator, for each position of a shape."""

    def __init__(self, b: Builder, generator: object = None, shape: Shape | None = None) -> None:
        if generator is not None:
            raise Refusal("a library draws from its session's generator; leave out generator=")
        self.shape = b.shape if shape is None else shape
        node = NewKey(output=b.value(DType.int64, ()), count=product(self.shape))
        self.key = load(b.add(node), ())

    def call(self, function: Op, dtype: DType, at: Shape, *parameters: Expr) -> Expr:
        return Call(function, (self.key, position(flatten(at, self.shape)), *parameters), dtype)

    def unit(self, at: Shape) -> Expr:
        """Between 0 and 1, and never either."""
        return self.call("tf_random_unit", WIDE, at)

    def exponential(self, at: Shape) -> Expr:
        return -apply("log", self.unit(at))

    def normal(self, at: Shape, dtype: DType) -> Expr:
        """By Box and Muller's method."""
        first = flatten(at, self.shape) * 2
        radial, angle = (
            Call("tf_random_unit", (self.key, position(first + n)), WIDE) for n in range(2)
        )
        if dtype == WIDE:
            sine = apply("sin", (angle - 0.5) * math.pi)
        else:
            sine = Call("tf_sin_of_turns", [(angle - 0.5) * 0.5], dtype)
        return apply("sqrt", apply("log", radial.to(dtype)) * -2) * sine


def expect(b: Builder, parameter: Parameter, test: Callable[[Expr], Expr], wanted: str) -> None:
    """Make the call fail where eager would raise."""
    if isinstance(parameter, Value):
        b.check(parameter.shape, test(element_of(parameter)), f"expected {wanted}")
    else:
        b.require(test(scalar(parameter, WIDE)), wanted)


def _expect_computed(
    b: Builder, parameter: Parameter, test: Callable[[Expr], Expr], wanted: str
) -> None:
    """A plain number has been through eager already."""
    if isinstance(parameter, Value | Index | Expr):
        expect(b, parameter, test, wanted)


def _real(b: Builder) -> DType:
    if b.dtype not in FLOATS:
        raise Refusal(f"it cannot draw {b.dtype.name} numbers")
    return b.dtype


def _unit(stream: Stream, at: Shape, dtype: DType) -> Expr:
    """Below 1, even as a float32."""
    return stream.unit(at) if dtype == WIDE else stream.call("tf_random_unitf", dtype, at)


def generator_among(options: tuple[object, ...]) -> object:
    """Overloads differ in where they take it."""
    return next((one for one in options if type(one).__name__ == "Generator"), None)


@lowers("rand", "rand.generator", "rand_like", "rand_like.generator")
def rand(b: Builder, _shape: object, *options: object) -> Value:
    stream = Stream(b, generator_among(options))
    return b.map(b.shape, lambda at: _unit(stream, at, _real(b)))


@lowers("uniform")
def uniform(b: Builder, _like: Value, low: Scalar, high: Scalar, generator: object) -> Value:
    stream, start, end = Stream(b, generator), scalar(low, WIDE), scalar(high, WIDE)

    def element(at: Shape) -> Expr:
        number = (stream.unit(at) * (end - start) + start).to(_real(b))
        return where(number < end.to(b.dtype), number, start.to(b.dtype))

    return b.map(b.shape, element)


@lowers("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor", "normal.float_float")
def normal(b: Builder, mean: Parameter, std: Parameter, *options: object) -> Value:
    _expect_computed(b, std, lambda x: x >= 0, "a standard deviation of 0 or more")
    stream, dtype = Stream(b, generator_among(options)), _real(b)

    def element(at: Shape) -> Expr:
        return stream.normal(at, dtype) * b.operand(std, at, dtype) + b.operand(mean, at, dtype)

    return b.map(b.shape, element)


@lowers("normal_functional")
def normal_like(b: Builder, _like: Value, mean: Scalar, std: Scalar, generator: object) -> Value:
    return normal(b, mean, std, generator)


@lowers("randn", "randn.generator", "randn_like", "randn_like.generator")
def randn(b: Builder, _shape: object, *options: object) -> Value:
    return normal(b, 0, 1, *options)


@lowers("log_normal")
def log_normal(b: Builder, _like: Value, mean: Scalar, std: Scalar, generator: object) -> Value:
    logarithm = normal(b, mean, std, generator)
    return b.map(b.shape, lambda at: apply("exp", load(logarithm, at)))


@lowers("exponential")
def exponential(b: Builder, _like: Value, rate: Scalar, generator: object) -> Value:
    _expect_computed(b, rate, lambda x: x > 0, "a rate above 0")
    stream = Stream(b, generator)
    return b.map(b.shape, lambda at: (stream.exponential(at) / scalar(rate, WIDE)).to(_real(b)))


@lowers("cauchy")
def cauchy(b: Builder, _like: Value, median: Scalar, scale: Scalar, generator: object) -> Value:
    _expect_computed(b, scale, lambda x: x > 0, "a scale above 0")
    stream = Stream(b, generator)

    def element(at: Shape) -> Expr:
        standard = apply("tan", (stream.unit(at) - 0.5) * math.pi)
        return (standard * scalar(scale, WIDE) + scalar(median, WIDE)).to(_real(b))

    return b.map(b.shape, element)


@lowers("geometric")
def geometric(b: Builder, _like: Value, p: Scalar, generator: object) -> Value:
    _expect_computed(b, p, lambda x: (x > 0) & (x < 1), "a probability between 0 and 1")
    stream, rate = Stream(b, generator), -apply("log1p", -scalar(p, WIDE))
    return b.map(b.shape, lambda at: apply("ceil", stream.exponential(at) / rate).to(b.dtype))


@lowers("bernoulli.p", "bernoulli.Tensor")
def bernoulli(b: Builder, _like: Value, p: Parameter, generator: object) -> Value:
    _expect_computed(b, p, lambda x: (x >= 0) & (x <= 1), "probabilities from 0 to 1")
    stream = Stream(b, generator)
    return b.map(b.shape, lambda at: (stream.unit(at) < b.operand(p, at, WIDE)).to(b.dtype))


@lowers("bernoulli", keeps_whole=True)  # PyTorch's decomposition would not check the probabilities
def bernoulli_of(b: Builder, p: Value, generator: object) -> Value:
    return bernoulli(b, p, p, generator)


def apply_dropout(b: Builder, x: Value, p: float) -> list[Value]:
    """The result, and the mask of what is kept. Like eager, it draws nothing if that is certain."""
    if p in (0, 1):
        kept = b.map(x.shape, lambda _: FALSE if p else TRUE)
    else:
        stream = Stream(b, shape=x.shape)
        kept = b.map(x.shape, lambda at: stream.unit(at) < 1 - p)
    factor = 1 / (1 - p) if p < 1 else 0
    result = b.map(x.shape, lambda at: load(x, at) * (load(kept, at).to(x.dtype) * factor))
    return [result if p else x, kept]


@lowers("native_dropout")
def dropout(b: Builder, x: Value, p: Scalar, is_training: bool | None) -> list[Value]:
    if not isinstance(p, int | float):
        raise Refusal("its probability must be a fixed number")
    return apply_dropout(b, x, 0 if is_training is False else p)


@lowers("rrelu_with_noise_functional")
def rrelu(
    b: Builder, x: Value, noise: Value, low: float, high: float, trains: bool, generator: object
) -> list[Value]:
    drawn = uniform(b, x, low, high, generator) if trains else None

    def slope(at: Shape) -> Expr:
        below = load(drawn, at) if drawn else scalar((low + high) / 2, x.dtype)
        return where(load(x, at) <= 0, below, 1)

    slopes = b.map(x.shape, slope)
    return [b.map(x.shape, lambda at: load(x, at) * load(slopes, at)), slopes if trains else noise]


@lowers("randint.low", "randint.low_generator")
def randint(b: Builder, low: Scalar, high: Parameter, *options: object) -> Value:
    start = scalar(low, DType.int64)
    end = scalar(b.only_element(high) if isinstance(high, Value) else high, DType.int64)
    b.require(start < end, "the upper bound to be above the lower")
    stream = Stream(b, generator_among(options))
    at = axes_of(b.shape)
    offset = stream.call(DISTRIBUTIONS.function("tf_draw_below"), DType.int64, at, end - start)
    return b.map(b.shape, lambda _: (offset + start).to(b.dtype))


@lowers("randint", "randint.generator")
def randint_from_zero(b: Builder, high: Scalar, *options: object) -> Value:
    return randint(b, 0, high, *options)


@lowers("randint_like.low_dtype", "randint_like.low_generator_dtype", "random.from")
def randint_like(
    b: Builder, _like: Value, low: Scalar, high: Scalar | None, *rest: object
) -> Value:
    if high is None:
        raise Refusal("give it an upper bound")
    return randint(b, low, high, *rest)


@lowers("randint_like", "randint_like.generator", "random.to")
@lowers("randint_like.Tensor", "randint_like.Tensor_generator")
def randint_like_from_zero(b: Builder, _like: Value, high: Parameter, *options: object) -> Value:
    return randint(b, 0, high, *options)
