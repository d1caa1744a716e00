"""What the parts of the package are called, and which targets share a slice."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchferry.packages.folder import Files
from torchferry.targets import ApplePlatform, Target


@dataclass(frozen=True)
class Names:
    model: str

    @property
    def module(self) -> str:
        """Also the framework. A bare "vision" would hide Apple's, on a disk that ignores case."""
        return f"{self.model}_torchferry"

    @property
    def static(self) -> str:
        return f"{self.module}_static"

    @property
    def entry(self) -> str:
        return f"{self.model}_api"

    @property
    def weights_file(self) -> str:
        return f"{self.model}.weights"

    @property
    def bundle_identifier(self) -> str:
        """The App Store takes no underscore in one."""
        return f"torchferry.model.{self.model.replace('_', '-')}"


@dataclass(frozen=True)
class Slice:
    """One of Xcode's platforms, with its architectures."""

    targets: tuple[Target, ...]

    @property
    def os(self) -> str:
        return self.targets[0].os

    @property
    def platform(self) -> ApplePlatform:
        return self.targets[0].apple

    @property
    def architectures(self) -> list[str]:
        return [target.arch for target in self.targets]

    @property
    def identifier(self) -> str:
        variant = "-simulator" * self.platform.is_simulator
        return f"{self.os}-{'_'.join(self.architectures)}{variant}"


def slices_of(targets: Sequence[Target]) -> list[Slice]:
    platforms: dict[ApplePlatform, list[Target]] = {}
    for target in sorted(targets, key=lambda target: target.name):
        platforms.setdefault(target.apple, []).append(target)
    return [Slice(tuple(own)) for own in platforms.values()]


def within(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}
