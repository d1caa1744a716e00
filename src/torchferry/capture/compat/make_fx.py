"""The private PyTorch APIs behind tracing with make_fx."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import _decomp, fx
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.autograd.grad_mode import _force_original_view_tracking
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from torchferry.capture.compat.symbolic import guards_in
from torchferry.capture.decompositions import Decompositions, overridden

__all__ = ["ValueRanges", "bound_sympy"]

Size = int | torch.SymInt


class Symbols:
    """Dynamic sizes, tensors that have them, and what tracing assumes of them."""

    def __init__(self) -> None:
        self._environment = symbolic_shapes.ShapeEnv(duck_shape=False)
        self.mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=self._environment)

    def new(self, example: int) -> torch.SymInt:
        source = ConstantSource(f"size{len(self._environment.var_to_range)}")
        kind = symbolic_shapes.DimDynamic.DYNAMIC
        symbol = self._environment.create_symbol(example, source, kind)
        size: Any = self._environment.create_symintnode(symbol, hint=example, source=source)
        return size  # type: ignore[no-any-return]

    def tensor(self, shape: Sequence[Size], dtype: torch.dtype) -> torch.Tensor:
        with self.mode:
            return torch.empty(list(shape), dtype=dtype)

    def guards(self) -> list[sympy.Basic]:
        return guards_in(self._environment)

    def float_equations(self) -> list[sympy.Basic]:
        found = (guard.expr for guard in self._environment.guards)
        equations = (one for one in found if isinstance(one, sympy.Eq) and one.has(sympy.Float))
        return list(map(self._environment.replace, equations))

    def assertions(self) -> list[sympy.Basic]:
        """About sizes that come from data."""
        lists = self._environment.deferred_runtime_asserts.values()
        return [self._environment.replace(one.expr) for some in lists for one in some]


def core_decompositions(decompositions: Decompositions) -> Any:
    return overridden(dict(_decomp._core_aten_decompositions_post_autograd()), decompositions)


def trace(
    function: Callable[[fx.proxy.TracerBase, list[torch.Tensor]], None],
    inputs: Sequence[torch.Tensor],
    sizes: Sequence[torch.SymInt],
    decompositions: Decompositions,
) -> fx.GraphModule:
    """One pass gives a functional, decomposed graph. It has no outputs, and keeps every node."""

    def functional(tensors: list[torch.Tensor], _sizes: object) -> None:
        mode: Any = proxy_tensor.get_proxy_mode()
        # Without view tracking, the gradient of a write to a slice would address memory by strides.
        with FunctionalTensorMode(), _force_original_view_tracking(True):
            function(mode.tracer, list(map(FunctionalTensor.to_functional, tensors)))

    table = core_decompositions(decompositions)
    return proxy_tensor.make_fx(functional, table, "symbolic", _allow_non_fake_inputs=True)(
        list(inputs), list(sizes)
    )


def lifted(constant: torch.Tensor) -> torch.Tensor:
    """A real tensor, as a node of the graph."""
    copy: torch.Tensor = torch.ops.aten.lift_fresh_copy(constant)
    return copy


def node_of(tensor: Any, tracer: Any) -> fx.Node:
    """The node that holds the tensor's present value."""
    with without_function_modes():
        node: fx.Node = proxy_tensor.get_proxy_slot(tensor.from_functional(), tracer).proxy.node
    return node


def without_function_modes() -> contextlib.AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()


def unwatched() -> contextlib.AbstractContextManager[Any]:
    """Steps out of whatever intercepts operators."""
    return _disable_current_modes()


def viewed(tensor: torch.Tensor) -> torch.Tensor:
    """What the tensor is a view of, or itself."""
    return tensor if tensor._base is None else tensor._base


def forward_step() -> tuple[int, bool]:
    """Numbers the running operator so that its backward gets its number; and whether it is one."""
    node = torch._C._current_autograd_node()
    if node is None:
        return torch.autograd._get_sequence_nr() - 1, False
    return node._sequence_nr(), True


def example_of(size: Size) -> int:
    return size if isinstance(size, int) else int(size.node.hint)
