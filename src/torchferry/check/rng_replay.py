"""Has eager PyTorch draw the numbers that a library draws, so that the two can be compared.

Each random operator still runs, to check its arguments and lay out its result. Then the result is
overwritten.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchferry.aten import AtenMethod, operator_calls
from torchferry.capture.compat.dispatch import (
    InterceptingOperators,
    named_arguments,
    without_dynamo,
)
from torchferry.check import rng_reference as reference

_UNLIKELY_SEED = 0x5EED_0F_70_4C_FE


class _Call:
    """One execution of an operator. Its arguments are items, with tensors as float64 arrays."""

    def __init__(self, arguments: dict[str, Any], result: torch.Tensor, new_key: Any) -> None:
        self._arguments, self._new_key, self.shape = arguments, new_key, tuple(result.shape)
        self.dtype: Any = np.float64 if result.dtype == torch.float64 else np.float32

    def __getitem__(self, name: str) -> Any:
        argument = self._arguments[name]
        is_tensor = isinstance(argument, torch.Tensor)
        return argument.double().numpy(force=True) if is_tensor else argument

    def get(self, *names: str, default: Any = None) -> Any:
        return next((self[name] for name in names if name in self._arguments), default)

    @cached_property
    def key(self) -> Any:
        return self._new_key()

    def places(self, shape: tuple[int, ...] | None = None) -> Any:
        shape = self.shape if shape is None else shape
        return np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)

    def unit(self, shape: tuple[int, ...] | None = None) -> reference.Reals:
        return reference.unit(self.key, self.places(shape))

    def streams(self, shape: tuple[int, ...] | None = None) -> reference.Bits:
        return reference.bits(self.key, self.places(shape))


def _rand(call: _Call) -> Any:
    return call.unit() if call.dtype == np.float64 else np.floor(call.unit() * 2**24) / 2**24


def _uniform(call: _Call) -> Any:
    low, high = call.get("from", "lower"), call.get("to", "upper")
    drawn = (call.unit() * (high - low) + low).astype(call.dtype)
    return np.where(drawn < call.dtype(high), drawn, low)


def _normal(call: _Call) -> Any:
    standard = reference.normal(call.key, call.places() * np.uint64(2), call.dtype)
    return standard * call.get("std", default=1) + call.get("mean", default=0)


def _integers(call: _Call) -> Any:
    low, high = call.get("low", "from", default=0), call.get("high", "to")
    if high is None:
        raise NotImplementedError("random_ needs an upper bound")
    return reference.between(call.streams(), int(low), int(high))


def _gamma(call: _Call) -> Any:
    drawn = np.exp(reference.log_gamma(call.streams(), call["self"]))
    return np.maximum(drawn, np.finfo(call.dtype).tiny)


def _dirichlet(call: _Call) -> Any:
    shares = torch.tensor(reference.log_gamma(call.streams(), call["self"])).softmax(-1).numpy()
    limits = np.finfo(call.dtype)
    return np.clip(shares, limits.tiny, 1 - limits.epsneg)


def _multinomial(call: _Call) -> Any:
    weights, count = np.atleast_2d(call["self"]), call["num_samples"]
    if not call["replacement"]:
        speeds = weights / -np.log(call.unit(weights.shape))
        return np.argsort(-speeds, kind="stable")[:, :count].reshape(call.shape)
    chosen = [
        np.searchsorted(totals / totals[-1], reference.unit(key, np.arange(count)), "right")
        for key, totals in zip(call.streams(weights.shape[:1]), weights.cumsum(1), strict=True)
    ]
    return np.reshape(chosen, call.shape)


def _dropout(call: _Call) -> Any:
    if call["train"] is False or call["p"] in (0, 1):
        return {}
    kept = call.unit() < 1 - call["p"]
    return {0: call["input"] * kept / (1 - call["p"]), 1: kept}


def _rrelu(call: _Call) -> Any:
    if not call["training"]:
        return {}
    slopes = np.where(call["self"] <= 0, _uniform(call), 1)
    return {0: call["self"] * slopes, 1: slopes}


# Each gives the result, or the results that it replaces by their number.
_DRAWS: dict[str, Callable[[_Call], Any]] = {
    **dict.fromkeys(("rand", "rand_like"), _rand),
    **dict.fromkeys(("randn", "randn_like", "normal", "normal_functional"), _normal),
    **dict.fromkeys(("randint", "randint_like", "random"), _integers),
    **dict.fromkeys(("rrelu_with_noise", "rrelu_with_noise_functional"), _rrelu),
    "uniform": _uniform,
    "log_normal": lambda c: np.exp(_normal(c)),
    "exponential": lambda c: -np.log(c.unit()) / c["lambd"],
    "cauchy": lambda c: np.tan(math.pi * (c.unit() - 0.5)) * c["sigma"] + c["median"],
    "geometric": lambda c: np.ceil(np.log(c.unit()) / math.log1p(-c["p"])),
    "bernoulli": lambda c: c.unit() < c.get("p", "self"),
    "native_dropout": _dropout,
    "randperm": lambda c: np.argsort(c.unit(), kind="stable"),
    "multinomial": _multinomial,
    "poisson": lambda c: reference.poisson(c.streams(), c["self"]),
    "binomial": lambda c: reference.binomial(c.streams(), c["count"], c["prob"]),
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    # These draw nothing, but PyTorch's are approximations, too rough to check ours against.
    "_standard_gamma_grad": lambda c: reference.gamma_velocity(c["self"], c["output"]),
    "_dirichlet_grad": lambda c: reference.beta_velocity(c["x"], c["alpha"], c["total"]),
}


def _name(operator: object) -> str:
    """The same for all overloads, and in place."""
    return str(operator).removeprefix("aten.").partition(".")[0].removesuffix("_")


def random_calls(method: AtenMethod) -> list[torch.fx.Node]:
    """The operators whose results are read, and which `library_rng` changes."""

    def is_changed(node: torch.fx.Node) -> bool:
        if _name(node.target) == "scaled_dot_product_attention":
            return bool(named_arguments(node.target, node.args, node.kwargs)["dropout_p"])
        return _name(node.target) in _DRAWS

    assert method.graph.owning_module is not None
    return [n for n in operator_calls(method.graph.owning_module) if n.users and is_changed(n)]


class LibraryRng:
    """The generator of a session that has just been given this seed."""

    def __init__(self, seed: int) -> None:
        self.count = 0
        """The operators that have drawn."""
        self.was_reseeded = False
        """Whether the code set PyTorch's generator before a draw. A library cannot follow that."""
        self._seed, self._state = seed, torch.get_rng_state()

    def _new_key(self) -> reference.Bits:
        self.count += 1
        return reference.bits(reference.bits(self._seed, 0), self.count - 1)

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        draw = _DRAWS.get(_name(operator))
        given = named_arguments(operator, args, kwargs) if draw else {}
        if not draw or given.get("generator") is not None:
            return operator(*args, **kwargs)
        before = {k: x.clone() if isinstance(x, torch.Tensor) else x for k, x in given.items()}
        self.was_reseeded |= not torch.equal(self._state, torch.get_rng_state())
        result = operator(*args, **kwargs)
        self._state = torch.get_rng_state()
        targets = result if isinstance(result, tuple) else (result, given.get("noise"))
        if targets[0].numel() and not targets[0].is_meta:
            with np.errstate(all="ignore"):
                drawn = draw(_Call(before, targets[0], self._new_key))
            for number, array in (drawn if isinstance(drawn, dict) else {0: drawn}).items():
                targets[number].copy_(torch.tensor(array))
        return result


@contextlib.contextmanager
def library_rng(seed: int = 0) -> Iterator[LibraryRng]:
    """Inside, eager draws as a session does after `seed(seed)`. PyTorch's generator is left as it
    was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        rng = LibraryRng(seed)
        with without_dynamo(), InterceptingOperators(rng.run):
            yield rng


def library_rng_for(
    methods: Iterable[AtenMethod],
) -> contextlib.AbstractContextManager[LibraryRng | None]:
    """From seed 0. It spares other models the cost of intercepting every operator."""
    return library_rng() if any(map(random_calls, methods)) else contextlib.nullcontext()
