"""A version that is text, and that orders as a version does."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from ._upstream import VERSION

_VERSION = re.compile(r"v?(\d+(?:\.\d+)*)(?:\.?(dev|a|b|rc|post)(\d*))?(?:\.dev\d*)?(?:\+(.+))?")
_STAGES = ("dev", "a", "b", "rc", None, "post")


def _key(version: object) -> tuple[Any, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, (tuple, list)) else str(version)
    if not (match := _VERSION.fullmatch(text)):
        return None
    release, stage, number, label = match.groups()
    numbers = tuple(map(int, re.sub(r"(\.0+)+$", "", release).split(".")))
    return numbers, _STAGES.index(stage), int(number or 0), label or ""


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        left, right = _key(self), _key(other)
        return compare(left, right) if left and right else compare(str(self), other)

    return method


class TorchVersion(str):
    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


__version__ = TorchVersion(VERSION)
