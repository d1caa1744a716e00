"""TorchScript's branches and loops that only a run can decide, as torch.cond and while_loop."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from torchferry.aten import SYMBOLIC
from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript.aliases import AMBIGUOUS, Aliases, memories
from torchferry.importers.torchscript.values import Boxed, as_tensor, mapped, settled

Region = Callable[[Any, Sequence[Any], Aliases], list[Any]]
"""From what it reads outside and its own arguments, to its results."""
_HOLE = object()


def _flatten(value: Any, is_wanted: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """`value` with holes for the wanted leaves, and those."""
    leaves = []

    def take(leaf: Any) -> Any:
        if not is_wanted(leaf):
            return leaf
        leaves.append(leaf)
        return _HOLE

    return mapped(value, lambda leaf: take(settled(leaf))), leaves


def _unflatten(structure: Any, leaves: Sequence[Any]) -> Any:
    rest = iter(leaves)
    return mapped(structure, lambda leaf: next(rest) if leaf is _HOLE else leaf)


def _as_data(values: Any) -> tuple[Any, list[torch.Tensor]]:
    """Numbers too become tensors."""
    kinds = (torch.Tensor, Boxed, int, float, *SYMBOLIC)
    structure, leaves = _flatten(values, lambda leaf: isinstance(leaf, kinds))
    return structure, list(map(as_tensor, leaves))


def _copies(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """A region may return neither a view nor one of its operands."""
    return tuple(x.clone(memory_format=torch.contiguous_format) for x in tensors)


def _as_operands(outside: Any) -> tuple[tuple[Any, ...], Callable[[Sequence[Any]], Any]]:
    """Whatever export traces within `outside`, each once, and the way back."""
    kinds = (torch.Tensor, Boxed, *SYMBOLIC)
    structure, leaves = _flatten(outside, lambda leaf: isinstance(leaf, kinds))
    cores = [leaf.number if isinstance(leaf, Boxed) else leaf for leaf in leaves]
    operands = {
        id(core): core if isinstance(core, torch.Tensor | torch.SymInt) else as_tensor(core)
        for core in cores
        if isinstance(core, kinds)
    }

    def rebuilt(inside: Sequence[Any]) -> Any:
        by_id = dict(zip(operands, inside, strict=True))
        news = (by_id.get(id(core), core) for core in cores)
        return _unflatten(
            structure,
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
            "give results of different kinds, as a nested early return does"
        )


def require(holds: torch.Tensor) -> None:
    torch.ops.aten._assert_async.msg(holds, "an assertion of the script fails")


class _Retrace(Exception):
    """The region writes to an input, and has to be traced again on a copy of it."""


class _Effects:
    """What a region does to its inputs, by position. Export lets it change none of them."""

    def __init__(self, inputs: Sequence[Any], aliases: Aliases) -> None:
        self._inputs, self._aliases = inputs, aliases
        self.written: list[int] = []
        self.handed_on: set[tuple[int, int]] = set()
        """Pairs of a result, and an input that it may be."""
        self.repeated: set[tuple[int, int]] = set()
        """Pairs of results that may be one tensor."""

    def trace(self, call: Callable[[], Any]) -> Sequence[torch.Tensor]:
        while True:
            with suppress(_Retrace):
                return list(call())

    def run(
        self, body: Callable[[list[Any], Aliases], Any], inside: Sequence[Any]
    ) -> tuple[Any, list[torch.Tensor], list[Any]]:
        """The structure of the results, their tensors, and the inputs as the region left them."""
        own = [x.clone() if index in self.written else x for index, x in enumerate(inside)]
        aliases = Aliases()
        structure, results = _as_data(body(own, aliases))
        aliases.check_read([own, results])
        for index, value in enumerate(own):
            if index not in self.written and aliases.written & memories(value):
                self._require_alone(index)
                self.written.append(index)
                raise _Retrace
        for position, result in enumerate(results):
            reach = aliases.reach(result)
            self.handed_on |= {(position, n) for n, x in enumerate(own) if reach & memories(x)}
            earlier = enumerate(results[:position])
            self.repeated |= {(position, n) for n, x in earlier if reach & aliases.reach(x)}
        return structure, results, own

    def write_back(self, positions: Sequence[int], values: Sequence[torch.Tensor]) -> None:
        for index, value in zip(positions, values, strict=True):
            self._aliases.note_write(self._inputs[index].copy_(value))

    def link(self, results: Sequence[torch.Tensor]) -> None:
        for position, index in sorted(self.handed_on):
            self._aliases.link(results[position], self._inputs[index])
        for position, other in sorted(self.repeated):
            self._aliases.link(results[position], results[other])

    def _require_alone(self, index: int) -> None:
        others = [x for n, x in enumerate(self._inputs) if n != index]
        if self._aliases.reach(self._inputs[index]) & self._aliases.reach(others):
            raise UnsupportedError(AMBIGUOUS)


def branch(
    test: torch.Tensor, outside: Any, regions: Sequence[Region], aliases: Aliases
) -> Sequence[Any]:
    operands, rebuilt = _as_operands(outside)
    effects, structures = _Effects(operands, aliases), []

    def as_path(region: Region) -> Callable[..., Any]:
        def path(*inside: Any) -> Any:
            structure, results, own = effects.run(lambda xs, a: region(rebuilt(xs), [], a), inside)
            structures.append(structure)
            _require_alike(structures[0], structure)
            return _copies([own[index] for index in effects.written] + results)

        return path

    paths = list(map(as_path, regions))
    results = effects.trace(lambda: torch.ops.higher_order.cond(test, *paths, operands))
    count = len(effects.written)
    effects.write_back(effects.written, results[:count])
    effects.link(results[count:])
    filled: list[Any] = _unflatten(structures[0], results[count:])
    return filled


def loop(
    state: list[Any], outside: Any, regions: Sequence[Region], aliases: Aliases
) -> Sequence[Any]:
    """`state` is the round's number, their limit, whether to go on, and the carried values."""
    (body,) = regions
    operands, rebuilt = _as_operands(outside)
    structure, start = _as_data(state)
    effects, count = _Effects([*start, *operands], aliases), len(start)

    def outer() -> list[int]:
        """The operands that are written to, and so are carried as well."""
        return [index for index in effects.written if index >= count]

    def test(index: Any, limit: Any, flag: Any, *_rest: Any) -> Any:
        return flag & (index < limit)

    def one_round(inputs: list[Any], inner: Aliases) -> list[Any]:
        index, limit, _, *values = _unflatten(structure, inputs[:count])
        return [index + 1, limit, *body(rebuilt(inputs[count:]), [index, *values], inner)]

    def step(*inside: Any) -> Any:
        inputs = [*inside[:count], *inside[count + len(outer()) :]]
        for index, current in zip(outer(), inside[count:], strict=False):
            inputs[index] = current
        new_structure, results, own = effects.run(one_round, inputs)
        _require_alike(structure, new_structure)
        return _copies(results + [own[index] for index in outer()])

    def whole() -> Any:
        carried = _copies(start + [operands[index - count] for index in outer()])
        return torch.ops.higher_order.while_loop(test, step, carried, operands)

    results = effects.trace(whole)
    crossing = {pair for pair in effects.handed_on if pair[0] != pair[1]} | effects.repeated
    # A tensor that changes places from round to round could meet a write under either name.
    if any(index in effects.written for pair in crossing for index in pair) or (
        effects.written and any(index < count for _, index in crossing)
    ):
        raise UnsupportedError(AMBIGUOUS)
    aliases.note_lost_write([start[index] for index in effects.written if index < count])
    effects.write_back(outer(), results[count:])
    # With no round at all, each result is its start. With many, it may be what another was.
    effects.handed_on |= {(index, index) for index in range(count) if index not in effects.written}
    effects.repeated |= {pair for pair in crossing if pair[1] < count}
    effects.link(results)
    filled: list[Any] = _unflatten(structure, results[:count])
    return filled[3:]
