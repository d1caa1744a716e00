"""Runs a call on whichever torch is imported, and notes the facts."""

import dataclasses
import pickle
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from conformance.eager import gauges
from conformance.eager.facts import Raised, Symbol, TensorFacts
from conformance.eager.transport import dtype_name, from_numpy, resolve, to_numpy

_WIDER = {
    "float16": "float64",
    "bfloat16": "float64",
    "float32": "float64",
    "complex64": "complex128",
}


@dataclass
class Call:
    name: str
    function: Any
    """A callable, or its name under `torch`."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    before_gradient: Callable[[Any], Any] | None = None
    """Picks the part of the result that has a well-defined gradient."""

    def run(self, **more: object) -> Any:
        if not isinstance(self.function, str):
            return self.function(*self.args, **self.kwargs, **more)
        if self.function.startswith("Tensor."):
            method = getattr(self.args[0], self.function.removeprefix("Tensor."))
            return method(*self.args[1:], **self.kwargs, **more)
        return resolve(self.function)(*self.args, **self.kwargs, **more)

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))


def tensors_in(item: object) -> Iterator[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, list | tuple | dict):
        for part in item.values() if isinstance(item, dict) else item:
            yield from tensors_in(part)


def _widened(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return item.detach().to(_widened(item.dtype)).requires_grad_(item.requires_grad)
    if isinstance(item, torch.dtype):
        return resolve(_WIDER.get(dtype_name(item), dtype_name(item)))
    if type(item) in (list, tuple):
        return type(item)(map(_widened, item))
    return {key: _widened(part) for key, part in item.items()} if type(item) is dict else item


def describe(item: Any, inputs: Sequence[torch.Tensor] = ()) -> Any:
    """Plain data, with named tuples as dictionaries."""
    if isinstance(item, torch.Tensor):
        values = to_numpy(item)
        aliases = (n for n, x in enumerate(inputs) if np.may_share_memory(values, to_numpy(x)))
        shape, dtype = tuple(item.shape), dtype_name(item.dtype)
        flags = item.is_contiguous(), item.requires_grad
        return TensorFacts(values.copy(), shape, dtype, *flags, tuple(aliases))
    if isinstance(item, torch.dtype | torch.device | torch.layout | torch.memory_format):
        return Symbol(str(item))
    if isinstance(item, dict):
        return {key: describe(part, inputs) for key, part in item.items()}
    if isinstance(item, list | tuple):
        parts = [describe(part, inputs) for part in item]
        if fields := getattr(item, "_fields", None) or getattr(item, "__match_args__", None):
            return dict(zip(fields, parts, strict=True))
        return parts if isinstance(item, list) else tuple(parts)
    if item is None or isinstance(item, int | float | complex | str | bytes | set):
        return item
    if isinstance(item, np.ndarray | np.generic):
        return item.copy()
    if isinstance(item, type):
        return Symbol(item.__name__)
    raise TypeError(f"a {type(item).__name__} cannot be compared between processes")


def attempt(function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except Exception as error:
        types = tuple(base.__name__ for base in type(error).__mro__)
        return Raised(types, str(error), traceback.format_exc())


def _forward(call: Call, **more: object) -> Any:
    inputs = call.tensors
    for tensor in inputs:
        if tensor.requires_grad:
            tensor.requires_grad_(False)
    before = describe(inputs)
    result = describe(call.run(**more), inputs)
    result = gauges.settle(call.name, result, before, call.args[1:], call.kwargs)
    return {"result": result, "inputs afterwards": describe(inputs)}


def _into_out(call: Call) -> Any:
    with torch.no_grad():
        first = call.run()
    outs = [from_numpy(np.zeros(x.shape), dtype_name(x.dtype)) for x in tensors_in(first)]
    out = outs[0] if isinstance(first, torch.Tensor) else tuple(outs)
    result = _forward(call, out=out)["result"]
    if call.name in gauges.RULES:
        return {"result": result}
    # Some of PyTorch's operators return without writing, and those calls are not recorded.
    if any(map(_has_values, tensors_in(first))) and not any(map(_has_values, outs)):
        raise RuntimeError("out= was not written")
    return {"out": [_values_of(x) for x in outs]}


def _has_values(tensor: torch.Tensor) -> bool:
    return bool(to_numpy(tensor).any())


def _values_of(tensor: torch.Tensor) -> TensorFacts:
    facts: TensorFacts = describe(tensor)
    return dataclasses.replace(facts, is_contiguous=False, requires_grad=False)


def _cotangent(output: torch.Tensor, generator: np.random.Generator) -> torch.Tensor:
    """Odd multiples of 1/128, which every floating-point dtype holds exactly."""
    real, imaginary = (generator.integers(-128, 128, (2, *output.shape)) + 0.5) / 64
    values = real + 1j * imaginary if output.dtype.is_complex else real
    dtype = dtype_name(output.dtype)
    return from_numpy(np.asarray(values, to_numpy(output).dtype), dtype)


def _pull_back(
    outputs: Sequence[Any], inputs: Sequence[torch.Tensor], seed: int, create_graph: bool = False
) -> tuple[Sequence[Any], list[torch.Tensor]]:
    """The gradients, and the cotangents. Each output's depends on its place alone."""
    live = [(n, x) for n, x in enumerate(outputs) if x is not None and x.requires_grad]
    if not live:
        return [None] * len(inputs), []
    cotangents = [_cotangent(x, np.random.default_rng([seed, n])) for n, x in live]
    if create_graph:
        cotangents = [x.requires_grad_() for x in cotangents]
    roots = [x for _, x in live]
    grads = torch.autograd.grad(
        roots, inputs, cotangents, allow_unused=True, create_graph=create_graph
    )
    return grads, cotangents


