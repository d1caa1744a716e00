"""Products of matrices and vectors, alone or added to something."""

from __future__ import annotations

import math

from .._core import (
    DType,
    Number,
    Tensor,
    as_tensors,
    assign,
    broadcast,
    broadcast_shapes,
    check_writable,
    checked_scalar,
    conjugate,
    dtypes,
    number,
    operator,
    record,
    unchanged,
    wrap,
)
from .._core.python_operators import python_operator
from .._kernels import contraction
from .arithmetic import mul
from .conversion import contiguous
from .views import reshape, squeeze, transpose, unsqueeze


def _check_types(name: str, first: Tensor, second: Tensor) -> None:
    if first._dtype is not second._dtype:
        found = " != ".join(dtypes.SCALAR_NAMES[each._dtype] for each in (first, second))
        raise RuntimeError(f"{name}: expected tensors of the same dtype, but got: {found}")
    if first._dtype is dtypes.bool:
        raise NotImplementedError(f"\"{name}\" not implemented for 'Bool'")


def _mismatch(left: tuple[int, ...], right: tuple[int, ...]) -> RuntimeError:
    if len(left) == len(right) == 1:
        return RuntimeError(
            f"inconsistent tensor size, expected tensor {list(left)} and src {list(right)} to have "
            f"the same number of elements, but got {left[0]} and {right[0]} elements respectively"
        )
    if len(right) > 2:
        batch = math.prod(broadcast_shapes(left[:-2], right[:-2]))
        return RuntimeError(
            "Expected size for first two dimensions of batch2 tensor to be: "
            f"{[batch, left[-1]]} but got: {[batch, right[-2]]}."
        )
    rows = math.prod(left[:-1])
    if len(right) == 1:
        return RuntimeError(
            f"size mismatch, got input ({rows}), mat ({rows}x{left[-1]}), vec ({right[0]})"
        )
    return RuntimeError(
        f"mat1 and mat2 shapes cannot be multiplied ({rows}x{left[-1]} and {right[0]}x{right[1]})"
    )


