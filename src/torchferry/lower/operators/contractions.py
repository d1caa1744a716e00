"""Sums of products that are not one plain matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchferry.lower.table import decomposes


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
