"""The procedures that set and read the seed of a session's RNG."""

from pathlib import Path

from torchferry.runtime.extension import Extension, sources_in
from torchferry.runtime.schema import Interface, Procedure, integer

_SEED = integer("seed", "", 0)
SEED = Procedure("random.seed", [_SEED], [], "Restarts the session's random numbers.")
INITIAL_SEED = Procedure("random.initial_seed", [], [_SEED], "Gives the seed that repeats them.")
INTERFACE = Interface("random", [SEED, INITIAL_SEED], "In a library that draws random numbers.")


def extension() -> Extension:
    sources = sources_in(Path(__file__).parent) | INTERFACE.header()
    return Extension(INTERFACE, INTERFACE.procedures, sources)
