"""Labels have to number a model's classes. The traced graph says how many those are."""

import operator
import re
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence, Set

import torch
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.capture.compat.dispatch import named_arguments
from torchferry.errors import UsageError
from torchferry.halves import operator_name

_ARG_OPERATORS = ("argmax", "argmin", "max", "min", "sort", "argsort", "topk")
"""They give positions along an axis."""
_DATA_MOVEMENTS = """
    _to_copy _unsafe_view alias clone detach expand flip gather index index_select masked_select
    permute repeat reshape select slice split split_with_sizes squeeze t take transpose unbind
    unsqueeze upsample_nearest2d view
"""
"""Their results are elements of their first argument."""
_LAYERS = ("linear", "convolution", "mm", "addmm", "bmm", "baddbmm")
_NAMES_OF_CLASSES = re.compile(r"(^|_)(class(es|_ids?)?|labels?)$")
_NAMES_OF_SCORES = re.compile(r"(^|_)(logits?|scores?|probs|probabilities)$")
_LEAST_ANCHORS = 1000
"""With so many rows, an output may be a raw detector's: a box, maybe a score, and the classes."""


def as_labels(labels: Iterable[str]) -> list[str]:
    if isinstance(labels, Set) and not isinstance(labels, KeysView):
        raise UsageError(
            f"labels is a {type(labels).__name__}, which has no order; give a list in the order "
            "of the classes"
        )
    listed = list(labels) if isinstance(labels, Iterable) else [labels]
    if isinstance(labels, str | Mapping) or not all(isinstance(label, str) for label in listed):
        raise UsageError("labels must be a list of strings, one for each class")
    return listed


def _axis_length(node: fx.Node) -> object:
    scores = node.all_input_nodes[0].meta["val"]
    axis = named_arguments(node.target, node.args, node.kwargs).get("dim", 0)
    return scores.shape[axis] if axis is not None and scores.dim() else scores.numel()


def _choices(node: object) -> set[int]:
    """Among how many an integer tensor's elements were chosen. Empty if that is not known."""
    if not isinstance(node, fx.Node) or node.op != "call_function":
        return set()
    name, (first, *rest) = operator_name(node), node.args or [None]
    if node.target is operator.getitem:
        gives_indices = isinstance(first, fx.Node) and operator_name(first) in _ARG_OPERATORS
        return set() if gives_indices and rest == [0] else _choices(first)
    if name in _ARG_OPERATORS:
        return {length} if isinstance(length := _axis_length(node), int) else set()
    if name in ("cat", "stack") and isinstance(first, list):
        return set().union(*map(_choices, first))
    if name == "where":
        return set().union(*map(_choices, rest))
    if name in ("remainder", "fmod") and isinstance(rest[0], int) and _choices(first):
        return {rest[0]}  # of a choice among all boxes' classes at once
    if name == "add" and isinstance(rest[0], int):  # past a background class
        return {count + rest[0] for count in _choices(first)}
    return _choices(first) if name in _DATA_MOVEMENTS.split() else set()


def _selections(graph: fx.Graph) -> set[fx.Node]:
    """What was picked from scores, so that its length is no number of classes."""
    picked: set[fx.Node] = set()
    for node in graph.nodes:
        name = operator_name(node)
        is_later = name not in _LAYERS and not picked.isdisjoint(node.all_input_nodes)
        is_lookup = name in ("gather", "index", "index_select")
        is_chosen = is_lookup and any(map(_choices, node.all_input_nodes[1:]))
        if is_later or is_chosen or name in ("topk", "nonzero") or "nms" in str(node.target):
            picked.add(node)
    return picked


def _widths(scores: torch.Tensor, method: AtenMethod) -> set[int]:
    """The numbers of classes that an output of scores may stand for."""
    learned = {n for _, x in method.stored.values() if x.dim() > 1 for n in x.shape[:2]}
    fixed = [n for n in scores.shape if isinstance(n, int)]
    widths = {n for n in scores.shape[-1:] if isinstance(n, int)}
    if scores.dim() > 2:  # channels may come first
        widths = (
            {n for n in fixed if n in learned and n > 1} or {n for n in fixed if n > 1} or widths
        )
        if scores.dim() == 3 and max(fixed, default=0) >= _LEAST_ANCHORS:
            widths |= {n - box for n in fixed for box in (0, 4, 5) if 5 < n < max(fixed)}
    last = [x for _, x in method.stored.values() if x.dim() > 1][-1:]
    is_single = scores.dim() != 2 and any(len(x) == 1 for x in last)
    return widths | {1, 2} if widths == {1} or is_single else widths  # one logit tells two apart


def _class_counts(methods: Sequence[AtenMethod]) -> Iterator[dict[str, set[int]]]:
    """By output, the surest signs first."""
    chosen: dict[tuple[str, str], set[int]] = {}
    scored: dict[tuple[str, str], set[int]] = {}
    for method in methods:
        picked, own = _selections(method.graph), {}
        for name, node in method.outputs.items():
            example, path = node.meta.get("val"), f"{method.name}'s {name}"
            if not isinstance(example, torch.Tensor):
                continue
            if (counts := _choices(node)) or not (
                example.is_floating_point() or example.dtype == torch.bool
            ):
                chosen[path, name] = counts
            elif node not in picked:
                own[path, name] = _widths(example, method)
        scored |= {key: n for key, n in own.items() if _NAMES_OF_SCORES.search(key[1])} or own
    yield {path: n for (path, name), n in chosen.items() if _NAMES_OF_CLASSES.search(name)}
    yield {path: n for (path, _), n in (chosen | scored).items() if n}


def check_count(labels: Sequence[str], methods: Sequence[AtenMethod]) -> None:
    """One label too many or too few shifts every name after it."""
    counts = next(filter(None, _class_counts(methods)), {}) if labels else {}
    if not counts or any(len(labels) in own or not own for own in counts.values()):
        return
    found = ", and ".join(
        f"{path} has {' or '.join(map(str, sorted(own)))} classes" for path, own in counts.items()
    )
    raise UsageError(
        f"there are {len(labels)} labels, from {labels[0]!r:.40} to {labels[-1]!r:.40}, but "
        f"{found}. Give one label for each class, in order: no heading, and a background class "
        "only if the model has one"
    )
