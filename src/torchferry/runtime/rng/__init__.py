"""The procedures that set and read the seed of a session's RNG."""

from pathlib import Path

from torchferry.runtime.extension import Extension
from torchferry.runtime.modules import c_files
from torchferry.runtime.schema import Interface, Procedure, integer

_SEED = integer("seed", "", 0)
SEED = Procedure("random.seed", [_SEED], [], "Restarts the session's random numbers.")
INITIAL_SEED = Procedure("random.initial_seed", [], [_SEED], "Gives the seed that repeats them.")
INTERFACE = Interface("random", [SEED, INITIAL_SEED], "In a library that draws random numbers.")
MODULE = INTERFACE.c_module(c_files(Path(__file__).parent))


def extension() -> Extension:
    return Extension(INTERFACE, INTERFACE.procedures, MODULE)
