"""From the sites' log-probabilities to one number, with enumerated sites summed out."""

import functools
import math
import operator
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from pyro.infer.mcmc.util import TraceEinsumEvaluator
from pyro.ops.contract import contract_to_tensor
from pyro.ops.rings import LogRing
from pyro.poutine import Trace
from torch import Tensor

from torchferry.capture.compat import Phase, patched
from torchferry.programs.pyro.capture import log_einsum
from torchferry.programs.pyro.capture.sites import Site, refusal

Named = Any
"""A tensor whose `_pyro_dims` has a letter for each dimension."""


def total(terms: Iterable[Tensor]) -> Tensor:
    """In float64."""
    wide = [term.double() for term in terms]
    return functools.reduce(operator.add, wide) if wide else torch.zeros((), dtype=torch.float64)


def _named(tensor: Named, letters: Iterable[str]) -> Named:
    tensor._pyro_dims = "".join(letters)
    return tensor


def _added(terms: Sequence[Named]) -> Named:
    letters = sorted({letter for term in terms for letter in term._pyro_dims})

    def aligned(term: Named) -> Tensor:
        own = term._pyro_dims
        ordered = term.permute([own.index(letter) for letter in letters if letter in own])
        return ordered[tuple(slice(None) if letter in own else None for letter in letters)]  # type: ignore[no-any-return]

    return _named(functools.reduce(operator.add, map(aligned, terms)), letters)


def _summed_out(term: Named, letter: str) -> Named:
    """A logsumexp whose gradient stays finite where every case is impossible."""
    axis = term._pyro_dims.index(letter)
    shift = term.detach().amax(axis, keepdim=True).clamp(min=torch.finfo(term.dtype).min)
    mass = (term - shift).exp().sum(axis)
    result = torch.where(mass == 0, 1.0, mass).log() + shift.squeeze(axis)
    return _named(torch.where(mass == 0, -math.inf, result), term._pyro_dims.replace(letter, ""))


class _VariableElimination(LogRing):
    """Pyro's own plans each product from its sizes, and so fixes them."""

    def sumproduct(self, terms: Sequence[Named], dims: Iterable[str]) -> Named:
        def neighbours(letter: str) -> int:
            return len({n for term in terms if letter in term._pyro_dims for n in term._pyro_dims})

        pending = sorted(dims)
        while pending:
            letter = min(pending, key=neighbours)
            pending.remove(letter)
            if involved := [term for term in terms if letter in term._pyro_dims]:
                others = [term for term in terms if letter not in term._pyro_dims]
                terms = [*others, _summed_out(_added(involved), letter)]
        return _added(terms)


def _packed(site: Site) -> Named:
    log_prob, letters = site["log_prob"], site["infer"]["_dim_to_symbol"]
    axes = [axis for axis in range(-log_prob.dim(), 0) if log_prob.shape[axis] != 1]
    if not letters.keys() >= set(axes):
        raise refusal(
            site,
            "has a dimension that is in no plate; a model with discrete latents must declare "
            "each with pyro.plate or .to_event",
        )
    packed = log_prob.reshape([log_prob.shape[axis] for axis in axes])
    return _named(packed, (letters[axis] for axis in axes))


def _is_enumerated(trace: Trace) -> bool:
    return any("_enumerate_dim" in (site["infer"] or {}) for site in trace.nodes.values())


def traced_log_prob(trace: Trace) -> Tensor:
    if not _is_enumerated(trace):
        return total(site["log_prob"].sum() for site in trace.nodes.values())
    trace.symbolize_dims()
    by_plates: OrderedDict[frozenset[str], list[Named]] = OrderedDict()
    enumerated = set(trace.symbol_to_dim) - set(trace.plate_to_symbol.values())
    for site in trace.nodes.values():
        term = _packed(site)
        is_scaled = isinstance(site["scale"], Tensor) or site["scale"] != 1
        if is_scaled and enumerated.intersection(term._pyro_dims):
            raise refusal(
                site,
                "is scaled and involves a discrete latent, which Pyro's NUTS and SVI take to mean "
                "different things; sum the latent out with MixtureSameFamily or pyro.factor",
            )
        frames = (frame for frame in site["cond_indep_stack"] if frame.vectorized)
        plates = frozenset(trace.plate_to_symbol[frame.name] for frame in frames)
        by_plates.setdefault(plates, []).append(term)
    ring = _VariableElimination()  # type: ignore[no-untyped-call]
    return total([contract_to_tensor(by_plates, enumerated, ring=ring)])


def pyro_log_prob(trace: Trace, plate_depth: int) -> Tensor:
    """The same, as Pyro's NUTS computes it."""
    for site in trace.nodes.values():
        site["log_prob_sum"] = site["log_prob"].sum()
    evaluator = TraceEinsumEvaluator(trace, _is_enumerated(trace), plate_depth)
    with patched(Phase.PYRO_CHECK, log_einsum.__name__):
        return total([torch.as_tensor(evaluator.log_prob(trace))])
