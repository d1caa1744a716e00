"""Runs traced graphs with PyTorch's own operators, and shows each layer as it goes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils.weak import WeakIdKeyDictionary

from torchferry.aten import AtenMethod, fixed_argument
from torchferry.capture import kv_cache
from torchferry.check.precision import precision_of
from torchferry.check.tolerance import Sample
from torchferry.halves import as_tensor


class Operands(NamedTuple):
    """Positions among an operator's arguments."""

    input: int | None
    weights: int


OPERANDS = {
    **dict.fromkeys(("linear", "convolution", "mm", "bmm"), Operands(0, 1)),
    **dict.fromkeys(("addmm", "baddbmm"), Operands(1, 2)),
    "addmv": Operands(2, 1),
    "recur": Operands(None, 2),
    "embedding": Operands(None, 0),
}
"""The operators whose weights are quantized."""


def kind_of(node: fx.Node) -> str:
    """As "linear" for aten.linear.default."""
    parts = str(node.target).split(".")
    return parts[1] if node.op == "call_function" and len(parts) == 3 else ""


@dataclass(frozen=True)
class LayerCall:
    node: fx.Node
    name: str
    """The path of its weights in the model."""
    args: tuple[Any, ...]
    result: Any

    @property
    def operator(self) -> str:
        return kind_of(self.node)

    @property
    def weights(self) -> Tensor:
        weights: Tensor = self.args[OPERANDS[self.operator].weights]
        return weights


Watcher = Callable[[LayerCall], Any]
"""It returns the result that the graph goes on with."""
CACHE = "the KV cache"


class Replay:
    """A session's calls, one after another from the initial state."""

    def __init__(self, methods: Mapping[str, AtenMethod], watch: Watcher) -> None:
        self.methods, self.watch = methods, watch
        self.names: Any = WeakIdKeyDictionary()
        """Of the tensors that are fixed at build time."""
        self.operators = {name: kv_cache.Replay(method) for name, method in methods.items()}
        self._state: dict[str, Tensor | None] = {
            p: None for m in methods.values() for p in m.updates
        }

    def run(self, sample: Sample, keeps_values: bool = False) -> dict[fx.Node, Any]:
        method = self.methods[sample.method]
        given: dict[fx.Node, Any] = dict(
            zip(method.inputs.values(), map(as_tensor, sample.inputs), strict=True)
        )
        for node, (path, tensor) in method.stored.items():
            latest = self._state.get(path)
            given[node] = tensor if latest is None else latest
            if path not in self._state:
                self.names[tensor] = path.removeprefix("lm.").removesuffix(".weight")
        placeholders = method.graph.find_nodes(op="placeholder")
        values: dict[fx.Node, Any] = {
            n: given[n] if n in given else fixed_argument(n) for n in placeholders
        }
        self.resume(method, values, keeps_values)
        self._state |= {path: values[node] for path, node in method.updates.items()}
        return values

    def resume(
        self, method: AtenMethod, values: dict[fx.Node, Any], keeps_values: bool = True
    ) -> None:
        """Adds the values that are missing."""
        with torch.no_grad(), precision_of(method):
            interpreter = _Interpreter(self, method, method.graph, keeps_values)
            interpreter.run(initial_env=values, enable_io_processing=False)


class _Interpreter(fx.Interpreter):
    def __init__(
        self, replay: Replay, method: AtenMethod, graph: fx.Graph, keeps_values: bool = False
    ) -> None:
        assert graph.owning_module is not None
        super().__init__(graph.owning_module, not keeps_values, graph)
        self._replay, self._method = replay, method
        if not keeps_values:
            for last_read in self.user_to_last_uses.values():
                last_read[:] = [node for node in last_read if node not in method.updates.values()]

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        if not isinstance(found, fx.GraphModule):
            return found
        return _Interpreter(self._replay, self._method, found.graph).run

    def run_node(self, node: fx.Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        replay, names = self._replay, self._replay.names
        result = replay.operators[self._method.name].call_function(node.target, args, kwargs)
        read = [self.env[one] for one in node.all_input_nodes]
        if all(self._is_fixed(one) for one in read):
            name = next((names[x] for x in read if isinstance(x, Tensor) and names[x]), "")
            for part in result if isinstance(result, list | tuple) else [result]:
                if isinstance(part, Tensor):
                    names.setdefault(part, name)
        elif node.target is kv_cache.ATTEND:
            return replay.watch(LayerCall(node, CACHE, args, result))
        elif kind_of(node) in OPERANDS:
            weights = args[OPERANDS[kind_of(node)].weights]
            if weights in names and weights.is_floating_point():
                return replay.watch(LayerCall(node, names[weights] or node.name, args, result))
        return result

    def _is_fixed(self, value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(map(self._is_fixed, value))
        return isinstance(value, Tensor) and value in self._replay.names