def _product(name: str, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """As matmul. The bias has an element for each column of `right`, which is then a matrix."""
    a, b = left._array, right._array
    _check_types(name, left, right)
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise _mismatch(a.shape, b.shape)
    if b.ndim == 1:
        if a.ndim == 1:
            out = contraction.matmul(a[None], b[:, None]).reshape(())
        else:
            out = contraction.matmul(a, b[:, None])[..., 0]
        derivatives = (left, _scaled_vector, right), (right, _weighted_rows, left)
        return record(wrap(out), "Mv" if a.ndim > 1 else "Dot", *derivatives)
    if a.ndim == 1:
        if b.ndim > 2:
            return _product(name, right.mT, left)
        out = contraction.matmul(a[None], b, None if bias is None else bias._array)[0]
    else:
        if a.ndim > 2 and b.ndim > 2 and a.shape[:-2] != b.shape[:-2]:
            broadcast_shapes(a.shape[:-2], b.shape[:-2])
        out = contraction.matmul(a, b, None if bias is None else bias._array)
    return record(
        wrap(out),
        "Addmm" if bias is not None else "Mm" if out.ndim <= 2 else "Bmm",
        (left, _left_gradient, right, a.ndim),
        (right, _right_gradient, left, b.ndim, b.strides[-2] < b.strides[-1]),
        (bias, unchanged),
    )


def _as_rows(tensor: Tensor) -> Tensor:
    shape = tensor._array.shape
    return tensor if len(shape) == 2 else reshape(tensor, math.prod(shape[:-1]), shape[-1])


def _scaled_vector(grad: Tensor, vector: Tensor) -> Tensor:
    return mul(unsqueeze(grad, -1), conjugate(vector))


def _weighted_rows(grad: Tensor, rows: Tensor) -> Tensor:
    if rows._array.ndim == 1:
        return mul(grad, conjugate(rows))
    weights = grad if grad._array.ndim == 1 else grad.reshape(grad._array.size)
    return _product("mv", weights, conjugate(_as_rows(rows)))


def _left_gradient(grad: Tensor, right: Tensor, rank: int) -> Tensor:
    if rank == 2 and grad._array.ndim > 2:
        return transpose(_right_gradient(grad.mT, right.mT, rank, True), -1, -2)
    return _product("mm", grad, conjugate(right).mT)


def _right_gradient(grad: Tensor, left: Tensor, rank: int, is_transposed: bool) -> Tensor:
    """In the order of the operand's memory, so that a weight's gradient needs no copy."""
    if rank == 2:  # the batch joins the depth, and is never a stack of matrices to sum
        grad, left = _as_rows(grad), _as_rows(left)
    if is_transposed:
        return transpose(_product("mm", grad.mT, conjugate(left)), -1, -2)
    return _product("mm", conjugate(left).mT, grad)


def _check_rank(tensor: Tensor, rank: int, name: str) -> None:
    if tensor._array.ndim != rank:
        kind = {1: "a vector", 2: "a matrix", 3: "a 3D tensor"}[rank]
        raise RuntimeError(f"{name} must be {kind}, got {tensor._array.ndim}-D tensor")


def _check_batches(batch1: Tensor, batch2: Tensor) -> None:
    _check_rank(batch1, 3, "batch1")
    _check_rank(batch2, 3, "batch2")
    expected, found = batch1._array.shape[::2], batch2._array.shape[:2]
    if expected != found:
        raise RuntimeError(
            "Expected size for first two dimensions of batch2 tensor to be: "
            f"{list(expected)} but got: {list(found)}."
        )


def _refuse_out_dtype(name: str, out_dtype: DType | None) -> None:
    if isinstance(out_dtype, Tensor):
        raise TypeError(f"{name}() received a Tensor for out_dtype")
    if out_dtype is not None:
        raise NotImplementedError(f"torch.{name} with out_dtype")


@operator("matmul", "linalg.matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    if not (input._array.ndim and other._array.ndim):
        raise RuntimeError(
            "both arguments to matmul need to be at least 1D, "
            f"but they are {input._array.ndim}D and {other._array.ndim}D"
        )
    return _product("matmul", input, other)


python_operator("matmul", matmul)


@operator("mm")
def mm(input: Tensor, mat2: Tensor, out_dtype: DType | None = None) -> Tensor:
    _refuse_out_dtype("mm", out_dtype)
    _check_rank(input, 2, "self")
    _check_rank(mat2, 2, "mat2")
    return _product("mm", input, mat2)


@operator("bmm")
def bmm(input: Tensor, mat2: Tensor, out_dtype: DType | None = None) -> Tensor:
    _refuse_out_dtype("bmm", out_dtype)
    _check_batches(input, mat2)
    return _product("bmm", input, mat2)


@operator("mv")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    if (input._array.ndim, vec._array.ndim) != (2, 1):
        raise RuntimeError(
            f"vector + matrix @ vector expected, got 1, {input._array.ndim}, {vec._array.ndim}"
        )
    return _product("mv", input, vec)


@operator("dot")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    if (input._array.ndim, tensor._array.ndim) != (1, 1):
        raise RuntimeError(
            f"1D tensors expected, but got {input._array.ndim}D and {tensor._array.ndim}D tensors"
        )
    if input._dtype is not tensor._dtype:
        found = " and ".join(dtypes.SCALAR_NAMES[each._dtype] for each in (input, tensor))
        raise RuntimeError(f"dot : expected both vectors to have same dtype, but found {found}")
    return _product("dot", input, tensor)


@operator("vdot")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(conjugate(input) if isinstance(input, Tensor) else input, other)


@operator("outer", "ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    for name, vector in ("self", input), ("vec2", vec2):
        if vector._array.ndim != 1:
            raise RuntimeError(
                f"outer: Expected 1-D argument {name}, but got {vector._array.ndim}-D"
            )
    return unsqueeze(input, 1) * vec2


def _scaled(tensor: Tensor, factor: Number) -> Tensor:
    """A factor of zero ignores the tensor, even its NaNs."""
    factor = checked_scalar(factor, tensor._dtype).item()
    if factor == 0:
        zeros = wrap(broadcast(checked_scalar(0, tensor._dtype), tensor._array.shape).copy())
        return record(zeros, "Mul", (tensor, lambda grad: grad * 0))
    return tensor if factor == 1 else tensor * factor


def _added(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    if input._dtype is not product._dtype:
        found = " and ".join(dtypes.SCALAR_NAMES[each._dtype] for each in (input, product))
        raise RuntimeError(f"self and mat2 must have the same dtype, but got {found}")
    broadcast(input._array, product._array.shape)
    return contiguous(_scaled(product, alpha) + _scaled(input, beta))


def _is_bias(input: Tensor, right: Tensor) -> bool:
    return input._array.shape == right._array.shape[1:] and input._dtype is right._dtype


@operator("addmm", inplace=True)
def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: DType | None = None,
    *,
    beta: Number = 1,
    alpha: Number = 1,
) -> Tensor:
    _refuse_out_dtype("addmm", out_dtype)
    _check_rank(mat1, 2, "mat1")
    _check_rank(mat2, 2, "mat2")
    if number(beta) == number(alpha) == 1 and _is_bias(input, mat2):
        return _product("addmm", mat1, mat2, input)
    return _added(input, _product("addmm", mat1, mat2), beta, alpha)


@operator("addmv", inplace=True)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _added(input, mv(mat, vec), beta, alpha)


@operator("baddbmm", inplace=True)
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: DType | None = None,
    *,
    beta: Number = 1,
    alpha: Number = 1,
) -> Tensor:
    _refuse_out_dtype("baddbmm", out_dtype)
    return _added(input, bmm(batch1, batch2), beta, alpha)


@operator("addbmm")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    _check_batches(batch1, batch2)
    product = _product("addbmm", _as_rows(batch1.mT).mT, _as_rows(batch2))
    return _added(input, product, beta, alpha)


@operator("Tensor.addbmm_", structural=True)
def addbmm_(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Unlike the other in-place forms, PyTorch's grows a tensor that is broadcast."""
    check_writable(input, batch1, batch2)
    result = addbmm(input.clone(), batch1, batch2, beta=beta, alpha=alpha)
    if result._array.shape != input._array.shape:
        if input._view is not None:
            raise NotImplementedError("addbmm_ that resizes a view")
        input._array = result._array.copy()
    return assign(input, result)


@operator("addr", inplace=True)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    input, vec1, vec2 = as_tensors(input, vec1, vec2)
    for name, factor in ("beta", number(beta)), ("alpha", number(alpha)):
        if isinstance(factor, bool) and input._dtype is not dtypes.bool:
            raise RuntimeError(f"Boolean {name} only supported for Boolean results.")
        if not isinstance(factor, int) and input._dtype._category < dtypes.FLOATING:
            raise RuntimeError(
                f"For integral input tensors, argument {name} must not be a floating point number."
            )
    product = outer(vec1, vec2)
    return _added(input, product if alpha else product * alpha, beta, alpha or 1)


@operator("nn.linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (input._array.ndim and weight._array.ndim):
        raise RuntimeError(
            "both arguments to linear need to be at least 1D, "
            f"but they are {input._array.ndim}D and {weight._array.ndim}D"
        )
    right = weight.t()
    if bias is None or (right._array.ndim == 2 and _is_bias(bias, right)):
        return _product("linear", input, right, bias)
    if input._array.ndim == 1 and bias._array.ndim > 1:
        bias = bias.squeeze()
    return _added(bias, _product("linear", input, right), 1, 1)


@operator("torch.bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    first, second = input1._array.shape, input2._array.shape
    _check_rank(weight, 3, "bilinear(): weight")
    features, *sizes = weight._array.shape
    if not first or len(first) != len(second) or first[:-1] != second[:-1]:
        raise RuntimeError(
            f"bilinear(): input batch dimensions do not match: got {list(first)} and {list(second)}"
        )
    for name, found, size in ("input1", first[-1], sizes[0]), ("input2", second[-1], sizes[1]):
        if found != size:
            raise RuntimeError(
                f"bilinear(): {name} size does not match weight size: "
                f"got {found} but expected {size}"
            )
    if bias is not None and bias._array.shape[:1] != (features,):
        raise RuntimeError(
            "bilinear(): bias size does not match weight size: "
            f"got {list(bias.shape)} but expected {features}"
        )
    halfway = linear(input2, _as_rows(weight)).reshape(*first[:-1], features, sizes[0])
    result = squeeze(_product("bilinear", halfway, unsqueeze(input1, -1)), -1)
    return result if bias is None else result + bias
