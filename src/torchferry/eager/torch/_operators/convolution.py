"""Convolutions of one to three dimensions, plain and transposed.

A convolution and its two gradients are each other's derivatives, to any order.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import index as as_int

from .._core import Tensor, conjugate, dtypes, operator, record, wrap
from .._kernels.contraction import Shape
from .._kernels.convolution import Convolution
from ._layouts import is_channels_last
from .conversion import contiguous

Sizes = int | Sequence[int]


def _output(shapes: Convolution, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    array = shapes.output(input._array, weight._array, None if bias is None else bias._array)
    return record(
        wrap(array),
        "Convolution",
        (input, lambda grad, weight: _input(shapes, grad, conjugate(weight), None), weight),
        (weight, lambda grad, input: _weight(shapes, conjugate(input), grad), input),
        (bias, _sum_by_channel),
    )


def _input(shapes: Convolution, output: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    added = None if bias is None else bias._array
    return record(
        wrap(shapes.input_gradient(output._array, weight._array, added)),
        "Convolution",
        (output, lambda grad, weight: _output(shapes, grad, conjugate(weight), None), weight),
        (weight, lambda grad, output: _weight(shapes, grad, conjugate(output)), output),
        (bias, _sum_by_channel),
    )


def _weight(shapes: Convolution, input: Tensor, output: Tensor) -> Tensor:
    return record(
        wrap(shapes.weight_gradient(input._array, output._array)),
        "ConvolutionBackward",
        (input, lambda grad, output: _input(shapes, conjugate(output), grad, None), output),
        (output, lambda grad, input: _output(shapes, conjugate(input), grad, None), input),
    )


def _sum_by_channel(grad: Tensor) -> Tensor:
    total: Tensor = grad.sum((0, *range(2, grad._array.ndim)))
    return total


def _sizes(name: str, given: Sizes, rank: int) -> Shape:
    sizes = tuple(map(as_int, given)) if isinstance(given, (tuple, list)) else (as_int(given),)  # type: ignore[arg-type]
    if len(sizes) == 1:
        return sizes * rank
    if len(sizes) != rank:
        raise RuntimeError(
            f"expected {name} to be a single integer value or a list of {rank} values to match "
            f"the convolution dimensions, but got {name}={list(sizes)}"
        )
    return sizes


def _check_channels(input: Shape, weight: Shape, groups: int, is_transposed: bool) -> None:
    if groups <= 0:
        raise RuntimeError("non-positive groups is not supported")
    if weight[0] < groups or weight[0] % groups:
        wanted = "at least" if weight[0] < groups else "divisible by"
        raise RuntimeError(
            f"Given groups={groups}, expected weight to be {wanted} {groups} at dimension 0, "
            f"but got weight of size {list(weight)} instead"
        )
    channels = weight[0] if is_transposed else weight[1] * groups
    if input[1] != channels:
        raise RuntimeError(
            f"Given {'transposed=1' if is_transposed else f'groups={groups}'}, weight of size "
            f"{list(weight)}, expected input{list(input)} to have {channels} channels, "
            f"but got {input[1]} channels instead"
        )
    if 0 in weight[2:]:
        raise RuntimeError(f"kernel size should be greater than zero, but got {list(weight[2:])}")
    if 0 in input[2:] and 0 not in input[:2]:
        raise RuntimeError(
            "Only zero batch or zero channel inputs are supported, "
            f"but got input shape: {list(input)}"
        )


def _by(sizes: Sequence[int]) -> str:
    return f"({' x '.join(map(str, sizes))})"


@functools.lru_cache(maxsize=512)
def _checked_shapes(
    input: Shape,
    weight: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    output_padding: Shape | None,
    groups: int,
    channels_last: bool,
) -> Convolution:
    """`output_padding` is None unless it is transposed; then it is the result's input gradient."""
    if min(padding) < 0:
        raise RuntimeError("negative padding is not supported")
    for name, sizes in ("stride", stride), ("dilation", dilation):
        if min(sizes) <= 0:
            raise RuntimeError(f"non-positive {name} is not supported")
    if max(*stride, *padding, *dilation) >= 2**31:
        raise RuntimeError("a convolution's stride, padding and dilation must be below 2 ** 31")
    _check_channels(input, weight, groups, output_padding is not None)
    spans = [step * (taps - 1) + 1 for step, taps in zip(dilation, weight[2:], strict=True)]
    if output_padding is None:
        padded = [size + 2 * each for size, each in zip(input[2:], padding, strict=True)]
        if any(size < span for size, span in zip(padded, spans, strict=True)):
            raise RuntimeError(
                f"Calculated padded input size per channel: {_by(padded)}. Kernel size: "
                f"{_by(spans)}. Kernel size can't be greater than actual input size"
            )
        sides = [
            (n - span) // step + 1 for n, span, step in zip(padded, spans, stride, strict=True)
        ]
        output = (input[0], weight[0], *sides)
        return Convolution(input, weight, output, stride, padding, dilation, groups, channels_last)

    if min(output_padding) < 0:
        raise RuntimeError("negative output_padding is not supported")
    if any(n >= max(rest) for n, *rest in zip(output_padding, stride, dilation, strict=True)):
        raise RuntimeError(
            "output padding must be smaller than either stride or dilation, but got "
            f"output_padding: {_by(output_padding)} stride: {_by(stride)} dilation: {_by(dilation)}"
        )
    by_side = zip(input[2:], stride, spans, padding, output_padding, strict=True)
    sides = [(n - 1) * step + span - 2 * cut + extra for n, step, span, cut, extra in by_side]
    if min(sides) < 0 or not max(sides):
        raise RuntimeError(
            f"Given input size per channel: {_by(input[2:])}. Calculated output size per channel: "
            f"{_by(sides)}. Output size is too small"
        )
    output = (input[0], weight[1] * groups, *sides)
    return Convolution(output, weight, input, stride, padding, dilation, groups, channels_last)


