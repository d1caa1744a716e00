"""PyTorch's element types and tensors, as ours."""

import torch

from torchferry.ir.dtype import DType
from torchferry.ir.value import Array
from torchferry.lower.table import Refusal

MOST_RANK = 16


def dtype_of(tensor: torch.Tensor) -> DType:
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise Refusal(f"{name} tensors are not supported")
    if tensor.layout != torch.strided:
        raise Refusal("sparse tensors are not supported")
    if tensor.dim() > MOST_RANK:
        raise Refusal(f"tensors may have {MOST_RANK} dimensions at most")
    return DType[name]


def array_of(tensor: torch.Tensor) -> Array:
    dtype_of(tensor)
    if tensor.is_meta:
        raise Refusal("a weight is on the meta device and has no values")
    return tensor.numpy(force=True)
