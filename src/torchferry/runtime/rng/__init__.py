"""The procedures that set and read the seed of a session's generator."""

from pathlib import Path

from torchferry.runtime.extension import Argument, Extension, Procedure, sources_in

SEED = Procedure("random.seed", [Argument("seed", "int64")], [])
INITIAL_SEED = Procedure("random.initial_seed", [], [Argument("seed", "int64")])


def extension() -> Extension:
    return Extension([SEED, INITIAL_SEED], sources_in(Path(__file__).parent))
