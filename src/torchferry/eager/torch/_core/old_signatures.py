"""Calls with scale factors among the tensors, such as `x.add_(alpha, y)`, which older code has."""

from __future__ import annotations

import warnings
from typing import Any

from .tensor import Tensor

_PRODUCTS = ("addmm", "addmv", "addr", "addbmm", "baddbmm")
_ORDERS: dict[str, tuple[tuple[str, ...], ...]] = {
    **dict.fromkeys(("add", "sub"), (("", "alpha", ""),)),
    **dict.fromkeys(("addcmul", "addcdiv"), (("", "value", "", ""),)),
    **dict.fromkeys(_PRODUCTS, (("", "beta", "", ""), ("", "beta", "alpha", "", ""))),
}
"""A method's arguments, with a blank for each tensor."""


def from_old_order(where: str, name: str, args: Any) -> tuple[list[Any], dict[str, Any]] | None:
    """The arguments and the keywords of today's call, if this is an old one."""
    for order in _ORDERS.get(name.removesuffix("_"), ()):
        if len(order) != len(args):
            continue
        if where == "torch" and name in _PRODUCTS:
            args = (args[1], args[0], *args[2:])
        pairs = list(zip(order, args, strict=True))
        if all(isinstance(each, Tensor) for key, each in pairs if not key):
            warnings.warn(f"This overload of {name} is deprecated", stacklevel=3)
            return [each for key, each in pairs if not key], {k: each for k, each in pairs if k}
    return None
