"""Indices that come from the data, such as group codes.

PyTorch takes -1 for the last group, and pandas gives it to a missing one.
"""

from collections.abc import Iterator, Sequence

from torch import Tensor, fx

from torchferry.capture.compat.symbolic import size_expression
from torchferry.programs.pyro.capture.graphs import ancestors, operator_of
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import aten

_SIGN_TESTS = (aten.lt, aten.le, aten.gt, aten.ge)
_SUBTRACTIONS = (aten.sub, aten.rsub, aten.neg)
_NEGATIVE = (
    "expected an index of at least 0; a negative one, such as the code of a missing group, would "
    "count from the end. Drop or mask those rows, or write `index % size` if that is meant"
)


def _has_negative_number(node: fx.Node) -> bool:
    is_arithmetic = operator_of(node) in (aten.add, aten.mul, aten.eq, aten.ne)
    return is_arithmetic and any(isinstance(x, int | float) and x < 0 for x in node.args)


def _codes(recording: Recording, results: Sequence[fx.Node]) -> Iterator[Tensor]:
    """Not those that the model makes negative itself, or tests for being so."""
    used = ancestors(results)
    tests = [x for x in used if operator_of(x) in _SIGN_TESTS or _has_negative_number(x)]
    tested = {name for x in tests if not recording.sources(x) for name in recording.inputs_in(x)}
    for node, index in recording.subscripts.items():
        inputs = recording.inputs_in(node)
        if node not in used or not inputs or recording.sources(node) or tested & set(inputs):
            continue
        if not any(operator_of(step) in _SUBTRACTIONS for step in ancestors([node])):
            yield index


def _shape(tensor: Tensor) -> list[object]:
    return list(map(size_expression, tensor.shape))


def require_codes(recording: Recording, results: Sequence[fx.Node], reads_masks: bool) -> None:
    """Rows that a mask hides may hold anything."""
    masks = [mask for mask in recording.masks if recording.inputs_in(recording.node(mask))]
    for index in list(_codes(recording, results)):
        if all(reads_masks and recording.is_data(x) and _shape(x) == _shape(index) for x in masks):
            holds = index >= 0
            for mask in masks:
                holds = holds | ~mask
            recording.require(holds, _NEGATIVE)


def code_inputs(recording: Recording, results: Sequence[fx.Node]) -> list[str]:
    """The integer inputs that are indices as they are."""
    nodes = set(map(recording.node, _codes(recording, results)))
    return [name for name, given in recording.data.items() if given in nodes]
