"""The conditions on sizes that tracing assumed. A .pt2 file keeps them as Python source, which
is read here and never run."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy
import torch

from torchferry.aten import DynamicSize
from torchferry.capture.compat.symbolic import always_holds, size_expression, size_functions
from torchferry.errors import UnsupportedError

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.FloorDiv: size_functions.FloorDiv,
    ast.Mod: size_functions.PythonMod,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
}


def _evaluate(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    def of(part: ast.expr) -> Any:
        return _evaluate(part, arguments)

    match node:
        case ast.Constant(value=int() | str() as value):
            return sympy.Integer(value) if isinstance(value, int) else value
        case ast.Name(id="L"):
            return arguments
        case ast.Subscript(value=whole, slice=ast.Constant(value=key)):
            return of(whole)[key]
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            example: torch.Tensor = of(tensor)
            return [size_expression(size) for size in example.shape]
        case ast.Attribute(value=whole, attr=field) if field in getattr(of(whole), "_fields", ()):
            return getattr(of(whole), field)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=parts):
            return (sympy.Min if name == "min" else sympy.Max)(*map(of, parts))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.BoolOp(op, parts):
            return _OPERATORS[type(op)](*map(of, parts))
        case ast.UnaryOp(op, part):
            return _OPERATORS[type(op)](of(part))
    raise ValueError(ast.dump(node))


def parse_guard(source: str, arguments: Mapping[str, Any]) -> sympy.Basic:
    """`arguments` holds the traced inputs, by the names that the source looks up in `L`."""
    try:
        return _evaluate(ast.parse(source, mode="eval").body, arguments)
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError):
        raise UnsupportedError(
            f"the exported program is valid only if {source}, which torchferry cannot check; "
            "export it with named torch.export.Dim sizes, or compile the module itself"
        ) from None


def binding_guards(
    guards: Iterable[sympy.Basic], sizes: Mapping[sympy.Symbol, DynamicSize]
) -> tuple[sympy.Basic, ...]:
    """Those that say more than export's standing assumption, that sizes are 2 or more.

    Decomposing a program from a file spells that assumption out, though the graph seldom needs it.
    """
    usual = {symbol: (max(size.least, 2), max(size.most, 2)) for symbol, size in sizes.items()}
    return tuple(
        guard
        for guard in dict.fromkeys(guards)
        if guard.free_symbols
        and guard.free_symbols <= sizes.keys()
        and not always_holds(guard, usual)
    )
