"""Sums of products over labelled dimensions: einsum, tensordot and inner."""

from __future__ import annotations

import functools
import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from operator import index as as_int
from typing import Any, NamedTuple

import numpy as np

from .._core import BadValue, Tensor, cast, conjugate, dtypes, operator, record, wrap, wrap_dims
from .._kernels import contraction

Labels = tuple[int, ...]
"""One for each dimension. A letter's is its code; those of an ellipsis count back from -1."""
Shape = tuple[int, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Product(NamedTuple):
    """How two arrays become matrices, and their product the result."""

    is_swapped: bool
    left_order: Shape
    left_shape: Shape
    right_order: Shape
    right_shape: Shape
    is_summed: bool
    shape: Shape
    order: Shape


@functools.lru_cache(maxsize=4096)
def _plan_product(
    left: Labels, left_shape: Shape, right: Labels, right_shape: Shape, out: Labels
) -> _Product:
    sizes = dict(zip(left + right, left_shape + right_shape, strict=True))
    own = [label for label in out if (label in left) != (label in right)]
    is_swapped = bool(own) and own[0] in right  # so that the result is likelier to be in order
    if is_swapped:
        left, right = right, left
    batch = [label for label in out if label not in own]
    rows, columns = ([label for label in own if label in side] for side in (left, right))
    depth = [label for label in left if label not in out]

    def arranged(labels: Labels, first: list[int], second: list[int]) -> tuple[Shape, Shape]:
        if not depth:
            order = tuple(labels.index(label) for label in out if label in labels)
            return order, tuple(sizes[label] if label in labels else 1 for label in out)
        extents = [math.prod(sizes[label] for label in group) for group in (first, second)]
        order = tuple(map(labels.index, batch + first + second))
        return order, (*(sizes[label] for label in batch), *extents)

    made = batch + rows + columns
    return _Product(
        is_swapped,
        *arranged(left, rows, depth),
        *arranged(right, depth, columns),
        is_summed=bool(depth),
        shape=tuple(sizes[label] for label in made),
        order=tuple(map(made.index, out)),
    )


def _product(first: Tensor, second: Tensor, left: Labels, right: Labels, out: Labels) -> Tensor:
    """Each label is in at least two of the three, so the derivatives are such products too."""
    plan = _plan_product(left, first._array.shape, right, second._array.shape, out)
    if plan.is_summed:
        _check_types(first, second)
    elif first._dtype is not second._dtype:
        common = dtypes.promote_types(first._dtype, second._dtype)
        first, second = cast(first, common), cast(second, common)
    a, b = (second._array, first._array) if plan.is_swapped else (first._array, second._array)
    a = a.transpose(plan.left_order).reshape(plan.left_shape)
    b = b.transpose(plan.right_order).reshape(plan.right_shape)
    if plan.is_summed:
        made = contraction.matmul(a, b).reshape(plan.shape).transpose(plan.order)
    else:
        made = np.multiply(a, b, order="C")
    return record(
        wrap(np.asarray(made, order="C")),
        "Einsum",
        (first, _product_backward, second, out, right, left),
        (second, _product_backward, first, out, left, right),
    )


def _product_backward(grad: Tensor, other: Tensor, *labels: Labels) -> Tensor:
    return _product(grad, conjugate(other), *labels)


def _check_types(first: Tensor, second: Tensor) -> None:
    if first._dtype is not second._dtype:
        expected, found = (dtypes.SCALAR_NAMES[each._dtype] for each in (first, second))
        raise RuntimeError(f"expected scalar type {expected} but found {found}")
    if first._dtype is dtypes.bool:
        raise NotImplementedError("\"bmm\" not implemented for 'Bool'")


class _Preparation(NamedTuple):
    """What is done to one operand alone, in this order."""

    diagonals: list[tuple[int, int]]
    squeezed: Shape
    summed: Shape


class _Plan(NamedTuple):
    preparations: list[_Preparation]
    products: list[tuple[int, int, Labels, Labels, Labels]]
    """The places of two terms, which are taken out, and the labels. The product goes last."""
    order: Shape | None
    shape: Shape | None


def _without_repeats(labels: Labels) -> tuple[list[tuple[int, int]], list[int]]:
    diagonals, left = [], list(labels)
    for label in dict.fromkeys(labels):
        while left.count(label) > 1:
            first, second = [at for at, each in enumerate(left) if each == label][:2]
            diagonals.append((first, second))
            left = [each for at, each in enumerate(left) if at not in (first, second)] + [label]
    return diagonals, left


def _sizes(terms: Sequence[Labels], shapes: Sequence[Shape]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for at, (labels, shape) in enumerate(zip(terms, shapes, strict=True)):
        own: dict[int, int] = {}
        for label, size in zip(labels, shape, strict=True):
            name = f"subscript {chr(label)}" if label > 0 else f"dimension {label} of the ellipsis"
            if own.setdefault(label, size) != size:
                raise RuntimeError(
                    f"einsum(): {name} is repeated for operand {at} but the sizes don't match, "
                    f"{size} != {own[label]}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise RuntimeError(
                    f"einsum(): {name} has size {size} for operand {at} which does not broadcast "
                    f"with previously seen size {sizes[label]}"
                )
    return sizes


def _greedy_products(
    terms: list[Labels], out: Labels, sizes: dict[int, int]
) -> list[tuple[int, int, Labels, Labels, Labels]]:
    """Each time, the pair that shares a label and whose product most shrinks what is held."""

    def volume(labels: Labels) -> int:
        return math.prod(sizes[label] for label in labels)

    def kept(left: Labels, right: Labels) -> Labels:
        both = dict.fromkeys(left + right)
        return tuple(label for label in both if uses[label] > (label in left) + (label in right))

    def cost(pair: tuple[int, ...]) -> tuple[bool, int]:
        left, right = (terms[at] for at in pair)
        growth = volume(kept(left, right)) - volume(left) - volume(right)
        return set(left).isdisjoint(right), growth

    products = []
    while len(terms) > 1:
        uses = Counter(itertools.chain(out, *terms))
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        right, left = terms.pop(second), terms.pop(first)
        terms.append(kept(left, right) if terms else out)
        products.append((first, second, left, right, terms[-1]))
    return products


def _plan(terms: Sequence[Labels], out: Labels, shapes: Sequence[Shape]) -> _Plan:
    sizes = _sizes(terms, shapes)
    # A dimension of size 1 is dropped before a product, and that is all that broadcasting takes.
    dropped = [
        {label for label, size in zip(*pair, strict=True) if size == 1 and len(terms) > 1}
        for pair in zip(terms, shapes, strict=True)
    ]
    uses = Counter(out)
    for labels, gone in zip(terms, dropped, strict=True):
        uses.update(set(labels) - gone)
    preparations, prepared = [], []
    for labels, gone in zip(terms, dropped, strict=True):
        diagonals, left = _without_repeats(labels)
        squeezed = tuple(at for at, label in enumerate(left) if label in gone)
        left = [label for label in left if label not in gone]
        summed = tuple(at for at, label in enumerate(left) if uses[label] == 1)
        preparations.append(_Preparation(diagonals, squeezed, summed))
        prepared.append(tuple(label for label in left if uses[label] > 1))
    if len(terms) == 1:
        return _Plan(preparations, [], tuple(map(prepared[0].index, out)), None)
    made = tuple(label for label in out if sizes[label] != 1)
    shape = None if made == out else tuple(sizes[label] for label in out)
    return _Plan(preparations, _greedy_products(prepared, made, sizes), None, shape)


def _evaluate(plan: _Plan, operands: Sequence[Tensor]) -> Tensor:
    terms = []
    for term, (diagonals, squeezed, summed) in zip(operands, plan.preparations, strict=True):
        for first, second in diagonals:
            term = term.diagonal(0, first, second)
        if squeezed:
            term = term.squeeze(squeezed)
        terms.append(term.sum(summed) if summed else term)
    for first, second, left, right, out in plan.products:
        other = terms.pop(second)
        terms.append(_product(terms.pop(first), other, left, right, out))
    result: Tensor = terms[0] if plan.order is None else terms[0].permute(plan.order)
    return result if plan.shape is None else result.reshape(plan.shape)


def _split_term(term: str, where: str) -> tuple[Labels, bool, Labels]:
    """The labels before an ellipsis, whether there is one, and those after it."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise RuntimeError(
            f"einsum(): invalid subscripts {term!r} for {where}: they must be in [a-zA-Z], "
            "with at most one ellipsis (...)"
        )
    return tuple(map(ord, match[1])), bool(match[2]), tuple(map(ord, match[3]))


def _input_labels(term: str, at: int, rank: int) -> Labels:
    before, has_ellipsis, after = _split_term(term, f"operand {at}")
    named = len(before) + len(after)
    if named > rank or (named < rank and not has_ellipsis):
        raise RuntimeError(
            f"einsum(): the number of subscripts in the equation ({named}) does not match the "
            f"number of dimensions ({rank}) for operand {at}"
        )
    return (*before, *range(named - rank, 0), *after)


def _output_labels(term: str | None, inputs: Sequence[Labels]) -> Labels:
    uses = Counter(itertools.chain(*inputs))
    ellipsis = sorted(label for label in uses if label < 0)
    if term is None:
        return (*ellipsis, *sorted(label for label in uses if label > 0 and uses[label] == 1))
    before, has_ellipsis, after = _split_term(term, "the output")
    for label, count in Counter(before + after).items():
        if count > 1 or label not in uses:
            fault = "appears more than once" if count > 1 else "does not appear in any operand"
            raise RuntimeError(f"einsum(): output subscript {chr(label)} {fault}")
    return (*before, *(ellipsis if has_ellipsis else ()), *after)


@functools.lru_cache(maxsize=4096)
def _plan_equation(equation: str, *shapes: Shape) -> _Plan:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(shapes):
        amount = "more" if len(shapes) > len(terms) else "fewer"
        raise RuntimeError(
            f"einsum(): {amount} operands were provided than specified in the equation"
        )
    inputs = [_input_labels(term, at, len(shapes[at])) for at, term in enumerate(terms)]
    return _plan(inputs, _output_labels(wanted if arrow else None, inputs), shapes)


def _spelled(sublist: Sequence[Any]) -> str:
    for label in sublist:
        if label is not ... and not 0 <= label < len(_LETTERS):
            raise BadValue("einsum(): subscript in subscript list is not within the range [0, 52)")
    return "".join("..." if label is ... else _LETTERS[label] for label in sublist)


@operator("torch.einsum")
def einsum(*args: Any) -> Tensor:
    if len(args) < 2:
        raise BadValue(
            "einsum(): must specify the equation string and at least one operand, "
            "or at least one operand and its subscripts list"
        )
    equation, operands = args[0], args[1:]
    if isinstance(equation, Tensor):
        equation, operands = ",".join(map(_spelled, args[1::2])), args[:-1:2]
        if len(args) % 2:
            equation += f"->{_spelled(args[-1])}"
    elif not isinstance(equation, str):
        raise TypeError(f"einsum(): the equation must be str, not {type(equation).__name__}")
    elif len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    return _evaluate(_plan_equation(equation, *[each._array.shape for each in operands]), operands)


def _paired_dims(dims: Any, most: int) -> tuple[Sequence[int], Sequence[int]]:
    if isinstance(dims, Tensor):
        dims = dims.tolist() if dims.numel() > 1 else int(dims)
    if isinstance(dims, (tuple, list)):
        first, second = ([each] if isinstance(each, int) else [*map(as_int, each)] for each in dims)
        return first, second
    if not isinstance(dims, int) or not 0 <= dims <= most:
        raise RuntimeError(
            f"tensordot expects dims to be two lists, or an int from 0 to {most}, but got {dims}"
        )
    return range(-dims, 0), range(dims)


@operator("torch.tensordot")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    first, second = _paired_dims(dims, min(a._array.ndim, b._array.ndim))
    if len(first) != len(second):
        raise RuntimeError("both dimension lists should have same length")
    if a._dtype is not b._dtype:
        raise RuntimeError("both inputs should have same dtype")
    left = list(range(a.dim()))
    right = list(range(a.dim(), a.dim() + b.dim()))
    if first:
        if not (left and right):
            raise IndexError("tensordot: a tensor of no dimensions has none to contract")
        pairs = zip(wrap_dims([*first], len(left)), wrap_dims([*second], len(right)), strict=True)
        for i, j in pairs:
            right[j] = i
            if b.shape[j] == 1:
                a = a.sum(i, True, dtype=a._dtype)
            elif a.shape[i] == 1:
                b = b.sum(j, True, dtype=b._dtype)
            elif a.shape[i] != b.shape[j]:
                raise RuntimeError(
                    f"contracted dimensions need to match, but first has size {a.shape[i]} in "
                    f"dim {i} and second has size {b.shape[j]} in dim {j}"
                )
    out = tuple(label for label in left + right if (label in left) != (label in right))
    return _product(a, b, tuple(left), tuple(right), out)


@operator("inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not (input._array.ndim and other._array.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            "inner() the last dimension must match on both input tensors but got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    return tensordot(input, other, ([-1], [-1]))
