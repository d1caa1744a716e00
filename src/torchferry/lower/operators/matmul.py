"""Matrix products."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, axes_of, product
from torchferry.ir.nodes import Matmul, Piece
from torchferry.ir.scalar import Expr, load
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, Scalar, scalar
from torchferry.lower.operators.views import permute, reshape
from torchferry.lower.splitting import split
from torchferry.lower.table import decomposes, lowers


@lowers("bmm")
def batched(b: Builder, left: Value, right: Value, bias: Value | None = None) -> Value:
    """[group, row, depth] by [group, depth, column], plus an optional [column]."""
    groups, rows, depth = left.shape
    shape = (groups, rows, right.shape[2])
    b.require_equal(depth, right.shape[1])
    b.require_equal(groups, right.shape[0])
    weights = b.known(right)
    if weights is not None and len(weights) > 1 and weights.strides[0] == 0:
        # PyTorch expands a frozen layer's weights, rather than copy an input that is not row-major.
        return matmul(b, left, b.constant(weights[0]), bias)
    if left.dtype == DType.float32:
        node = Matmul(
            output=b.value(left.dtype, shape),
            input=View.of(left),
            weights=View.of(right),
            bias=View.of(bias) if bias else None,
            shape=shape,
            depth=depth,
        )
        return b.add(node)

    def term(at: Shape, along: Shape) -> Expr:
        return load(left, (at[0], at[1], along[0])) * load(right, (at[0], along[0], at[2]))

    total = b.reduce("sum", shape, [depth], term)
    return total if bias is None else b.map(shape, lambda at: load(total, at) + load(bias, at[2:]))


def _side_by_side(b: Builder, left: Value, parts: dict[int, Value], bias: Value | None) -> Value:
    def product_with(first: int, part: Value) -> Piece:
        own = bias and _sliced(b, bias, first, part.shape[1])
        result = matmul(b, left, part, own)
        at = axes_of(result.shape)
        return Piece(result.shape, (*at[:-1], at[-1] + first), load(result, at))

    columns = sum((part.shape[1] for part in parts.values()), Index.of(0))
    pieces = [product_with(*item) for item in parts.items()]
    return b.assemble(pieces, left.dtype, (*left.shape[:-1], columns))


def _sliced(b: Builder, vector: Value, first: int, count: Index) -> Value:
    if vector.data is not None:
        return b.constant(vector.data[first : first + count.most])
    return b.map([count], lambda at: load(vector, [at[0] + first]))


@lowers("mm")
def matmul(b: Builder, left: Value, right: Value, bias: Value | None = None) -> Value:
    """[..., depth] by [depth, column]."""
    if pieces := split(b, right, axis=1):
        return _side_by_side(b, left, pieces, bias)
    rows = reshape(b, left, (1, product(left.shape[:-1]), left.shape[-1]))
    result = batched(b, rows, reshape(b, right, (1, *right.shape)), bias)
    return reshape(b, result, (*left.shape[:-1], right.shape[1]))


@lowers("addmm")
def addmm(
    b: Builder, addend: Value, left: Value, right: Value, beta: Scalar, alpha: Scalar
) -> Value:
    if beta == 1 and alpha == 1 and addend.shape == right.shape[1:]:
        return matmul(b, left, right, addend)
    result = matmul(b, left, right)

    def element(at: Shape) -> Expr:
        scaled = load(result, at) * scalar(alpha, b.dtype)
        if beta == 0:  # then even a NaN in the addend is ignored
            return scaled
        return scaled + b.operand(addend, at, b.dtype) * scalar(beta, b.dtype)

    return b.map(b.shape, element)


@lowers("linear", keeps_whole=True)
def linear(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    columns = product(weight.shape[:-1])
    matrix = permute(b, reshape(b, weight, (columns, weight.shape[-1])), (1, 0))
    if bias is None or bias.shape == (columns,):
        return reshape(b, matmul(b, x, matrix, bias), b.shape)
    result = reshape(b, matmul(b, x, matrix), b.shape)
    return b.map(b.shape, lambda at: load(result, at) + b.operand(bias, at, b.dtype))


@decomposes("addmv")
def addmv(
    addend: Tensor, matrix: Tensor, vector: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    # As a row times the transpose, a constant matrix is packed at build time.
    return torch.addmm(addend, vector.unsqueeze(0), matrix.mT, beta=beta, alpha=alpha).squeeze(0)


@decomposes("addbmm")
def addbmm(
    addend: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    side_by_side, stacked = left.transpose(0, 1).flatten(1), right.flatten(0, 1)
    return torch.addmm(addend, side_by_side, stacked, beta=beta, alpha=alpha)


@decomposes("bilinear")
def bilinear(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    partial = torch.nn.functional.linear(right, weight.flatten(0, 1))
    result: Tensor = (partial.unflatten(-1, weight.shape[:2]) * left.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@decomposes("_trilinear")
def trilinear(
    first: Tensor,
    second: Tensor,
    third: Tensor,
    first_lacks: Sequence[int],
    second_lacks: Sequence[int],
    third_lacks: Sequence[int],
    summed: Sequence[int],
    _unrolled: int = 1,
) -> Tensor:
    rank = first.dim() + len(first_lacks)

    def axes_without(dims: Sequence[int]) -> list[int]:
        return sorted(set(range(rank)) - {dim % rank for dim in dims})

    one, two, three, kept = map(axes_without, (first_lacks, second_lacks, third_lacks, summed))
    carried = sorted({*one, *two} & {*three, *kept})
    partial = torch.einsum(first, one, second, two, carried)
    return torch.einsum(partial, carried, third, three, kept)
