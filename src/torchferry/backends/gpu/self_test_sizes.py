"""Dynamic sizes for the self-test: valid for the method, and small."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product

import numpy as np

from torchferry.backends.gpu.shader import Shader
from torchferry.ir.graph import Graph
from torchferry.ir.index import Atom, Index, Symbol
from torchferry.ir.nodes import Node
from torchferry.ir.scalar import TRUE, Apply, Const, Expr

Sizes = Mapping[str, int]

_WANTED = (1, 3, 9, 35, 131, 1031, 1 << 62)
_MORE_THAN_A_TILE = 35
_AFFORDABLE_FLOPS = 2e8
_MOST_STEPS_AWAY = 64
_MOST_COMBINATIONS = 2000
_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.absolute,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "sqrt": np.sqrt,
    "floor_div": np.floor_divide,
    "fmod": np.fmod,
}


def _near(symbol: Symbol, wanted: int) -> list[int]:
    least, most = symbol.bounds
    centre = min(max(wanted, least), most)
    around = range(max(centre - _MOST_STEPS_AWAY, least), min(centre + _MOST_STEPS_AWAY, most) + 1)
    return sorted(around, key=lambda size: (size == 0, abs(size - centre)))


def _folded(expr: Expr) -> Expr:
    """Guards also compute with sizes as floats, which the IR leaves for run time."""
    if not isinstance(expr, Apply) or expr.op not in _ARITHMETIC:
        return expr
    numbers = [np.array(x.number, x.dtype.numpy) for x in expr.operands if isinstance(x, Const)]
    if len(numbers) < len(expr.operands):
        return expr
    with np.errstate(all="ignore"):
        return Const(_ARITHMETIC[expr.op](*numbers).item(), expr.dtype)


def _is_valid(graph: Graph, sizes: Sizes) -> bool:
    def given(atom: Atom) -> Index | None:
        return Index.of(sizes[atom.key]) if atom.key in sizes else None

    return all(guard.holds.transformed(_folded, given) == TRUE for guard in graph.guards)


def _guesses(symbols: Sequence[Symbol], wanted: int) -> Iterator[Sizes]:
    choices = [_near(symbol, wanted) for symbol in symbols]
    together = zip(*choices, strict=False)
    for sizes in chain(together, islice(product(*choices), _MOST_COMBINATIONS)):
        yield {symbol.name: size for symbol, size in zip(symbols, sizes, strict=True)}


def valid_sizes(graph: Graph) -> dict[int, Sizes]:
    """For each of a few wanted sizes, from small to large, the nearest that the guards allow."""
    found = {
        wanted: next(
            (one for one in _guesses(graph.symbols, wanted) if _is_valid(graph, one)), None
        )
        for wanted in _WANTED
    }
    return {wanted: sizes for wanted, sizes in found.items() if sizes is not None}


def _is_launched(shader: Shader, sizes: Sizes) -> bool:
    return all(count.evaluate(sizes) > 0 for count in shader.groups)


def sizes_to_try(node: Node, shaders: Sequence[Shader], valid: Mapping[int, Sizes]) -> list[Sizes]:
    """For each shader the least at which it runs, and one cheap set that is larger.

    The result is empty if there is a shader that never runs.
    """
    least = [
        next((sizes for sizes in valid.values() if _is_launched(shader, sizes)), None)
        for shader in shaders
    ]
    if None in least:
        return []
    cheap = [
        sizes
        for wanted, sizes in valid.items()
        if wanted <= _MORE_THAN_A_TILE and node.flops.evaluate(sizes) <= _AFFORDABLE_FLOPS
    ]
    values = (*node.reads(), *node.outputs)
    by_effect = {
        tuple(value.count.evaluate(sizes) for value in values)
        + tuple(_is_launched(shader, sizes) for shader in shaders): sizes
        for sizes in (*cheap[-1:], *least)
        if sizes is not None
    }
    return list(by_effect.values())
