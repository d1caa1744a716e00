"""The private PyTorch APIs that tracing a backward pass relies on."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import sympy
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts

from torchferry.capture.compat.make_fx import core_decompositions, forward_step
from torchferry.capture.compat.symbolic import guards_in
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.user_code import is_users_place
from torchferry.errors import UnsupportedError


def as_if_exporting() -> AbstractContextManager[None]:
    """Libraries such as transformers ask, and then leave out shortcuts that look at the data."""
    context: AbstractContextManager[None] = _compiling_state_context()
    return context


def _refuse_hooks(owner: str, hooks: Iterable[Mapping[int, Any] | None]) -> None:
    for hook in (hook for table in hooks for hook in (table or {}).values()):
        name = getattr(hook, "__name__", type(hook).__name__)
        raise UnsupportedError(f"{owner} has the hook {name}, which cannot be compiled; remove it")


def refuse_step_hooks(optimizer: torch.optim.Optimizer) -> None:
    shared = import_module("torch.optim.optimizer")
    own = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    everyones = shared._global_optimizer_pre_hooks, shared._global_optimizer_post_hooks
    _refuse_hooks("the optimiser", (*own, *everyones))
    step = vars(optimizer).get("step")  # a scheduler wraps it, only to count the calls
    if step is not None and not hasattr(step, "_wrapped_by_lr_sched"):
        raise UnsupportedError("the optimiser's step has been replaced, and cannot be compiled")


def has_stepped(optimizer: torch.optim.Optimizer) -> bool:
    """Plain SGD keeps no state, but a scheduler marks it."""
    return any(optimizer.state.values()) or getattr(optimizer, "_opt_called", False)


def refuse_gradient_hooks(name: str, parameter: torch.Tensor) -> None:
    hooks = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    _refuse_hooks(f"the parameter {name}", hooks)


class _Origins:
    """Gives each node the user's line and layer. A backward one gets those of its forward one."""

    def __init__(self, tracer: Any, layers: Mapping[int, str]) -> None:
        self._create, self._layers = tracer.create_node, layers
        self._by_sequence: dict[int, dict[str, Any]] = {}

    def _here(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            code = frame.f_code
            if code is differentiated.__code__:
                break
            if code.co_name == "_call_impl" and id(frame.f_locals["self"]) in self._layers:
                layer = self._layers[id(frame.f_locals["self"])]
                found.setdefault("nn_module_stack", {layer: (layer, "")})
            elif "stack_trace" not in found and is_users_place(code.co_filename, code.co_name):
                place = traceback.FrameSummary(code.co_filename, line, code.co_name)
                found["stack_trace"] = "".join(traceback.format_list([place]))
        return found

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        node: fx.Node = self._create(*args, **kwargs)
        step, is_backward = forward_step()
        if is_backward:
            latest = max((n for n in self._by_sequence if n <= step), default=-1)
            node.meta |= self._by_sequence.get(latest, {})
        else:
            node.meta |= (origin := self._here())
            self._by_sequence.setdefault(step, origin)
        return node


def differentiated(
    function: Callable[..., Any],
    arguments: Sequence[torch.Tensor],
    sized_like: torch.Tensor,
    decompositions: Decompositions,
    layers: Mapping[int, str],
) -> fx.GraphModule:
    """A functional graph of `function`, which may run autograd and write to its arguments.

    `sized_like` is one of export's stand-ins. The graph shares its symbols, and adds to its guards.
    `layers` names modules by their id.
    """
    mode = sized_like.fake_mode  # type: ignore[attr-defined]
    fakes = [x if hasattr(x, "fake_mode") else _fake(mode, x) for x in arguments]

    def traced(*tensors: torch.Tensor) -> Any:
        tracer: Any = getattr(get_proxy_mode(), "tracer")  # noqa: B009
        tracer.create_node = _Origins(tracer, layers).create_node
        return dispatch_functionalize(function, FunctionalTensorMode())(*tensors)

    table = core_decompositions(decompositions)
    # oneDNN's fused recurrent layers have no decomposition.
    unfused = torch.backends.mkldnn.flags(False, allow_tf32=None)  # setting that one would warn
    with mode, enable_python_dispatcher(), torch.enable_grad(), unfused:
        module: fx.GraphModule = make_fx(traced, table)(*fakes)
        insert_deferred_runtime_asserts(module, mode.shape_env, "step", export=True)
    module.graph.eliminate_dead_code()
    return module


def _fake(mode: Any, tensor: torch.Tensor) -> torch.Tensor:
    with mode:
        return torch.empty(tuple(tensor.shape), dtype=tensor.dtype)


def guards_beside(stand_in: torch.Tensor) -> list[sympy.Basic]:
    return guards_in(stand_in.fake_mode.shape_env)  # type: ignore[attr-defined]


def settled(stand_in: torch.Tensor, symbol: sympy.Symbol) -> sympy.Expr:
    """What tracing has found a size to be equal to."""
    return stand_in.fake_mode.shape_env.replace(symbol)  # type: ignore[attr-defined]
