"""Checks of the arguments that the ready modules share."""

from collections.abc import Sequence

from torchferry.errors import UsageError


def positive(name: str, number: object) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or number < 1:
        raise UsageError(f"{name} must be a whole number above 0, not {number!r}")
    return number


def height_and_width(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    sides = size if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2:
        raise UsageError(f"{name} must be a number or (height, width), not {size!r}")
    return positive(name, sides[0]), positive(name, sides[1])
