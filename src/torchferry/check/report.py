"""What `verify` found."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchferry import emulate
from torchferry.artifact import placement
from torchferry.artifact.placement import Placement
from torchferry.check.quant_error import QuantError
from torchferry.emulate.metal import Usage


@dataclass(frozen=True)
class Checked:
    """A run whose answers have passed."""

    error: float | None
    result: emulate.Result
    tokens: Sequence[int] = ()
    losses: Sequence[QuantError] = ()


@dataclass(frozen=True)
class Report:
    """A passed check of one target's library."""

    target: str
    how: str
    isa: str
    error: float | None
    """The largest error, relative to the largest magnitude in eager's output; if quantized, the
    largest `QuantError.error`, and None if no output has one."""
    quantize: str | None = None
    backend: str = "cpu"
    """The one in use after the last call."""
    compiled_backend: str = "cpu"
    notice: str | None = None
    """Why the two differ, if they do."""
    steps: Sequence[Placement] = ()
    """Those that ran, each with its operators and its back end."""
    stand_in: str | None = None
    """What took the place of the system's own library."""
    usage: object = None
    """What that counted."""
    tokens: Sequence[int] = ()
    """The ids that a language model generated."""
    losses: Sequence[QuantError] = ()
    """If quantized, each output's, from the call that did worst."""

    @property
    def metal(self) -> Usage | None:
        """`usage`, by the name that it has in the manual."""
        return self.usage if isinstance(self.usage, Usage) else None

    @property
    def verdict(self) -> str:
        return f"is near PyTorch in {self.quantize}" if self.quantize else "matches PyTorch"

    @property
    def is_backend_checked(self) -> bool:
        """The library's back end ran some step, and was in use to the end."""
        is_idle = bool(self.steps) and all(step.backend != self.backend for step in self.steps)
        return self.backend == self.compiled_backend and not is_idle

    @property
    def backend_in_brief(self) -> str:
        if not self.is_backend_checked:
            return f"CPU kernels, not {self.compiled_backend}"
        return f"{self.backend}, simulated" if self.stand_in else self.backend

    @property
    def figures(self) -> str:
        """Only what was measured."""
        shares = [one.share_equal for one in self.losses if one.share_equal is not None]
        found = [] if self.error is None else [f"error {self.error:.1e}"]
        found += [f"{min(shares):.0%} of the integers equal"] if shares else []
        found += ["another size"] * any(one.shapes for one in self.losses)
        found += ["near ties"] * any(one.has_near_ties for one in self.losses)
        return ", ".join(found) or "no number to compare"

    def __str__(self) -> str:
        figures = f"{self.figures}, {self.isa}, {self.backend_in_brief}"
        lines = [f"{self.target}: {self.verdict} {self.how} ({figures})"]
        if self.notice:
            lines.append(f"  {self.notice}")
        if self.compiled_backend != "cpu":
            lines += placement.summary(self.steps, self.compiled_backend, "ran")
        if self.tokens:
            lines.append(f"  it generated {len(self.tokens)} tokens, which transformers bears out")
        lines += [f"  {line}" for line in (self.usage, self.stand_in) if line]
        return "\n".join(lines)
