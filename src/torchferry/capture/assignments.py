"""Turns assignments to state into writes in place, which is all that export follows."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from torchferry.capture.compat import pytree
from torchferry.capture.compat.modules import buffer_table, tensor_slots
from torchferry.errors import UnsupportedError

_DATA: Any = Tensor.data


class _FollowingData(TorchFunctionMode):
    """After `old.data = new`, operators that are given `old` get `new`."""

    def __init__(self) -> None:
        super().__init__()
        self._assigned: dict[int, tuple[Tensor, Tensor]] = {}

    def current(self, item: Any) -> Any:
        return self._assigned.get(id(item), (item, item))[1]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            if func == _DATA.__set__:
                self._assigned[id(args[0])] = args[0], self.current(args[1]).detach()
                return None
            if self._assigned:
                args, kwargs = pytree.tree_map(self.current, (args, kwargs))
            if func == _DATA.__get__:
                return args[0].detach()
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def as_buffers(attributes: Iterable[tuple[nn.Module, str]]) -> Iterator[None]:
    """Inside, these plain tensor attributes are buffers."""
    with contextlib.ExitStack() as stack:
        for module, name in attributes:
            buffer_table(module)[name] = tensor = vars(module).pop(name)
            stack.callback(vars(module).update, {name: tensor})
            stack.callback(buffer_table(module).pop, name)
        yield


def with_assignments_written(
    model: nn.Module, around: Callable[[], AbstractContextManager[None]], call: Callable[[], Any]
) -> Any:
    """For `self.buffer = new`, which export drops in a submodule, and `buffer.data = new`."""
    before = list(tensor_slots(model))
    with _FollowingData() as data, around():
        result = call()
    assigned = []
    owners = Counter(id(table.get(name)) for table, name, _ in before)
    for table, name, old in before:
        held = table.get(name)
        new = data.current(held)
        table[name] = old
        if new is old or old is None:  # the latter is a cache, or has been refused
            continue
        if new is None or (old.dtype, old.shape) != (new.dtype, new.shape):
            raise UnsupportedError(f"the buffer {name} changes type or shape; state must keep both")
        if held is not old and owners[id(held)] > 1:
            raise UnsupportedError(f"the buffer {name} is made an alias of another; assign a clone")
        assigned.append((old, new.clone()))
    # The result, like a new value, may be an old buffer that is about to change.
    result = pytree.tree_map_only(
        Tensor, lambda leaf: data.current(leaf).clone() if assigned else data.current(leaf), result
    )
    for old, new in assigned:
        old.copy_(new)
    return result
