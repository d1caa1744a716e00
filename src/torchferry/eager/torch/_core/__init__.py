"""What operators are written with: the tensor, autograd's recorder and the operator table."""

from . import dtypes
from .aliasing import assign, check_writable, record_write, unchanged, view, zeroed
from .arguments import (
    BadValue,
    Dims,
    Number,
    Operand,
    array_as,
    as_tensors,
    broadcast_shapes,
    cast,
    checked_scalar,
    conjugate,
    floating,
    int_list,
    number,
    promoted,
    require_floating,
    require_real,
    require_tensor,
    result_type,
    return_type,
    wrap_dim,
    wrap_dims,
)
from .dtypes import Array, as_dtype
from .dtypes import dtype as DType
from .graph import is_tracking, record, record_jointly
from .placement import check_placement
from .size import Size
from .strides import broadcast
from .table import in_place_form, operator, tensor_property
from .tensor import Tensor, wrap

__all__ = [
    "Array",
    "BadValue",
    "DType",
    "Dims",
    "Number",
    "Operand",
    "Size",
    "Tensor",
    "array_as",
    "as_dtype",
    "as_tensors",
    "assign",
    "broadcast",
    "broadcast_shapes",
    "cast",
    "check_placement",
    "check_writable",
    "checked_scalar",
    "conjugate",
    "dtypes",
    "floating",
    "in_place_form",
    "int_list",
    "is_tracking",
    "number",
    "operator",
    "promoted",
    "record",
    "record_jointly",
    "record_write",
    "require_floating",
    "require_real",
    "require_tensor",
    "result_type",
    "return_type",
    "tensor_property",
    "unchanged",
    "view",
    "wrap",
    "wrap_dim",
    "wrap_dims",
    "zeroed",
]
