"""Does the work of Pyro's validation, which cannot be traced.

A condition on the data alone becomes an assertion. One that involves a latent makes the density
zero where it fails.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from pyro.distributions import MaskedDistribution
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor, fx
from torch.distributions import Independent, TransformedDistribution, biject_to, constraints
from torch.distributions.utils import lazy_property

from torchferry.capture.compat.make_fx import viewed
from torchferry.programs.pyro.capture.graphs import ancestors, operator_of
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner, aten

_ROUNDING_STEPS = 4
"""A probability that is a sum of latents may pass 1 by rounding alone."""
_INSPECTIONS = (aten.isnan, aten.isinf, aten.eq, aten.ne)


def _padded(tensor: Tensor, dims: int) -> Tensor:
    return tensor[(..., *[None] * dims)] if dims and tensor.dim() else tensor


def _all(holds: Tensor, dims: int) -> Tensor:
    dims = min(dims, holds.dim())
    return holds.all(tuple(range(-dims, 0))) if dims else holds


def _elementwise(constraint: Any) -> Any:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def _in_words(constraint: Any) -> str:
    """Bounds that are tensors have no value yet."""
    name = type(constraint).__name__.strip("_")
    low, high = (getattr(constraint, f"{end}_bound", None) for end in ("lower", "upper"))
    if low is None and high is None:
        return "0 or 1" if name == "Boolean" else f"values that meet the constraint {name}"
    kind = "whole numbers" if constraint.is_discrete else "numbers"
    if not all(isinstance(end, int | float | None) for end in (low, high)):
        return f"{kind} within the distribution's bounds"
    if low is not None and high is not None:
        return f"{kind} from {low:g} to {high:g}"
    if low is None:
        return f"{kind} {'up to' if constraint.is_discrete else 'below'} {high:g}"
    return f"{kind} above {low:g}" if name == "GreaterThan" else f"{kind} of at least {low:g}"


def _meets(value: Tensor, constraint: Any) -> Tensor:
    if isinstance(constraint, type(constraints.symmetric)):  # its own check branches
        holds = _all(torch.isclose(value, value.mT, atol=1e-6), 2)
        is_definite = isinstance(constraint, type(constraints.positive_definite))
        return holds & (torch.linalg.cholesky_ex(value).info == 0) if is_definite else holds
    meets: Tensor = constraint.check(value)
    return meets


def _nearly_meets(value: Tensor, constraint: Any) -> Tensor | None:
    """For a parameter that depends on a latent. None where a failure gives NaN by itself."""
    if isinstance(constraint, type(constraints.simplex)):
        return value >= 0
    if constraint is constraints.real or constraint.event_dim:
        return None
    if constraint is constraints.unit_interval:
        slack = _ROUNDING_STEPS * torch.finfo(value.dtype).eps
        return (value >= -slack) & (value <= 1 + slack)
    return _meets(value, constraint)


def _parameters(distribution: Any) -> Iterator[tuple[str, Tensor, Any, int]]:
    """Each with its constraint, and the event dimensions of the distribution that has it."""
    declared = {}
    with contextlib.suppress(NotImplementedError):
        declared = distribution.arg_constraints
    for name, constraint in declared.items():
        is_lazy = isinstance(getattr(type(distribution), name, None), lazy_property)
        if constraints.is_dependent(constraint) or (is_lazy and name not in vars(distribution)):
            continue
        if isinstance(value := getattr(distribution, name, None), Tensor):
            yield name, value, constraint, len(distribution.event_shape)
    if not declared and isinstance(distribution, TransformedDistribution):
        yield from _parameters(_unwrapped(distribution.base_dist, None)[0])


def _unwrapped(distribution: Any, mask: Any) -> tuple[Any, Any]:
    """The distribution inside, and all masks as one, lined up with a value's dimensions."""
    masks = [(mask, distribution)]
    while isinstance(distribution, Independent | MaskedDistribution | ExpandedDistribution):
        masks.append((getattr(distribution, "_mask", None), distribution))
        distribution = distribution.base_dist
    if any(one is False for one, _ in masks):
        return distribution, False
    tensors = [_padded(one, len(of.event_shape)) for one, of in masks if isinstance(one, Tensor)]
    return distribution, functools.reduce(operator.and_, tensors) if tensors else None


def _some_value(value: Tensor, support: Any) -> Any:
    """One within the support."""
    if support.is_discrete:
        low = getattr(_elementwise(support), "lower_bound", 0)
        return torch.as_tensor(low).to(value.dtype)
    try:
        transform = biject_to(support)
    except NotImplementedError:
        return torch.eye(value.shape[-1]) if support.event_dim == 2 else value.new_ones(())
    event_shape = value.shape[value.dim() - support.event_dim :]
    return transform(torch.zeros(transform.inverse_shape(event_shape))).detach()


