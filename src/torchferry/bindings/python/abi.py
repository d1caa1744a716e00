"""torchferry.h for ctypes. A wheel holds the rendered abi.py.jinja in place of this file."""

from typing import TYPE_CHECKING, Any

from torchferry.bindings.python import mirror
from torchferry.runtime.abi import read

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


exec(mirror.source(read()))
