"""How far each mode may part from eager."""

from dataclasses import dataclass

MOST_SHARE_WRONG = 0.1
"""Of an integer or boolean output, apart from near ties."""
MOST_OF_A_RANKING_WRONG = 0.3
"""Its n-th place counts 1/n, so the last two of a top five may be wrong, and the first may not."""
MOST_ERROR_OF_PROBABILITIES = 0.5
"""Of those that a choice picks. Softmax magnifies ordinary rounding, which excuses this much."""


@dataclass(frozen=True)
class Limits:
    output: float
    """The relative error of a float output."""
    part: float
    """That of its worst row, and of its median element."""
    layers: tuple[float, ...]
    """A layer whose own error is over the first stays in float. While an output breaks a limit, so
    do those over the next."""
    usual: float
    """The error that an ordinary layer makes."""
    slack: float
    """On another target, beyond twice this machine's error. A last bit can tip a level."""

    def __str__(self) -> str:
        return (
            f"a relative error of {self.output:.0%} in floats ({self.part:.0%} in any part), and "
            f"{MOST_SHARE_WRONG:.0%} wrong integers or booleans "
            f"({MOST_OF_A_RANKING_WRONG:.0%} of a ranking), apart from near ties"
        )


_EIGHT_BITS = Limits(output=0.25, part=0.75, layers=(0.08, 0.04, 0.02), usual=0.012, slack=1e-2)
LIMITS = {
    "int8": _EIGHT_BITS,
    "int8-blocks": _EIGHT_BITS,
    "int4": Limits(output=0.4, part=0.9, layers=(0.25, 0.14, 0.1), usual=0.07, slack=1e-2),
    "f16": Limits(output=0.02, part=0.2, layers=(0.005, 0.001), usual=0.0003, slack=1e-4),
}