class Validity:
    """Of one site."""

    def __init__(self, runner: Runner, name: str, distribution: Any, mask: Any) -> None:
        self._runner, self._name = runner, name
        self._event_dims = len(distribution.event_shape)
        self._core, self._mask = _unwrapped(distribution, mask)
        runner.masks += [self._mask] * isinstance(self._mask, Tensor)
        self._conditions: list[Tensor] = []
        self.is_finite = False
        """Every element of the value is asserted to be."""

    def _expect(self, holds: Tensor, expectation: str) -> bool:
        """True if it is an assertion."""
        if is_data := self._runner.is_data(holds):
            kind = type(self._core).__name__
            self._runner.require(holds, f"site {self._name!r} ({kind}): expected {expectation}")
        else:
            self._conditions.append(_all(self._unless_masked(holds), self._event_dims))
        return is_data

    def _unless_masked(self, holds: Tensor) -> Tensor:
        return holds if self._mask is None else holds | ~self._mask

    def check_parameters(self) -> None:
        """Under a mask too, where they are data: the gradient would not survive them."""
        if self._mask is False:
            return
        for name, value, whole, event_dims in _parameters(self._core):
            constraint, own_dims = _elementwise(whole), whole.event_dim
            count = viewed(value).numel()
            if not constraint.event_dim and isinstance(count, int) and count == 1:
                value = viewed(value).reshape(())  # it is one number, broadcast
            is_data = self._runner.is_data(value)
            holds = _meets(value, constraint) if is_data else _nearly_meets(value, constraint)
            if holds is not None:
                holds = _all(holds, own_dims - constraint.event_dim * is_data)
                is_real = constraint is constraints.real
                wanted = "numbers, not NaN" if is_real else _in_words(constraint)
                self._expect(_padded(holds, event_dims), f"its {name} to be {wanted}")

    def checked(self, value: Tensor) -> Tensor:
        """The value, with a harmless one wherever it does not count. A NaN there would spoil the
        gradient, and an index would be out of range."""
        support = None
        with contextlib.suppress(NotImplementedError):
            support = self._core.support
        if self._mask is False or support is None or constraints.is_dependent(support):
            return value
        constraint, counts = _elementwise(support), self._mask
        is_data = self._runner.is_data(value)
        if value.is_floating_point() and is_data:
            self._expect(self._unless_masked(value.abs() < math.inf), "finite observations")
            self.is_finite = self._mask is None
        if constraint is not constraints.real and (is_data or not constraint.event_dim):
            holds = _padded(_meets(value, constraint), constraint.event_dim)
            expectation = f"observations that are {_in_words(constraint)}"
            if not self._expect(self._unless_masked(holds), expectation):
                counts = holds if counts is None else counts & holds
        return value if counts is None else torch.where(counts, value, _some_value(value, support))

    def applied_to(self, log_prob: Tensor) -> Tensor:
        if not self._conditions:
            return log_prob
        return torch.where(functools.reduce(operator.and_, self._conditions), log_prob, -math.inf)


def _takes_as_it_is(recording: Recording, given: fx.Node, used: set[fx.Node]) -> fx.Node | None:
    """A node that the input reaches, other than through a test for NaN or a choice."""
    pending, seen = [given], {given}
    while pending:
        node = pending.pop()
        for user in sorted(used.intersection(node.users) - seen):
            packet = operator_of(user)
            is_chosen = packet is aten.where or (
                packet is aten.index and user.args[0] is node and _is_by_mask(user)
            )
            if is_chosen or packet in _INSPECTIONS:
                continue
            is_number = getattr(user.meta.get("val"), "is_floating_point", lambda: True)()
            if recording.sources(user) or not is_number:
                return user
            seen.add(user)
            pending.append(user)
    return None


def _is_by_mask(index: fx.Node) -> bool:
    return any(part.meta["val"].dtype == torch.bool for part in index.all_input_nodes[1:])


def require_finite_inputs(
    recording: Recording, data: Sequence[Tensor], results: Sequence[fx.Node], checked: set[fx.Node]
) -> None:
    """For those that the model does not clean itself, and that no site has `checked`."""
    used = set(ancestors(results))
    for given, tensor in zip(recording.data.values(), data, strict=True):
        if tensor.is_floating_point() and given not in checked:
            user = _takes_as_it_is(recording, given, used)
            if user is not None:
                site = f", for site {user.meta['site']!r}" if "site" in user.meta else ""
                recording.require(tensor.abs() < math.inf, f"expected finite numbers{site}")
