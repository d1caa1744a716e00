"""The errors that torchferry raises."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of every torchferry error."""


class UsageError(Error, ValueError):
    """A wrong option, or a model or file that cannot be read."""


class InputError(UsageError):
    """The arguments of a call do not fit the compiled model's signature."""

    is_about_values = False
    """Their types and sizes fit, but not what they hold, as with an index out of range."""


class UnsupportedError(Error):
    """The program holds something that torchferry refuses to compile."""


class MismatchError(Error):
    """A compiled library does not give eager PyTorch's answer."""


class BuildError(Error):
    """Compiling or linking failed, or the result breaks a platform's rules."""


class BackendError(Error):
    """A back end is missing or incompatible, or has fallen back where it had to run."""


class EmulatorError(Error):
    """A library for another platform cannot be run on this machine."""


class MissingEmulatorError(EmulatorError):
    """An emulator, or a part of one, is not installed."""


def in_brief(error: BaseException, most_lines: int = 6) -> str:
    """Another package's error, which may run to pages, by its type and its start."""
    lines = [line for line in f"{type(error).__name__}: {error}".splitlines() if line.strip()]
    kept = [line if len(line) <= 300 else f"{line[:300]}..." for line in lines[:most_lines]]
    return "\n".join(kept + ["..."] * (len(lines) > most_lines))


@contextmanager
def reraised(kind: type[Error], what: str, cause: Callable[[Exception], str]) -> Iterator[None]:
    """Inside, another package's error becomes one of ours: `what`, then its cause."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise kind(f"{what}{cause(error)}") from error


def exit_reason(status: int) -> str:
    """Why a child process ended, from its return code."""
    if status >= 0:
        return f"exit status {status}"
    return signal.strsignal(-status) or f"signal {-status}"
