"""TorchScript's branches and loops that only a run can decide, as torch.cond and while_loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torchferry.capture.script.values import SYMBOLIC, Boxed, as_tensor, mapped, settled
from torchferry.errors import UnsupportedError

Region = Callable[[Any, Sequence[Any]], list[Any]]
"""From what it reads outside and its own arguments, to its results."""
_HOLE = object()


def _taken_out(value: Any, is_wanted: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """`value` with holes for the wanted leaves, and those."""
    leaves = []

    def take(leaf: Any) -> Any:
        if not is_wanted(leaf):
            return leaf
        leaves.append(leaf)
        return _HOLE

    return mapped(value, lambda leaf: take(settled(leaf))), leaves


def _filled(outline: Any, leaves: Sequence[Any]) -> Any:
    rest = iter(leaves)
    return mapped(outline, lambda leaf: next(rest) if leaf is _HOLE else leaf)


def _as_results(values: Any) -> tuple[Any, tuple[torch.Tensor, ...]]:
    """Numbers become data. A region may return neither a view nor one of its operands."""
    kinds = (torch.Tensor, Boxed, int, float, *SYMBOLIC)
    outline, leaves = _taken_out(values, lambda leaf: isinstance(leaf, kinds))
    copies = (as_tensor(leaf).clone(memory_format=torch.contiguous_format) for leaf in leaves)
    return outline, tuple(copies)


def _as_operands(outside: Any) -> tuple[tuple[Any, ...], Callable[[Sequence[Any]], Any]]:
    """Whatever export traces within `outside`, each once, and the way back."""
    kinds = (torch.Tensor, Boxed, *SYMBOLIC)
    outline, leaves = _taken_out(outside, lambda leaf: isinstance(leaf, kinds))
    cores = [leaf.number if isinstance(leaf, Boxed) else leaf for leaf in leaves]
    operands = {
        id(core): core if isinstance(core, torch.Tensor | torch.SymInt) else as_tensor(core)
        for core in cores
        if isinstance(core, kinds)
    }

    def rebuilt(inside: Sequence[Any]) -> Any:
        by_id = dict(zip(operands, inside, strict=True))
        news = (by_id.get(id(core), core) for core in cores)
        return _filled(
            outline,
            [
                replace(old, number=new) if isinstance(old, Boxed) else new
                for old, new in zip(leaves, news, strict=True)
            ],
        )

    return tuple(operands.values()), rebuilt


def _require_alike(first: Any, second: Any) -> None:
    if first != second:
        raise UnsupportedError(
            "a branch or loop of the script depends on a tensor or a dynamic size, and its paths "
            "give results of different kinds, such as lists of different lengths"
        )


def require(holds: torch.Tensor) -> None:
    torch.ops.aten._assert_async.msg(holds, "an assertion of the script fails")


def branch(test: torch.Tensor, outside: Any, regions: Sequence[Region]) -> Sequence[Any]:
    operands, rebuilt = _as_operands(outside)
    outlines = []

    def as_path(region: Region) -> Callable[..., Any]:
        def path(*inside: Any) -> Any:
            outline, results = _as_results(region(rebuilt(inside), []))
            outlines.append(outline)
            _require_alike(outlines[0], outline)
            return results

        return path

    results = torch.ops.higher_order.cond(test, *map(as_path, regions), operands)
    filled: list[Any] = _filled(outlines[0], results)
    return filled


def loop(
    first: int,
    trips: Any,
    goes_on: Any,
    carried: list[Any],
    outside: Any,
    regions: Sequence[Region],
) -> Sequence[Any]:
    (body,) = regions
    operands, rebuilt = _as_operands(outside)
    outline, start = _as_results([first, trips, goes_on, *carried])

    def test(index: Any, limit: Any, flag: Any, *_rest: Any) -> Any:
        return flag & (index < limit)

    def step(*inside: Any) -> Any:
        index, limit, _, *values = _filled(outline, inside[: len(start)])
        results = body(rebuilt(inside[len(start) :]), [index, *values])
        new_outline, upcoming = _as_results([index + 1, limit, *results])
        _require_alike(outline, new_outline)
        return upcoming

    results = torch.ops.higher_order.while_loop(test, step, start, operands)
    filled: list[Any] = _filled(outline, results)
    return filled[3:]
