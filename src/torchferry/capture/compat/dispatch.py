"""The private PyTorch APIs behind dispatch modes, operators' schemas and traced tensors."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    """For eager runs under the modes below. Dynamo would skip every function that it met there,
    and remember to, which breaks the user's next torch.cond."""
    with torch.compiler.set_stance("force_eager"):
        yield


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    """Steps out of tracing."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class InterceptingAten(TorchDispatchMode):
    """Inside, `run(operator, args, kwargs)` stands in for every ATen operator."""

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        TorchDispatchMode.__init__(self)
        self._run = run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})


class InterceptingOperators(InterceptingAten):
    """For branches and loops too, and for the operators inside them."""

    supports_higher_order_operators = True

    def _intercepted(self, function: Callable[..., Any], *args: Any) -> Any:
        with InterceptingOperators(self._run):
            return function(*args)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            args = [functools.partial(self._intercepted, x) if callable(x) else x for x in args]
        return self._run(func, args, kwargs or {})


class RewritingArguments(InterceptingAten):
    """Inside, every operator gets its (args, kwargs) through a function."""

    supports_higher_order_operators = True

    def __init__(self, rewrite: Callable[[Any], Any]) -> None:
        def run(func: Any, args: Any, kwargs: Any) -> Any:
            args, kwargs = rewrite((args, kwargs))
            return func(*args, **kwargs)

        super().__init__(run)


def is_rewriting_arguments() -> bool:
    return isinstance(_get_current_dispatch_mode(), RewritingArguments)


def schema_of(operator: Any) -> torch.FunctionSchema:
    schema: torch.FunctionSchema = operator._schema
    return schema


def named_arguments(operator: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of a call's, with the defaults filled in."""
    defaults = {one.name: one.default_value for one in schema_of(operator).arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def has_kernel(qualified_name: str) -> bool:
    return torch._C._dispatch_has_kernel(qualified_name)


@functools.cache
def _written_places(operator: Any) -> list[tuple[int, str]]:
    declared = operator._schema.arguments if isinstance(operator, torch._ops.OpOverload) else ()
    return [(at, x.name) for at, x in enumerate(declared) if x.alias_info and x.alias_info.is_write]


def written_arguments(operator: Any, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    places = _written_places(operator)
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in places]


def makes_new_tensors(operator: Any) -> bool:
    is_plain = isinstance(operator, torch._ops.OpOverload) and "view" not in str(operator)
    return is_plain and not any(one.alias_info for one in operator._schema.returns)


def write_count(tensor: torch.Tensor) -> int:
    return tensor._version


def is_fake(item: object) -> bool:
    """For a tensor, while tracing."""
    return type(item).__name__ in ("FakeTensor", "FunctionalTensor")


def is_traced(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FunctionalTensor)
