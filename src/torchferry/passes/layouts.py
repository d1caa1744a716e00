"""Chooses the order in which a computed tensor's axes lie in memory."""

from dataclasses import replace

from torchferry.ir.index import Atom, Axis, Index, Shape, Symbol, at_axes, axes_of
from torchferry.ir.nodes import Assemble, Loop, Map, Reduce, Scan
from torchferry.ir.scalar import Expr, Load, Lookup, load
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


def in_natural_order(node: Loop | Assemble) -> tuple[Loop | Assemble, Load | None]:
    """The node, writing its output in the best order, and how to read the old output from it."""
    old = node.output
    if isinstance(node, Assemble):
        whole = [piece for piece in node.pieces if len(piece.extents) == old.rank]
        largest = max(whole, key=lambda piece: len(piece.body.atoms), default=None)
        order = natural_order(largest.body, old.rank) if largest else list(range(old.rank))
    else:
        order = natural_order(node.body, old.rank)
    if order == sorted(order) or isinstance(node, Scan):
        return node, None

    output = Value(f"{old.name}_reordered", old.dtype, _picked(old.shape, order))
    reading = load(output, _picked(axes_of(old.shape), order))
    assert isinstance(reading, Load)
    if isinstance(node, Assemble):
        pieces = (replace(piece, place=_picked(piece.place, order)) for piece in node.pieces)
        return replace(node, output=output, pieces=tuple(pieces)), reading
    assert isinstance(node, Map | Reduce)
    new_axes = axes_of(output.shape)
    places = [new_axes[order.index(axis)] for axis in range(old.rank)]
    if isinstance(node, Reduce):
        places += axes_of(node.extents, old.rank)
    body = node.body.transformed(replace=at_axes(places))
    return replace(node, output=output, body=body), reading
