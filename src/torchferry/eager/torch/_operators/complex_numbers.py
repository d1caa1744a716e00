"""Between complex numbers and their parts. A conjugate is a copy, not a lazy view."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._core import Tensor, dtypes, operator, record, tensor_property, view, wrap


@operator("torch.real", structural=True)
def real(input: Tensor) -> Tensor:
    if not input._dtype.is_complex:
        return input
    return view(input, input._array.real, "Select", lambda grad: grad)


@operator("torch.imag", structural=True)
def imag(input: Tensor) -> Tensor:
    if not input._dtype.is_complex:
        raise RuntimeError("imag is not implemented for tensors with non-complex dtypes.")
    return view(input, input._array.imag, "Select", lambda g: from_parts(g.new_zeros(()), g))


def _assignable(name: str, part: Callable[[Tensor], Tensor]) -> None:
    setattr(Tensor, name, property(tensor_property(name)(part), lambda it, x: part(it).copy_(x)))


_assignable("real", real)
_assignable("imag", imag)


@operator("conj_physical", structural=True)
def conj_physical(input: Tensor) -> Tensor:
    if not input._dtype.is_complex:
        return input
    return record(wrap(np.conjugate(input._array)), "Conj", (input, conj_physical))


@operator("conj", structural=True)
def conj(input: Tensor) -> Tensor:
    """PyTorch's is a view. A write to this copy would never reach the input, so it is refused."""
    result = conj_physical(input)
    if result is not input:
        result._array.flags.writeable = False
    return result


@operator("resolve_conj", structural=True)
def resolve_conj(input: Tensor) -> Tensor:
    return input.clone() if input._dtype.is_complex and not input._array.flags.writeable else input


@operator("conj_physical_", structural=True)
def conj_in_place(input: Tensor) -> Tensor:
    return input.copy_(conj_physical(input)) if input._dtype.is_complex else input


operator("resolve_neg", structural=True)(lambda input: input)
operator("is_conj", "is_neg", structural=True)(lambda input: False)


@operator("torch.complex", structural=True)
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    if real._dtype is not imag._dtype or not real._dtype.is_floating_point:
        raise RuntimeError(
            f"Expected both inputs to be float32 or float64 but got {real._dtype}, {imag._dtype}"
        )
    if real._dtype in dtypes.HALVES:
        raise NotImplementedError("torch.complex32")
    shape = np.broadcast_shapes(real._array.shape, imag._array.shape)
    array = np.empty(shape, real._dtype.to_complex()._numpy)
    array.real, array.imag = real._array, imag._array
    return record(wrap(array), "Complex", (real, lambda g: g.real), (imag, lambda g: g.imag))


@operator("torch.polar", structural=True)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    from_parts(abs.new_empty(0), angle.new_empty(0))  # for its checks
    return from_parts(abs * angle.cos(), abs * angle.sin())


@operator("torch.view_as_real", structural=True)
def view_as_real(input: Tensor) -> Tensor:
    if not input._dtype.is_complex:
        raise RuntimeError("view_as_real is only supported for complex tensors")
    parts = input._array[..., None].view(input._dtype.to_real()._numpy)
    return view(input, parts, "ViewAsReal", lambda grad: view_as_complex(grad.contiguous()))


@operator("torch.view_as_complex", structural=True)
def view_as_complex(input: Tensor) -> Tensor:
    array = input._array
    if input._dtype in dtypes.HALVES:
        raise NotImplementedError("torch.complex32")
    if not input._dtype.is_floating_point or array.shape[-1:] != (2,):
        raise RuntimeError("view_as_complex needs a float tensor with a last dimension of size 2")
    *outer, last = input.stride()
    if array.size and (last != 1 or any(step % 2 for step in outer)):
        raise RuntimeError("Tensor must have a last dimension with stride 1, and others even")
    pairs = array.view(input._dtype.to_complex()._numpy)[..., 0]
    return view(input, pairs, "ViewAsComplex", view_as_real)
