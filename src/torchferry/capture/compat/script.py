"""The private PyTorch APIs behind TorchScript."""

import copy
from typing import Any

import torch

_core: Any = torch._C


def cpp_module(script: Any) -> Any:
    """None for a script function."""
    return getattr(script, "_c", None)


def methods_of(module: Any) -> dict[str, Any]:
    return {name: module._get_method(name) for name in module._method_names()}


def class_of(module: Any) -> Any:
    return module._type()


def traced_inputs(script: Any) -> dict[str, tuple[Any, ...]]:
    return {name: tuple(args) for name, args in script._c._retrieve_traced_inputs().items()}


def copy_of(script: Any) -> Any:
    return torch.jit._recursive.wrap_cpp_module(copy.deepcopy(script._c))


def inlined_graph(method: Any) -> Any:
    """With its forks too."""
    graph = method.inlined_graph
    _core._jit_pass_inline_fork_wait(graph)
    _core._jit_pass_inline(graph)
    return graph


def run_graph(graph: Any, *args: Any) -> Any:
    """A script function refuses to be called during export, but its graph runs."""
    return _core._jit_interpret_graph(graph, args)
