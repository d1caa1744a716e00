"""Operators whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import Tensor, check_writable, record_jointly, wrap
from .._core.aliasing import adopt, view_of
from .._core.engine import saved_values
from .._core.grad_fn import GradFn
from .._core.graph import FROM_FUNCTION, is_tracking, join, node_of
from .._core.modes import thread
from .._core.tensor import detached
from .grad_mode import no_grad


class FunctionCtx(GradFn):
    needs_input_grad: tuple[bool, ...]
    materialize_grads = True
    to_save: Sequence[Tensor | None] = ()
    dirty_tensors: Sequence[Tensor] = ()
    non_differentiable: Sequence[Tensor] = ()
    _joint: Any = None
    """A weak reference, since the node holds this."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for at, each in enumerate(tensors):
            if each is not None and not isinstance(each, Tensor):
                raise TypeError(
                    f"save_for_backward can only save variables, but argument {at} is of type "
                    f"{type(each).__name__}"
                )
        self.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        self.saved_for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    @property
    def _node(self) -> Any:  # type: ignore[override]
        joint = self._joint and self._joint()
        if joint is None:
            raise RuntimeError("the graph that this function was part of is gone")
        return joint

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(self.to_save if self._joint is None else saved_values(self._node))

    saved_variables = saved_tensors


class Function:
    """Subclass it with static methods `forward` and `backward`, and call `apply`."""

    _context_class: type[FunctionCtx]
    generate_vmap_rule = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._context_class = type(f"{cls.__name__}Backward", (FunctionCtx,), {})

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement forward for a custom autograd.Function.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        return ctx._function.vjp(ctx, *grad_outputs)

    @staticmethod
    def vjp(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError(
            "You must implement either the backward or vjp method for your custom "
            "autograd.Function to use it with backward mode AD."
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        sets_up = cls.setup_context is not Function.setup_context
        if sets_up or kwargs:
            bound = inspect.signature(cls.forward).bind(*[None] * (not sets_up), *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[not sets_up :], bound.kwargs
        ctx: Any = cls._context_class()
        ctx._function = cls
        ctx.needs_input_grad = tuple(
            isinstance(each, Tensor) and node_of(each) is not None for each in args
        )
        is_tracked = is_tracking(*args)
        with no_grad():
            if sets_up:
                returned = cls.forward(*args, **kwargs)
                cls.setup_context(ctx, args, returned)
            else:
                returned = cls.forward(ctx, *args, **kwargs)
        if not is_tracked:
            return returned
        outputs = _recorded(ctx, args, returned if isinstance(returned, tuple) else (returned,))
        if isinstance(returned, tuple):
            return getattr(returned, "_make", tuple)(outputs)
        return outputs[0]


def _among(tensor: Any, others: Sequence[Any]) -> bool:
    return any(tensor is other for other in others)


def _recorded(ctx: Any, inputs: tuple[Any, ...], returned: tuple[Any, ...]) -> list[Any]:
    """What `apply` returns: the outputs, with the function as their history."""
    dirty = ctx.dirty_tensors
    for each in dirty:
        if not _among(each, returned):
            raise RuntimeError("Some elements marked as dirty were not returned as output.")
        check_writable(each, *inputs)
    outputs = list(returned)
    recorded: list[Tensor | None] = []
    for at, output in enumerate(returned):
        if not isinstance(output, Tensor):
            recorded.append(None)
            continue
        if _among(output, dirty):
            recorded.append(detached(output))
            continue
        # What has a history or a caller of its own must keep it.
        if _among(output, (*inputs, *returned[:at])) or output._node is not None:
            output = view_of(output, output._array, FROM_FUNCTION)
        if output._view is not None:
            base = output._view[0]
            is_own = base._node is None and not _among(base._counter, _counters(inputs))
            output._view = None if is_own else (base, output._counter[0], FROM_FUNCTION)
        is_constant = _among(returned[at], ctx.non_differentiable)
        outputs[at] = detached(output) if is_constant else output
        recorded.append(None if is_constant else output)
    saved = ctx.to_save
    for old, new in zip(returned, recorded, strict=True):
        if _among(old, dirty):
            saved = [new if each is old else each for each in saved]
    name = type(ctx).__name__
    joint = join(recorded, name, inputs, _backward_of(ctx, inputs, returned), saved)
    for old, new in zip(returned, recorded, strict=True):
        if new is not None and _among(old, dirty):
            old._counter[0] -= 1  # `forward` has counted the write
            adopt(old, new._node)
    joint.context, ctx._joint = ctx, weakref.ref(joint)
    ctx.to_save = ctx.dirty_tensors = ctx.non_differentiable = ()
    return outputs


def _counters(values: Sequence[Any]) -> list[Any]:
    return [each._counter for each in values if isinstance(each, Tensor)]


def _backward_of(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., Any]:
    name = type(ctx).__name__
    is_tensor = [isinstance(each, Tensor) for each in inputs]
    blanks = [(it._array.shape, it._dtype) if isinstance(it, Tensor) else None for it in outputs]

    def backward(grads: list[Tensor | None], _needs: list[bool]) -> Sequence[Tensor | None]:
        if ctx.materialize_grads:
            grads = [
                wrap(np.zeros(blank[0], blank[1]._numpy)) if grad is None and blank else grad
                for grad, blank in zip(grads, blanks, strict=True)
            ]
        returned = ctx._function.backward(ctx, *grads)
        results = returned if isinstance(returned, (tuple, list)) else (returned,)
        count = len(is_tensor)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(
                f"function {name} returned an incorrect number of gradients "
                f"(expected {count}, got {len(results)})"
            )
        for at, result in enumerate(results[:count]):
            if result is not None and not is_tensor[at]:
                raise RuntimeError(
                    f"function {name} returned a gradient different than None at position "
                    f"{at + 1}, but the corresponding forward input was not a Variable"
                )
            if result is not None and not isinstance(result, Tensor):
                raise TypeError(f"expected Variable or None (got {type(result).__name__})")
        return results

    return backward


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a `backward` that autograd cannot follow: a second derivative then raises."""

    def refuse(*_: Any) -> Any:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )

    @functools.wraps(fn)
    def wrapper(ctx: Any, *args: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *args)
        if not thread.records:
            return returned
        results = returned if isinstance(returned, tuple) else (returned,)
        results = tuple(detached(it) if isinstance(it, Tensor) else it for it in results)
        return record_jointly(results, "Error", args, refuse)

    return wrapper
