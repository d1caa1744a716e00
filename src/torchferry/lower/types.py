"""PyTorch's element types and tensors, as ours."""

import torch

from torchferry.halves import as_array, widened
from torchferry.ir.dtype import HALVES, DType
from torchferry.ir.value import Array
from torchferry.lower.table import Refusal

MOST_RANK = 16


def stored_dtype_of(tensor: torch.Tensor) -> DType:
    """For a complex tensor, that of each part."""
    is_in_parts = tensor.dtype in (torch.complex64, torch.complex128)
    name = str(tensor.dtype.to_real() if is_in_parts else tensor.dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise Refusal(f"{name} tensors are not supported")
    if tensor.layout != torch.strided:
        raise Refusal("sparse tensors are not supported")
    if tensor.dim() > MOST_RANK:
        raise Refusal(f"tensors may have {MOST_RANK} dimensions at most")
    return DType[name]


def dtype_of(tensor: torch.Tensor) -> DType:
    """The type that operators see."""
    stored = stored_dtype_of(tensor)
    return DType.float32 if stored in HALVES else stored


def array_of(tensor: torch.Tensor) -> Array:
    dtype_of(tensor)
    if tensor.is_meta:
        raise Refusal("a weight is on the meta device and has no values")
    return as_array(widened(tensor))
