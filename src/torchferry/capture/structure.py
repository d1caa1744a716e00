"""How a method's Python arguments and results map to the library's flat lists of tensors."""

import inspect
import keyword
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.errors import InputError, MismatchError


def unique_names(wishes: Iterable[str], fallback: str) -> list[str]:
    """ASCII identifiers, as near to the wishes as every binding allows."""
    names: dict[str, None] = {}
    for wish in wishes:
        plain = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode()
        base = re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_") or fallback
        if base[0].isdigit():
            base = f"{fallback}_{base}"
        if keyword.iskeyword(base) or base == "self":
            base += "_"
        name, count = base, 1
        while name in names:
            count += 1
            name = f"{base}_{count}"
        names[name] = None
    return list(names)


def leaf_names(tree: Any) -> list[str]:
    return [pytree.keystr(path) for path, _ in pytree.tree_flatten_with_path(tree)[0]]


def as_flat_output(leaf: Any) -> torch.Tensor:
    tensor = torch.as_tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@dataclass(frozen=True)
class Slot:
    """Stands in a structure for the tensor at `index` of a flat list."""

    index: int
    is_number: bool = False
    """Eager gives a Python number here."""
    is_complex: bool = False
    """The flat tensor has a last axis of 2, for the real and imaginary parts."""


def named_tensors(arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The tensors within a call's bound arguments, by their names as inputs."""
    pairs = zip(leaf_names(arguments), pytree.tree_leaves(arguments), strict=True)
    tensors = [(wish, leaf) for wish, leaf in pairs if isinstance(leaf, torch.Tensor)]
    names = unique_names((wish for wish, _ in tensors), "input")
    return dict(zip(names, (leaf for _, leaf in tensors), strict=True))


def with_slots(tree: Any, tensors: Iterable[torch.Tensor]) -> Any:
    slots = {id(tensor): Slot(index) for index, tensor in enumerate(tensors)}
    return pytree.tree_map_only(torch.Tensor, lambda leaf: slots[id(leaf)], tree)


@dataclass(frozen=True)
class Structure:
    signature: inspect.Signature
    arguments: Mapping[str, Any]
    """By parameter: its pytree, with a Slot for each tensor and other leaves as traced."""
    traced_call: Any
    """The same, as the (args, kwargs) of the examples."""
    input_names: Sequence[str]
    result_spec: Any
    result_leaves: Sequence[Any]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            given = dict(self.signature.bind_partial(*args, **kwargs).arguments)
        except TypeError as error:
            raise self._wrong_arguments(str(error)) from None
        flat: list[Any] = [None] * len(self.input_names)
        for name, template in self.arguments.items():
            if name in given:
                self._match(name, template, given.pop(name), flat)
            elif any(isinstance(leaf, Slot) for leaf in pytree.tree_leaves(template)):
                raise self._wrong_arguments(f"{name} is missing")
            else:
                default = self.signature.parameters[name].default
                if default is not inspect.Parameter.empty:
                    self._match(name, template, default, flat)
        for name, value in given.items():
            if value is not self.signature.parameters[name].default:
                raise self._wrong_arguments(f"{name} was not given at compile time")
        return flat

    def unflatten(self, tensors: Sequence[torch.Tensor]) -> Any:
        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Slot):
                return leaf
            tensor = tensors[leaf.index]
            if leaf.is_complex:
                return torch.complex(*tensor.unbind(-1))
            return tensor.item() if leaf.is_number else tensor

        return pytree.tree_unflatten(map(filled, self.result_leaves), self.result_spec)

    def tensors_of(self, result: Any) -> list[torch.Tensor]:
        """The flat outputs within what eager returned."""
        leaves = pytree.tree_leaves(result)
        if len(leaves) != len(self.result_leaves):
            raise MismatchError(
                f"eager returns {len(leaves)} values, and tracing saw {len(self.result_leaves)}"
            )
        pairs = list(zip(self.result_leaves, leaves, strict=True))
        for slot, leaf in pairs:
            is_output = isinstance(leaf, torch.Tensor | numbers.Number)
            if not is_output if isinstance(slot, Slot) else repr(slot) != repr(leaf):
                traced = "a tensor" if isinstance(slot, Slot) else repr(slot)
                raise MismatchError(f"eager returns {leaf!r:.80} where tracing saw {traced}")
        return [as_flat_output(leaf) for slot, leaf in pairs if isinstance(slot, Slot)]

    def call_with(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The (args, kwargs) that hold these flat inputs."""
        return pytree.tree_map_only(Slot, lambda slot: tensors[slot.index], self.traced_call)

    def _wrong_arguments(self, problem: str) -> InputError:
        count = len(self.input_names)
        names = ", ".join(self.input_names)
        return InputError(f"expected {count} input{'s' * (count != 1)} ({names}): {problem}")

    def _match(self, name: str, template: Any, value: Any, flat: list[Any]) -> None:
        if isinstance(template, Slot):
            flat[template.index] = value
            return
        leaves, spec = pytree.tree_flatten(template)
        try:
            values = spec.flatten_up_to(value)
        except ValueError:
            outline = pytree.tree_map_only(Slot, lambda s: self.input_names[s.index], template)
            raise self._wrong_arguments(f"{name} should be laid out as {outline}") from None
        for leaf, given in zip(leaves, values, strict=True):
            if isinstance(leaf, Slot):
                flat[leaf.index] = given
            elif type(given) is not type(leaf) or repr(given) != repr(leaf):
                raise InputError(f"{name}: expected {leaf!r}, as at compile time, got {given!r}")
