"""Gives the user's code eager's answers when it asks whether, or with what, it is being traced."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from torchferry.capture.compat import Phase, patched
from torchferry.capture.compat.dispatch import is_fake
from torchferry.capture.user_code import Footprint, is_users

_NUMBERS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class TracerHider:
    def __init__(self, footprint: Footprint) -> None:
        self._scopes = footprint.values()
        self.was_needed = False

    @contextlib.contextmanager
    def hiding(self) -> Iterator[None]:
        built_ins = {"isinstance": self._isinstance, "type": self._type()}
        with contextlib.ExitStack() as stack:
            stack.enter_context(patched(Phase.HIDING_TRACER, self._flag()))
            for scope in self._scopes:
                for name in built_ins.keys() - scope.keys():
                    scope[name] = built_ins[name]
                    stack.callback(scope.pop, name)
            yield

    def _flag(self) -> int:
        hider = self

        class Flag(int):
            """True to the frameworks, and false to the user's code."""

            def __bool__(self) -> bool:
                is_asking = is_users(sys._getframe(1))
                hider.was_needed |= is_asking
                return not is_asking

        return Flag(1)

    def _isinstance(self, item: Any, kinds: Any) -> bool:
        answer, kind = isinstance(item, kinds), _type_in_eager(item)
        if kind is type(item):
            return answer
        self.was_needed |= answer != (in_eager := issubclass(kind, kinds))
        return in_eager

    def _type(self) -> type:
        hider = self

        class Asking(type):
            def __call__(cls, *args: Any) -> Any:
                if len(args) != 1:
                    return type(*args)
                hider.was_needed |= (kind := _type_in_eager(*args)) is not type(*args)
                return kind

            def __instancecheck__(cls, item: Any) -> bool:
                return isinstance(item, type)

        return Asking("type", (type,), {})


def _type_in_eager(item: Any) -> type:
    if is_fake(item):
        return torch.nn.Parameter if isinstance(item, torch.nn.Parameter) else torch.Tensor
    return _NUMBERS.get(type(item), type(item))