def _check_types(input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, other in ("weight", weight), ("bias", bias):
        if other is not None and other._dtype is not input._dtype:
            own, found = (f"torch.{dtypes.SCALAR_NAMES[x._dtype]}Tensor" for x in (input, other))
            raise RuntimeError(f"Input type ({own}) and {name} type ({found}) should be the same")
    if input._dtype is dtypes.bool:
        raise NotImplementedError("\"convolution\" not implemented for 'Bool'")


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes | None,
    groups: int,
) -> Tensor:
    x, w = input._array, weight._array
    rank = w.ndim - 2
    if rank < 1:
        raise RuntimeError("weight should have at least three dimensions")
    if x.ndim != w.ndim:
        raise RuntimeError(
            f"Expected {w.ndim}-dimensional input for {w.ndim}-dimensional weight {list(w.shape)}, "
            f"but got {x.ndim}-dimensional input of size {list(x.shape)} instead"
        )
    if rank > 3:
        raise RuntimeError("a convolution has one, two or three dimensions")
    shapes = _checked_shapes(
        x.shape,
        w.shape,
        _sizes("stride", stride, rank),
        _sizes("padding", padding, rank),
        _sizes("dilation", dilation, rank),
        None if output_padding is None else _sizes("output_padding", output_padding, rank),
        as_int(groups),
        _keeps_channels_last(input, weight, output_padding is not None),
    )
    channels = (shapes.output_shape if output_padding is None else shapes.input_shape)[1]
    if bias is not None and bias._array.shape != (channels,):
        raise RuntimeError(
            f"Given weight of size {list(w.shape)}, expected bias to be 1-dimensional with "
            f"{channels} elements, but got bias of size {list(bias.shape)} instead"
        )
    _check_types(input, weight, bias)
    result = (_output if output_padding is None else _input)(shapes, input, weight, bias)
    return result if x.shape[1] else result[:, :0]


def _keeps_channels_last(input: Tensor, weight: Tensor, is_transposed: bool) -> bool:
    """For volumes, PyTorch does only where oneDNN runs them, which takes no doubles."""
    rank = input._array.ndim
    if rank == 3 or (rank == 5 and (is_transposed or input._dtype is not dtypes.float32)):
        return False
    return is_channels_last(input._array) or is_channels_last(weight._array)


def _batched(name: str, input: Tensor, rank: int) -> Tensor:
    if input._array.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input to {name}, "
            f"but got input of size: {list(input.shape)}"
        )
    return input if input._array.ndim == rank + 2 else input.unsqueeze(0)


def _named_padding(
    name: str, input: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes
) -> tuple[Tensor, Sizes]:
    """The padding for both ends, and the input with any that is only for the far ends."""
    if name == "valid":
        return input, 0
    if name != "same":
        raise RuntimeError(f"Invalid padding string: '{name}'")
    kernel = weight._array.shape[2:]
    if set(_sizes("stride", stride, len(kernel))) - {1}:
        raise RuntimeError("padding='same' is not supported for strided convolutions")
    steps = _sizes("dilation", dilation, len(kernel))
    totals = [max(0, step * (taps - 1)) for step, taps in zip(steps, kernel, strict=True)]
    if any(total % 2 for total in totals) and input._array.ndim == weight._array.ndim:
        sides = input.shape[2:]
        longer = [side + total % 2 for side, total in zip(sides, totals, strict=True)]
        padded = input.new_zeros((*input.shape[:2], *longer))
        padded[(..., *map(slice, sides))] = input
        input = padded
    return input, [total // 2 for total in totals]


def _define(rank: int) -> None:
    @operator(f"torch.conv{rank}d")
    def plain(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        batch = _batched(f"conv{rank}d", input, rank)
        if isinstance(padding, str):
            batch, padding = _named_padding(padding, batch, weight, stride, dilation)
        result = _convolve(batch, weight, bias, stride, padding, dilation, None, groups)
        return result if input._array.ndim == rank + 2 else result.squeeze(0)

    @operator(f"torch.conv_transpose{rank}d")
    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        batch = _batched(f"conv_transpose{rank}d", input, rank)
        extra = _sizes("output_padding", output_padding, rank)
        result = _convolve(batch, weight, bias, stride, padding, dilation, extra, groups)
        return result if batch is input else result.squeeze(0)


for _rank in 1, 2, 3:
    _define(_rank)


@operator("torch.convolution")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    extra = output_padding if transposed else None
    return _convolve(input, weight, bias, stride, padding, dilation, extra, groups)


@operator("torch.conv_tbc")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """Of [time, batch, channel] by [tap, channel, feature]."""
    result = _convolve(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad, 1, None, 1)
    return contiguous(result.permute(2, 0, 1))
