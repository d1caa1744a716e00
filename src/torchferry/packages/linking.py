"""What a back end adds to the link, in packages that the user's own tools link."""

from dataclasses import dataclass

from torchferry.packages.bundle import Bundle
from torchferry.packages.render import backend_of
from torchferry.targets import TARGETS
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY


@dataclass(frozen=True)
class LinkSettings:
    frameworks: tuple[str, ...]
    apple_libraries: tuple[str, ...]
    loads_libraries: bool
    """Before 2.34, glibc keeps dlopen in libdl."""

    @property
    def apple_flags(self) -> list[str]:
        frameworks = [f"-framework {name}" for name in self.frameworks]
        return [*frameworks, *(f"-l{name}" for name in self.apple_libraries)]


def linking_of(bundle: Bundle) -> LinkSettings:
    backend = backend_of(bundle.description)
    imports, on_linux = (backend.imports_on(TARGETS[name]) for name in ("ios-arm64", "linux-arm64"))
    files = [path.rpartition("/")[2] for path in imports if path != APPLE_SYSTEM_LIBRARY]
    return LinkSettings(
        frameworks=tuple(name for name in files if "." not in name),
        apple_libraries=tuple(name[3:].partition(".")[0] for name in files if "." in name),
        loads_libraries=any("dlopen" in functions for functions in on_linux.values()),
    )