def _gradient_facts(grads: Sequence[Any], inputs: Sequence[torch.Tensor]) -> list[TensorFacts]:
    """A gradient of None counts as zeros."""
    return [
        _values_of(from_numpy(np.zeros(x.shape), dtype_name(x.dtype)) if grad is None else grad)
        for grad, x in zip(grads, inputs, strict=True)
    ]


def _differentiated(call: Call, order: int, in_place: bool = False) -> Any:
    inputs = [x for x in call.tensors if x.requires_grad]
    if in_place:
        call.args = (call.args[0].clone(), *call.args[1:])
    result = call.run()
    flags = [x.requires_grad for x in tensors_in(result)]
    outputs = list(tensors_in(call.before_gradient(result) if call.before_gradient else result))
    grads, cotangents = _pull_back(outputs, inputs, 1, create_graph=order == 2)
    facts = {"requires_grad": flags, "gradients": _gradient_facts(grads, inputs)}
    if order == 2:
        inputs += cotangents
        facts["second derivatives"] = _gradient_facts(_pull_back(grads, inputs, 2)[0], inputs)
    return facts


def _observe(pickled: bytes, aspect: str, widen: bool) -> Any:
    call: Call = pickle.loads(pickled)
    if widen:
        call.args, call.kwargs = _widened((call.args, call.kwargs))
    kind, _, variant = aspect.partition(" of ")
    call.function = variant or call.function
    if kind == "gradient":
        return _differentiated(call, 1, in_place=bool(variant))
    if kind == "second derivative":
        return _differentiated(call, 2)
    return _into_out(call) if kind == "out=" else _forward(call)


def observe(pickled: bytes, aspect: str, widen: bool = False) -> Any:
    """The facts of one aspect, such as "gradient" or "result of Tensor.add_", or `Raised`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.set_default_dtype(torch.float64 if widen else torch.float32)
        try:
            return attempt(_observe, pickled, aspect, widen)
        finally:
            torch.set_default_dtype(torch.float32)


def run_function(pickled: bytes) -> Any:
    """The facts of a pickled function with its arguments, or `Raised`."""

    def run() -> Any:
        function, args, kwargs = pickle.loads(pickled)
        torch.manual_seed(0)
        return describe(function(*args, **kwargs))

    try:
        return attempt(run)
    finally:
        torch.set_grad_enabled(True)
        torch.set_default_dtype(torch.float32)
