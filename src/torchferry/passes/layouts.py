"""Chooses how a computed tensor lies in memory."""

from dataclasses import replace

from torchferry.ir.index import Atom, Axis, Index, Shape, Symbol, as_shape, at_axes, axes_of
from torchferry.ir.nodes import Assemble, Loop, Map, Reduce, Scan
from torchferry.ir.scalar import Expr, Lookup, load
from torchferry.ir.value import Value


def typical_stride(address: Index, position: int) -> float:
    """How far an address moves, on average, for one step of a loop at the largest sizes."""
    axis = next((a for a in address.atoms if isinstance(a, Axis) and a.position == position), None)
    if axis is None or not axis.bounds[1]:
        return 0

    def address_at(step: int) -> int:
        def number(atom: Atom) -> Index | None:
            if isinstance(atom, Symbol):
                return Index.of(atom.bounds[1])
            return (
                Index.of(step if atom == axis else 0) if isinstance(atom, Axis | Lookup) else None
            )

        return address.replaced(number).most

    return abs(address_at(axis.bounds[1]) - address_at(0)) / axis.bounds[1]


def main_strides(body: Expr, rank: int) -> list[float]:
    """The strides of the load that moves along the most axes."""
    candidates = [[typical_stride(one.address, axis) for axis in range(rank)] for one in body.loads]
    return max(candidates, key=lambda strides: sum(map(bool, strides)), default=[0.0] * rank)


def natural_order(body: Expr, rank: int) -> list[int]:
    """The axes from slowest to fastest as `body` reads them. This is what keeps the
    channels-last order of a convolution through the operators that follow it."""
    strides = main_strides(body, rank)
    moving = iter(
        sorted((axis for axis in range(rank) if strides[axis]), key=lambda a: -strides[a])
    )
    return [next(moving) if strides[axis] else axis for axis in range(rank)]


def _picked(items: Shape, order: list[int]) -> Shape:
    return tuple(items[axis] for axis in order)


def _in_natural_order(node: Loop | Assemble) -> tuple[Loop | Assemble, list[int]]:
    old = node.output
    order = list(range(old.rank))
    if isinstance(node, Assemble):
        whole = [piece.body for piece in node.pieces if len(piece.extents) == old.rank]
        if whole:
            order = natural_order(max(whole, key=lambda body: len(body.atoms)), old.rank)
    elif not isinstance(node, Scan):
        order = natural_order(node.body, old.rank)
    if order == sorted(order):
        return node, order

    output = Value(f"{old.name}_reordered", old.dtype, _picked(old.shape, order))
    if isinstance(node, Assemble):
        pieces = (replace(piece, place=_picked(piece.place, order)) for piece in node.pieces)
        return replace(node, output=output, pieces=tuple(pieces)), order
    new_axes = axes_of(output.shape)
    places = [new_axes[order.index(axis)] for axis in range(old.rank)]
    if isinstance(node, Reduce):
        places += axes_of(node.extents, old.rank)
    return replace(node, output=output, body=node.body.transformed(replace=at_axes(places))), order


def without_repeats(node: Map, name: str, keep_last: bool = False) -> Map:
    """The map, with length 1 along each axis where nothing changes, as in a broadcast mask."""
    old = node.output
    moving = {atom.position for atom in node.body.atoms if isinstance(atom, Axis)}
    if keep_last:
        moving.add(old.rank - 1)
    # An axis that may be empty stays: without it, the map would read where there is nothing.
    shape = as_shape(1 if a not in moving and n.least > 0 else n for a, n in enumerate(old.shape))
    return (
        node if shape == old.shape else replace(node, output=replace(old, name=name, shape=shape))
    )


def in_best_layout(node: Loop | Assemble) -> tuple[Loop | Assemble, Expr]:
    """The node as it is best stored, and how to read its old output from the new one."""
    old = node.output
    if isinstance(node, Map):
        node = without_repeats(node, f"{old.name}_compact")
    pairs = zip(axes_of(old.shape), node.output.shape, strict=True)
    at = as_shape(0 if extent == 1 else counter for counter, extent in pairs)
    node, order = _in_natural_order(node)
    return node, load(node.output, _picked(at, order))
