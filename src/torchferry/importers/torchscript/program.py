"""A TorchScript module as plain data, which can cross from one process to another."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True)
class Stored:
    """Stands for the tensor of this name in `Program.tensors`."""

    name: str


@dataclass(eq=False)
class Instance:
    """A module, or an object of a TorchScript class."""

    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Node:
    """Values go by number."""

    kind: str
    overload: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    writes: tuple[int, ...]
    """The positions of the inputs that it changes in place."""
    blocks: tuple["Block", ...]
    detail: Any
    """A constant's value, an attribute's name, a named tuple's fields, or a type test's types."""


@dataclass(frozen=True)
class Block:
    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


@dataclass(frozen=True)
class Function:
    signature: inspect.Signature
    body: Block


@dataclass(frozen=True)
class Program:
    root: Instance | None
    """The first argument of every method. A free function has none."""
    methods: dict[str, Function]
    tensors: dict[str, torch.Tensor]
    fixed: frozenset[str]
    """The tensors that are parameters or constants, as against buffers."""
    examples: dict[str, tuple[Any, ...]]
    """The arguments that each method was traced with, where they were kept."""
    was_training: bool
    """Whether the code asks for a `training` flag that was set."""


@dataclass(frozen=True)
class Record:
    """A named tuple, whose class may exist in one process only."""

    fields: tuple[str, ...]
    values: tuple[Any, ...]
