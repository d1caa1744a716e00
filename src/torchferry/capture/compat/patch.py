"""What a patch of PyTorch is, and the lock under which all are applied."""

import contextlib
import enum
import functools
import inspect
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_lock = threading.RLock()


def _renew_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def torch_lock() -> Iterator[None]:
    """Patches hold for the whole process, and eager runs borrow the user's model, so threads take
    turns at both. Also a decorator, and re-entrant."""
    with _lock:
        yield


class Phase(enum.Enum):
    """When a patch applies. Where a phase takes an argument, each of its replacements gets it."""

    TRACING = enum.auto()
    """Any tracer: export, and make_fx for Pyro and for a training step."""
    DECOMPOSING = enum.auto()
    """Export and its decomposition. Takes our decompositions."""
    MODEL_CALL = enum.auto()
    """While export or a training step calls the model."""
    WATCHING_ERRORS = enum.auto()
    """While any tracer calls the model. Takes a list to add errors to."""
    HIDING_TRACER = enum.auto()
    """The same, unless the model has to know that it is traced. Takes a stand-in for True."""
    CHECKING_HALVES = enum.auto()
    """While the check runs a half-precision model in float32."""
    PYRO_RUN = enum.auto()
    """Any run of a Pyro model, eager or traced. Takes an ExitStack that outlasts the run."""
    PYRO_HANDLER = enum.auto()
    """Under our effect handlers."""
    PYRO_TRACING = enum.auto()
    """While make_fx calls a Pyro model."""
    PYRO_DRAWING = enum.auto()
    """While a prediction draws from the model."""
    PYRO_CHECK = enum.auto()
    """While the check sums out discrete sites. Takes the name of an einsum back end."""


Probe = Callable[[Any], bool]


@dataclass(frozen=True)
class Patch:
    phase: Phase
    owner: str | Callable[[], Any]
    """As "module:Class", so that nothing is imported early; or a function that finds it."""
    name: str
    why: str
    """Completes "torchferry replaces it to"."""
    replacement: Callable[..., Any]
    """From the original, and the phase's argument, to the new value. A dict is changed in place."""
    probe: Probe
    """Whether the original is what the replacement expects."""
    is_optional: bool = False
    """It only saves time, and is skipped if it does not fit."""

    def find_owner(self) -> Any:
        return pkgutil.resolve_name(self.owner) if isinstance(self.owner, str) else self.owner()

    @functools.cached_property
    def fits(self) -> bool:
        """Asked once, so that a probe never sees its own replacement."""
        try:
            return self.probe(getattr(self.find_owner(), self.name))
        except (ImportError, AttributeError, LookupError, TypeError, ValueError):
            return False


def takes(*parameters: str) -> Probe:
    """A function that can be called with just these."""
    return lambda function: bool(inspect.signature(function).bind(**dict.fromkeys(parameters)))


def is_a(kind: type) -> Probe:
    return lambda original: isinstance(original, kind)


def mentioned_in(function: str, name: str) -> Probe:
    """For a variable, which has no effect unless this function still reads it."""
    return lambda _: name in inspect.unwrap(pkgutil.resolve_name(function)).__code__.co_names
