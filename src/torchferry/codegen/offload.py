"""What a back end contributes to a library. runtime/c/backend.h is the other half of the seam."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torchferry.codegen.steps import Step
from torchferry.plan.plan import Plan
from torchferry.runtime.modules import CModule

Steps = Mapping[str, Sequence[Step]]
"""By method."""


@dataclass(frozen=True)
class Offload:
    steps: Steps
    """The same steps, with `offloaded` or `declined` filled in."""
    modules: Sequence[CModule]
    """They define `tf_the_backend`, on every platform."""
    kernels: Sequence[str] = ()
    """Texts for the table of kernels. They are numbered on from the last that a step has."""


Offloader = Callable[[Plan, Steps], Offload]
