"""Pairs a traced method with the Pyro code that it is checked against."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor, fx

from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.compat import pytree
from torchferry.capture.compat.make_fx import Size
from torchferry.capture.structure import Slot, Structure, unique_names
from torchferry.capture.user_code import line_text
from torchferry.errors import UnsupportedError
from torchferry.programs.pyro.capture.graphs import is_random
from torchferry.programs.pyro.capture.program import Program
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import Shape
from torchferry.programs.pyro.capture.subgraph import needed_nodes, place_of

Eager = Callable[..., Sequence[Tensor]]
"""Takes a method's inputs, and gives its outputs."""


class _Reference(torch.nn.Module):
    def __init__(self, eager: Eager) -> None:
        super().__init__()
        self._eager = eager

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.detach() for output in self._eager(*inputs))


def free_names(program: Program, wanted: Iterable[str]) -> list[str]:
    """For inputs that go before the data."""
    taken = dict.fromkeys([*program.examples, *program.signature.parameters])
    names = unique_names([*taken, *wanted], "input")
    return names[len(taken) :]


def named(nodes: Mapping[str, fx.Node]) -> dict[str, fx.Node]:
    """By identifiers, in place of the user's names."""
    return dict(zip(unique_names(nodes, "site"), nodes.values(), strict=True))


def paired(program: Program, aten: AtenMethod, eager: Eager, examples: list[Tensor]) -> Captured:
    """A method that takes all the data takes it as the model does, after its other inputs."""
    names = list(aten.inputs)
    count = len(names) - len(program.examples)
    takes_all = count >= 0 and names[count:] == list(program.examples)
    own = names[:count] if takes_all else names
    kind = (
        inspect.Parameter.POSITIONAL_ONLY if takes_all else inspect.Parameter.POSITIONAL_OR_KEYWORD
    )
    parameters = [inspect.Parameter(name, kind) for name in own]
    arguments = {name: Slot(index) for index, name in enumerate(own)}
    if takes_all:
        parameters += program.signature.parameters.values()
        arguments |= pytree.tree_map_only(Slot, lambda s: Slot(s.index + count), program.arguments)
    results, spec = pytree.tree_flatten(tuple(map(Slot, range(len(aten.outputs)))))
    call = tuple(map(Slot, range(len(names)))), dict[str, object]()
    structure = Structure(inspect.Signature(parameters), arguments, call, names, spec, results)
    return Captured(aten, structure, examples, _Reference(eager), [])


def refuse_draws(recording: Recording, results: Iterable[fx.Node]) -> None:
    for node in filter(is_random, needed_nodes(recording, results)):
        line, site = place_of(node)
        raise UnsupportedError(
            f"site {site!r} depends on random numbers that are not from pyro.sample, "
            f"so the model has no density{line_text(line)}"
        )


def pieces(flat: Tensor, shapes: Mapping[str, Shape], dtype: torch.dtype) -> dict[str, Tensor]:
    """`flat` holds them in the order of their names."""
    start: Size = 0
    found = {}
    for name in sorted(shapes):
        end = start + math.prod(shapes[name])
        found[name] = flat[start:end].view(shapes[name]).to(dtype)
        start = end
    return found


def joined(tensors: Mapping[str, Tensor]) -> Tensor:
    flat = [tensors[name].reshape(tensors[name].numel()).double() for name in sorted(tensors)]
    return torch.cat(flat) if flat else torch.zeros(0, dtype=torch.float64)


def flat_input(recording: Recording, unknowns: Mapping[str, Tensor], what: str) -> fx.Node:
    """The vector that the unknowns are cut from."""
    shapes = {name: tuple(tensor.shape) for name, tensor in unknowns.items()}
    flat = recording.unknown([sum(map(math.prod, shapes.values()))], torch.float64, what)
    for name, piece in pieces(flat, shapes, recording.dtype).items():
        recording.defined[recording.node(unknowns[name])] = recording.node(piece)
    return recording.node(flat)


def leaves(flat: Tensor, shapes: Mapping[str, Shape], dtype: torch.dtype) -> dict[str, Tensor]:
    """The same in eager."""
    if len(flat) != (count := sum(map(math.prod, shapes.values()))):
        raise ValueError(f"expected {count} unconstrained values, got {len(flat)}")
    return {k: x.detach().clone().requires_grad_() for k, x in pieces(flat, shapes, dtype).items()}


def gradient(value: Tensor, unknowns: Mapping[str, Tensor]) -> Tensor:
    parts: Sequence[Tensor] = [torch.zeros_like(unknown) for unknown in unknowns.values()]
    if value.requires_grad and unknowns:
        parts = torch.autograd.grad(
            value, list(unknowns.values()), retain_graph=True, materialize_grads=True
        )
    return joined(dict(zip(unknowns, parts, strict=True)))


def with_gradient(runner: Runner, value: Tensor, unknowns: Mapping[str, Tensor]) -> list[Tensor]:
    """NaN where a factorisation failed. Where the value is not finite, there is no gradient."""
    grad, value = gradient(value, unknowns), value.detach()
    for code in runner.failures:
        value = torch.where((code == 0).all(), value, math.nan)
    return [value, torch.where(value.abs() < math.inf, grad, math.nan)]
