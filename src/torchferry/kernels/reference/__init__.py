"""The kernel library once more, in plain loops that sum in double precision.

It takes the same structures and packed weights as the tuned one, and shares no arithmetic with it.
"""

from pathlib import Path

from torchferry import kernels
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("reference", c_files(Path(__file__).parent), needs=[kernels.INTERFACE])
"""Its cpu.c is chosen in place of the runtime's, since one variant serves every processor."""
