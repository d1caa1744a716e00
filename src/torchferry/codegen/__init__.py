"""From a launch plan to C."""

from torchferry.codegen.library import Generated, generate

__all__ = ["Generated", "generate"]
