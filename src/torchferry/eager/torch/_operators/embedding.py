"""Looking up rows of a table."""

from __future__ import annotations

import numpy as np

from .._core import (
    Array,
    Tensor,
    cast,
    dtypes,
    is_tracking,
    operator,
    record,
    require_floating,
    wrap,
)
from .weighted_sums import SparseMatrix, is_within, weighted_sums

_SUM, _MEAN, _MAX = range(3)


def _integers(name: str, tensor: Tensor) -> Array:
    if tensor._dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(
            f"Expected tensor for argument '{name}' to have one of the following scalar types: "
            f"Long, Int; but got {tensor._dtype} instead"
        )
    return tensor._array


def _check_table(weight: Tensor, sparse: bool = False) -> None:
    if weight._array.ndim != 2:
        raise RuntimeError("'weight' must be 2-D")
    if sparse and is_tracking(weight):
        raise NotImplementedError("sparse gradients of embeddings (sparse=True)")


@operator("torch.embedding", structural=True)
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    _check_table(weight, sparse)
    count, length = weight._array.shape
    if not is_within(_integers("indices", indices), count):
        raise IndexError("index out of range in self")

    def backward(grad: Tensor, indices: Tensor) -> Tensor:
        rows = indices._array.ravel()
        is_kept = rows != padding_idx
        kept = rows[is_kept]
        shares = 1 / np.bincount(kept)[kept] if scale_grad_by_freq else np.ones(len(kept))
        matrix = SparseMatrix(np.append(0, is_kept.cumsum()), kept, shares, count)
        return weighted_sums(grad.reshape(len(rows), length), matrix.transposed(), 0, "Embedding")

    result = wrap(weight._array.take(indices._array, 0))
    return record(result, "Embedding", (weight, backward, indices))


@operator("torch.embedding_renorm_")
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    _check_table(input)
    require_floating("embedding_renorm_", input)
    if is_tracking(input):
        raise NotImplementedError("the derivative of embedding_renorm_")
    count, rows = len(input._array), _integers("indices", indices)
    if not is_within(rows + count, 2 * count):
        raise IndexError("index out of range in self")
    rows = np.unique(rows % (count or 1))
    chosen = input._array[rows]
    norms = np.linalg.norm(chosen, norm_type, axis=1, keepdims=True)
    input._array[rows] = chosen * np.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    input._counter[0] += 1
    return input


def _bag_bounds(offsets: Tensor, count: int, include_last_offset: bool) -> Array:
    starts = _integers("offsets", offsets)
    if starts.ndim != 1:
        raise RuntimeError("offsets has to be a 1D Tensor")
    if include_last_offset and not len(starts):
        raise RuntimeError("include_last_offset: number of offset should be at least 1")
    if len(starts) and starts[0]:
        raise RuntimeError(f"offsets[0] has to be 0, but got {starts[0]}")
    bounds = np.append(starts, count if len(starts) else 0).astype(np.int64)
    if (np.diff(bounds) < 0).any():
        raise RuntimeError(f"offsets must rise, and cannot exceed the input's length {count}")
    return bounds[:-1] if include_last_offset else bounds


def _maxima(weight: Tensor, rows: Array, bounds: Array) -> tuple[Tensor, Array]:
    """Each bag's, and the first row that has it. An empty bag gives zeros."""
    sizes, columns = np.diff(bounds), np.arange(weight._array.shape[1])
    winners = np.zeros((len(sizes), len(columns)), np.int64)
    if not len(rows):
        return weight[:0].sum(0).expand(winners.shape).clone(), winners
    values, starts = weight._array[rows], bounds[:-1][sizes > 0]
    values[np.isnan(values)] = -np.inf
    best = np.repeat(np.maximum.reduceat(values, starts), sizes[sizes > 0], 0)
    places = np.where(values == best, np.arange(len(rows))[:, None], len(rows))
    firsts = np.minimum.reduceat(places, starts)
    # A NaN wins only by coming first.
    firsts = np.where(np.isnan(weight._array[rows[starts]]), starts[:, None], firsts)
    winners[sizes > 0] = rows[firsts]
    chosen = weight[wrap(winners), wrap(columns)]
    return chosen.masked_fill(wrap(sizes[:, None] == 0), 0), winners


@operator("torch.embedding_bag")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The bags, then each index's bag, the bags' sizes and the rows of the maxima."""
    _check_table(weight, sparse)
    require_floating("embedding_bag", weight)
    if scale_grad_by_freq and is_tracking(weight):
        raise NotImplementedError("the gradient of embedding_bag with scale_grad_by_freq=True")
    count, rows = len(weight._array), _integers("indices", indices)
    if rows.ndim != 1 or mode not in (_SUM, _MEAN, _MAX):
        raise RuntimeError("embedding_bag takes 1D indices, and a mode from 0 to 2")
    if not is_within(rows, count):
        raise RuntimeError(f"embedding_bag: expected indices from 0 to {count - 1}")
    if padding_idx is not None and not -count <= padding_idx < count:
        raise RuntimeError(f"padding_idx must be within the {count} embeddings")
    bounds = _bag_bounds(offsets, len(rows), include_last_offset)
    bag_of = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    is_kept = rows[: bounds[-1]] != (-1 if padding_idx is None else padding_idx % count)
    places = np.flatnonzero(is_kept)
    bounds = np.append(0, is_kept.cumsum())[bounds]
    rows, sizes = rows[places], np.diff(bounds)
    winners, ones = sizes, np.ones(len(rows))
    if per_sample_weights is not None:
        shares = per_sample_weights
        if mode != _SUM or shares._dtype is not weight._dtype or shares.shape != indices.shape:
            raise RuntimeError(
                "per_sample_weights needs mode='sum', weight's dtype and the indices' shape"
            )
        scaled = embedding(weight, wrap(rows)) * shares[wrap(places)].unsqueeze(1)
        matrix = SparseMatrix(bounds, np.arange(len(rows)), ones, len(rows))
        result = weighted_sums(scaled, matrix, 0, "EmbeddingBag")
    elif mode == _MAX:
        result, winners = _maxima(weight, rows, bounds)
    else:
        parts = ones / np.repeat(sizes, sizes) if mode == _MEAN else ones
        result = weighted_sums(weight, SparseMatrix(bounds, rows, parts, count), 0, "EmbeddingBag")
    kind = dtypes.promote_types(indices._dtype, offsets._dtype)
    bags, counts, maxima = (cast(wrap(x.copy()), kind) for x in (bag_of, sizes, winners))
    return result, bags, counts, maxima


@operator("nn.one_hot")
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    if input._dtype is not dtypes.int64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor.")
    classes = input._array
    if not classes.size and num_classes <= 0:
        raise RuntimeError("Can not infer total number of classes from empty tensor.")
    if classes.size and classes.min() < 0:
        raise RuntimeError("Class values must be non-negative.")
    if num_classes == -1:
        num_classes = int(classes.max()) + 1
    elif classes.size and classes.max() >= num_classes:
        raise RuntimeError("Class values must be smaller than num_classes.")
    result = np.zeros((*classes.shape, num_classes), np.int64)
    result.reshape(-1, num_classes)[np.arange(classes.size), classes.ravel()] = 1
    return wrap(result)
