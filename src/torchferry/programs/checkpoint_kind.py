"""How a kind of program joins the command line, if a checkpoint can hold one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from torchferry.api.library import Library


class CheckpointKind(ABC):
    """`--help` imports every one, so each imports what is slow only when it is asked to work."""

    noun: ClassVar[str]
    """For messages, such as "a causal language model"."""
    run_options: ClassVar[type]
    """A dataclass of the options that it adds to `run`. Each is None unless it is given."""
    rates: ClassVar[Mapping[str, str]]
    """The keys of `time`'s figures that compare back ends, and their headings."""
    bench_inputs: ClassVar[tuple[Any, ...]]
    """The call that `bench` profiles by default."""

    @abstractmethod
    def name_of(self, model: str) -> str | None:
        """The library's default name if `model` is of this kind, and otherwise None."""

    @abstractmethod
    def compile(self, model: str, **options: Any) -> "Library[Any]": ...

    @abstractmethod
    def run(
        self, model: str, compile: Callable[[], "Library[Any]"], options: Any, threads: int
    ) -> int:
        """`torchferry run` without files of tensors. Returns the exit status."""

    @abstractmethod
    def inspect(self, signature: Mapping[str, Any]) -> None:
        """Print what it adds to `torchferry inspect`."""

    @abstractmethod
    def time(self, library: "Library[Any]", threads: int, seconds: float) -> dict[str, Any]:
        """The figures that it adds to `torchferry bench`."""

    @abstractmethod
    def summary(self, figures: Mapping[str, Any]) -> str:
        """Those figures in a sentence."""
