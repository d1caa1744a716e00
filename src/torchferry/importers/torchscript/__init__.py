"""TorchScript, from a file or from memory.

`loaded` turns a script module into the plain data of `program`, and runs the module as the oracle.
For a file, that happens in the child of `process`. `interpreter` then executes the plain data
while torch.export watches.
"""

from torchferry.importers.torchscript.module import (
    from_file,
    from_memory,
    is_script,
    with_scripts_adapted,
)

__all__ = ["from_file", "from_memory", "is_script", "with_scripts_adapted"]
