"""Checks the choice of a back end, and warns wherever the CPU kernels will run in its place."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torchferry.artifact.step_facts import MethodFacts
from torchferry.backends import BACKENDS, taking_a_library
from torchferry.backends.matmul import AROUND_A_MATMUL
from torchferry.bindings.python.fallback import warn_of_fallback
from torchferry.errors import BackendError, UsageError
from torchferry.targets import Target, host

LibraryPath = str | os.PathLike[str] | None


def checked_library(backend: str, library: LibraryPath) -> Path | None:
    if library is None:
        return None
    if not BACKENDS[backend].takes_library:
        names = " or ".join(row.name for row in taking_a_library())
        raise UsageError(f"only the back end {names} takes a library, and this one is {backend}")
    if not isinstance(library, str | os.PathLike) or "\0" in os.fsdecode(library):
        raise UsageError(f"backend_library must be a path, not {library!r}")
    return Path(os.path.abspath(os.path.expanduser(library)))


def run_options(
    compiled: str,
    own_library: LibraryPath,
    target: Target,
    backend: str | None = None,
    backend_library: LibraryPath = None,
    device: object = None,
    **others: Any,
) -> dict[str, Any]:
    """For `Runner.run`. `own_library` is the one that was named for this machine."""
    row = BACKENDS[compiled]
    if row.takes_library and target == host() and not backend_library:
        backend_library = own_library or os.environ.get(row.library_variable) or None
    return {
        "backend": backend or (compiled if backend_library else None),
        "backend_library": backend_library,
        "stand_in": row.stand_in_on(target, device),
        "extra_imports": row.imports if row.is_on(target) else None,
        **others,
    }


@contextlib.contextmanager
def advising(backend: str, target: Target) -> Iterator[None]:
    """The library's own message knows nothing of the options that name the back end's."""
    row = BACKENDS[backend]
    try:
        yield
    except BackendError as error:
        if not row.takes_library:
            raise
        if target == host():
            advice = "backend_library, or --backend-library, names the library to use."
        else:
            advice = (
                f"Library.verify takes {target.name}'s {row.title} as backend_library, "
                'and with backend="cpu" checks the CPU kernels alone.'
            )
        raise BackendError(f"on {target.name}: {error}\n{advice}") from None


def announce(backend: str, methods: Iterable[MethodFacts]) -> None:
    """For a library that has just been compiled. Its sessions do not say this again."""
    row, steps = BACKENDS[backend], [step for method in methods for step in method.steps]
    if row.offloader and not any(step.offloaded for step in steps):
        telling = (step.declined for step in steps if step.declined not in ("", AROUND_A_MATMUL))
        reasons = Counter(telling).most_common(3)
        why = f" ({'; '.join(reason for reason, _ in reasons)})" if reasons else ""
        warn_of_fallback(f"{backend} takes no step of this model{why}: the CPU kernels run it all")
    elif not row.is_on(host()):
        warn_of_fallback(
            f"{backend} is not on {host().name}, so calls here, and the check that has just "
            f"passed, use the CPU kernels; to check {backend} itself, verify for "
            f"{row.nearest_target().name}"
        )


def announce_packaging(backend: str, targets: Sequence[Target]) -> None:
    lacking = [target.name for target in targets if not BACKENDS[backend].is_on(target)]
    if lacking:
        warn_of_fallback(
            f"{backend} is not on {', '.join(lacking)}: there, the package runs the CPU kernels, "
            "and says so when it is loaded"
        )
