"""Batch, instance, group, layer, RMS and weight normalization."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    cast,
    dtypes,
    int_list,
    is_tracking,
    operator,
    record,
    record_jointly,
    require_floating,
    unchanged,
    wrap,
    wrap_dim,
)
from .._core.modes import thread
from .._native import call
from ._layouts import dense, empty, is_channels_last

Triple = tuple[Tensor, Tensor, Tensor]


class _Plan(NamedTuple):
    """The input as native/normalization.c sees it."""

    sizes: tuple[int, int, int]
    groups: int | None
    """None for batch norm."""
    eps: float
    is_training: bool = True
    channels_last: bool = False


def _widened(name: str, input: Tensor, *parameters: Tensor | None) -> list[Any]:
    """A half input may have float32 parameters, and is normalized in float32."""
    kind = input._dtype
    require_floating(name, input)
    is_half = kind in dtypes.HALVES
    for each in parameters:
        if each is None or each._dtype is kind or (is_half and each._dtype is dtypes.float32):
            continue
        raise RuntimeError(
            "mixed dtype (CPU): expect parameter to have scalar type of "
            + dtypes.SCALAR_NAMES[kind]
        )
    tensors = [input, *parameters]
    return [x if x is None else cast(x, dtypes.float32) for x in tensors] if is_half else tensors


def _flat(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else np.ascontiguousarray(tensor._array)


def _flat_or(tensor: Tensor | None, filler: float, count: int, like: Array) -> Array:
    if tensor is None:
        return np.full(count, filler, like.dtype)
    return np.ascontiguousarray(tensor._array)


def _backward(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    weight: Tensor | None,
    parameter_shapes: Sequence[tuple[int, ...] | None],
    mean: Array | None,
    rstd: Array,
    plan: _Plan,
) -> Sequence[Tensor | None]:
    shapes = input._array.shape, *parameter_shapes
    if thread.records or not input._array.size:
        found = _backward_formulas(grad, input, weight, mean, rstd, plan)
        return [
            x.reshape(shape) if need else None
            for x, shape, need in zip(found, shapes, needs, strict=True)
        ]
    array, is_last = input._array, plan.channels_last
    grads = [
        empty(shape, array.dtype, is_last and not at) if needs[at] and shape is not None else None
        for at, shape in enumerate(shapes)
    ]
    arrays = *grads, dense(grad._array, is_last), dense(array, is_last)
    if plan.groups is None:
        name, weights = "batch_norm", _flat(weight)
        numbers = *_in_memory(plan), int(plan.is_training)
    else:
        name, weights = "group_norm", _flat_or(weight, 1, plan.sizes[1], array)
        numbers = *plan.sizes, plan.groups
    call(f"{name}_backward_{input._dtype._name}", *arrays, weights, mean, rstd, *numbers)
    return [None if each is None else wrap(each) for each in grads]


def _backward_formulas(
    grad: Tensor, input: Tensor, weight: Tensor | None, mean: Array | None, rstd: Array, plan: _Plan
) -> Triple:
    """The statistics are computed again, since they depend on the input."""
    outer, channels, inner = plan.sizes
    groups = channels if plan.groups is None else plan.groups
    shape = outer, groups, channels // max(groups, 1), inner
    axes = (0, 2, 3) if plan.groups is None else (2, 3)
    x, grad = input.reshape(shape), grad.reshape(shape)
    scaled = grad if weight is None else grad * weight.reshape(*shape[1:3], 1)
    if plan.is_training:
        centred = x if mean is None else x - x.mean(axes, True)
        scale = ((centred * centred).mean(axes, True) + plan.eps).rsqrt()
        normal = centred * scale
        through = scaled - normal * (scaled * normal).mean(axes, True)
        if mean is not None:
            through = through - scaled.mean(axes, True)
    else:
        assert mean is not None
        scale, through = wrap(rstd[:, None, None]), scaled
        normal = (x - wrap(mean[:, None, None])) * scale
    return through * scale, (grad * normal).sum((0, 3)), grad.sum((0, 3))


def _recorded(
    out: Array, name: str, inputs: Sequence[Any], mean: Array | None, rstd: Array, plan: _Plan
) -> Tensor:
    if not is_tracking(*inputs):
        return wrap(out)
    shapes = [None if each is None else each._array.shape for each in inputs[1:]]
    saved = *inputs[:2], shapes, mean, rstd, plan
    result: Tensor = record_jointly(wrap(out), name, inputs, _backward, *saved)
    return result


def _in_memory(plan: _Plan) -> tuple[int, int, int]:
    outer, channels, inner = plan.sizes
    return (outer * inner, channels, 1) if plan.channels_last else plan.sizes


def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Array, Array]:
    given = weight, bias, running_mean, running_var
    x, weight, bias, *running = _widened("batch_norm", input, *given)
    array = x._array
    shape = array.shape
    channels = 0 if shape == (0,) else shape[wrap_dim(1, array.ndim)]
    for name, each in zip(("weight", "bias", "running_mean", "running_var"), given, strict=True):
        if each is not None and each._array.size != channels:
            raise RuntimeError(f"{name} should contain {channels} elements not {each.numel()}")
        if name[0] == "r" and each is None and not training:
            raise RuntimeError(f"{name} must be defined in evaluation mode")
        if name[0] == "r" and is_tracking(each):
            raise RuntimeError(
                f"The function 'native_batch_norm' is not differentiable with respect to argument "
                f"'{name}'. This input cannot have requires_grad True."
            )
    if (running_mean is None) != (running_var is None):
        raise BadValue("running_mean and running_var must either both be None or neither be None")
    is_last = is_channels_last(array)
    plan = _Plan((shape[0], channels, prod(shape[2:])), None, float(eps), bool(training), is_last)
    out = empty(shape, array.dtype, is_last)
    mean, rstd = np.zeros(channels, array.dtype), np.zeros(channels, array.dtype)
    if array.size:
        statistics = _flat(running[0]), _flat(running[1])
        if training and not all(each is None or each.flags.writeable for each in statistics):
            raise RuntimeError("batch_norm cannot update running statistics that are read-only")
        arrays = out, mean, rstd, dense(array, is_last), _flat(weight), _flat(bias), *statistics
        numbers = *_in_memory(plan), plan.is_training, momentum, plan.eps
        call(f"batch_norm_{x._dtype._name}", *arrays, *numbers)
        if training:
            _write_back(running_mean, statistics[0])
            _write_back(running_var, statistics[1])
    result = _recorded(out, "NativeBatchNorm", (x, weight, bias), mean, rstd, plan)
    return cast(result, input._dtype), mean, rstd


def _write_back(statistic: Tensor | None, array: Array | None) -> None:
    """As in PyTorch, the version stays."""
    if statistic is not None and array is not None and array is not statistic._array:
        statistic._array[...] = dtypes.converted(array, statistic._dtype).reshape(statistic.shape)


def _statistic(array: Array, shape: Sequence[int], input: Tensor, *parameters: Any) -> Tensor:
    """It has the parameters' type, which may be wider than the input's."""
    kind = next(each for each in (*parameters, input) if each is not None)._dtype
    return cast(wrap(array.reshape(shape).copy()), kind)


@operator("torch.batch_norm", structural=True)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return _batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)[0]


@operator("torch.native_batch_norm", structural=True)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    if training and not input.numel():
        raise RuntimeError(f"input tensor must have at least one element, but got {input.shape}")
    given = input, weight, bias, running_mean, running_var
    result, *found = _batch_norm(*given, training, momentum, eps)
    mean, rstd = (_statistic(each if training else each[:0], (-1,), *given) for each in found)
    return result, mean, rstd


@operator("torch._native_batch_norm_legit", structural=True)
def native_batch_norm_legit(input: Tensor, weight: Any, bias: Any, *rest: Any) -> Triple:
    """The running statistics may be left out."""
    rest = rest if len(rest) > 3 else (None, None, *rest)
    return native_batch_norm(input, weight, bias, *rest)


@operator("torch.instance_norm", structural=True)
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """Batch norm of one sample, which has the channels of them all."""
    if not use_input_stats and (running_mean is None or running_var is None):
        raise RuntimeError(
            "Expected running_mean and running_var to be defined when use_input_stats is false"
        )
    channels, batch = input.size(1), input.size(0)
    weights, biases, means, variances = (
        None if each is None else each.reshape(1, -1).expand(batch, -1).flatten().clone()
        for each in (weight, bias, running_mean, running_var)
    )
    merged = input.contiguous().view(1, batch * channels, *input.shape[2:])
    given = merged, weights, biases, means, variances
    result = _batch_norm(*given, use_input_stats, momentum, eps)[0]
    for statistic, repeated in (running_mean, means), (running_var, variances):
        if use_input_stats and repeated is not None and input.numel():
            _write_back(statistic, repeated.view(batch, channels).mean(0)._array)
    return result.view(input.shape)


def _grouped(
    name: str, inputs: Sequence[Any], plan: _Plan, is_centred: bool = True
) -> tuple[Tensor, Array, Array]:
    """`inputs` are the input, the weight and the bias, of one type and checked sizes."""
    x, weight, bias = inputs
    array, (outer, channels, _) = x._array, plan.sizes
    assert plan.groups
    out = np.empty(array.shape, array.dtype)
    means, rstd = np.zeros((2, outer * plan.groups), array.dtype)
    mean = means if is_centred else None
    if array.size:
        parameters = _flat_or(weight, 1, channels, array), _flat_or(bias, -0.0, channels, array)
        arrays = out, mean, rstd, np.ascontiguousarray(array), *parameters
        call(f"group_norm_{x._dtype._name}", *arrays, *plan.sizes, plan.groups, plan.eps)
    else:
        rstd[...] = np.nan
    return _recorded(out, name, inputs, mean, rstd, plan), means, rstd


def _group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> tuple[Tensor, Array, Array]:
    channels, shape = input.size(1), input._array.shape
    if groups <= 0:
        raise RuntimeError(f"Expected num groups to be greater than 0, got {groups}")
    if channels % groups:
        raise RuntimeError(
            "Expected number of channels in input to be divisible by num_groups, but got input "
            f"of shape {list(shape)} and num_groups={groups}"
        )
    for name, each in ("weight", weight), ("bias", bias):
        if each is not None and each._array.shape != (channels,):
            raise RuntimeError(
                f"Expected {name} to be a vector of size equal to the number of channels in input, "
                f"but got {name} of shape {list(each.shape)} and input of shape {list(shape)}"
            )
    plan = _Plan((shape[0], channels, prod(shape[2:])), groups, float(eps))
    inputs = _widened("group_norm", input, weight, bias)
    result, mean, rstd = _grouped("NativeGroupNorm", inputs, plan)
    if is_channels_last(input._array):
        result = record(wrap(dense(result._array, True)), "Clone", (result, unchanged))
    return cast(result, input._dtype), mean, rstd


@operator("torch.group_norm", structural=True)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return _group_norm(input, weight, bias, num_groups, eps)[0]


@operator("torch.native_group_norm", structural=True)
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> Triple:
    if input.numel() != N * C * HxW:
        raise RuntimeError(f"Expected {N} * {C} * {HxW} elements, but got {input.numel()}")
    is_as_said = input.shape[:2] == (N, C)
    x = input if is_as_said else input.reshape(N, C, HxW)
    result, *found = _group_norm(x, weight, bias, group, eps)
    mean, rstd = (_statistic(each, (N, group), input, weight, bias) for each in found)
    if is_tracking(input):  # PyTorch differentiates these too
        rows = cast(input, mean._dtype).reshape(N, group, C // group * HxW)
        mean = rows.mean(2)
        rstd = ((rows - mean.unsqueeze(2)).square().mean(2) + eps).rsqrt()
    return result if is_as_said else result.view(input.shape), mean, rstd


def _rows(input: Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> _Plan:
    shape, last = input._array.shape, int_list((normalized_shape,))
    if not last:
        raise RuntimeError(
            "Expected normalized_shape to be at least 1-dimensional, i.e., containing at least "
            "one element, but got normalized_shape = []"
        )
    for name, each in ("weight", weight), ("bias", bias):
        if each is not None and each._array.shape != last:
            raise RuntimeError(
                f"Expected {name} to be of same shape as normalized_shape, but got {name} of "
                f"shape {list(each.shape)} and normalized_shape = {list(last)}"
            )
    if shape[-len(last) :] != last:
        raise RuntimeError(
            f"Given normalized_shape={list(last)}, expected input with shape "
            f"[*, {', '.join(map(str, last))}], but got input of size{list(shape)}"
        )
    return _Plan((prod(shape[: -len(last)]), prod(last), 1), 1, float(eps))


@operator("torch.layer_norm", structural=True)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    plan = _rows(input, normalized_shape, weight, bias, eps)
    inputs = _widened("layer_norm", input, weight, bias)
    return cast(_grouped("NativeLayerNorm", inputs, plan)[0], input._dtype)


@operator("torch.native_layer_norm", structural=True)
def native_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Triple:
    plan = _rows(input, normalized_shape, weight, bias, eps)
    result, *found = _grouped("NativeLayerNorm", _widened("layer_norm", input, weight, bias), plan)
    rank = len(int_list((normalized_shape,)))
    shape = input.shape[:-rank] + (1,) * rank
    mean, rstd = (_statistic(each, shape, input, weight, bias) for each in found)
    return cast(result, input._dtype), mean, rstd


@operator("torch.rms_norm", structural=True)
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    require_floating("rms_norm", input, or_complex=True)
    x = cast(input, dtypes.float32) if input._dtype in dtypes.HALVES else input
    eps = dtypes.finfo(x._dtype).eps if eps is None else eps
    plan = _rows(input, normalized_shape, weight, None, eps)
    if x._dtype.is_complex or is_channels_last(x._array):
        axes = tuple(range(-len(int_list((normalized_shape,))), 0))
        result = x * ((x * x).mean(axes, True) + eps).rsqrt()
        return cast(result if weight is None else result * weight, input._dtype)
    inputs = x, None if weight is None else cast(weight, x._dtype), None
    return cast(_grouped("RmsNorm", inputs, plan, is_centred=False)[0], input._dtype)


@operator("torch.norm_except_dim")
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """A dim of -1 means none."""
    if dim == -1:
        return v.norm(pow)
    dim = wrap_dim(dim, v.ndim)
    norms = v.transpose(0, dim).reshape(v.shape[dim], -1).norm(pow, 1)
    return norms.view([size if axis == dim else 1 for axis, size in enumerate(v.shape)])


@operator("torch._weight_norm")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))
