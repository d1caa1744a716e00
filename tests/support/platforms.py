"""What the platform tests share."""

from pathlib import Path

import numpy as np

from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS
from torchferry.toolchain import build_library

ONE_PER_FORMAT = ["ios-arm64", "android-x86_64", "windows-x86_64"]
AWKWARD_NAME = "a 'b\" é 模型 $x, @y"
PROBE_WEIGHTS = np.random.default_rng(0).bytes(200_001)


IDLE_SESSION = {"idle_session.h": Path(__file__).with_name("idle_session.h").read_text("utf-8")}


def probe_sources() -> dict[str, str]:
    wanted = ("torchferry.h", "libm.h", "os.h", "posix.h", "os_posix.c", "os_windows.c", "arm32.c")
    sources = {name: text for name, text in collect(RUNTIME).items() if name in wanted}
    return {
        **sources,
        **IDLE_SESSION,
        "probe.c": Path(__file__).with_name("probe.c").read_text("utf-8"),
    }


def build_probe(target_name: str, folder: Path, **more_sources: str) -> Path:
    """Build probe.c, and a further C file for each keyword. Leaves `weights` beside the library."""
    target = TARGETS[target_name]
    folder.mkdir(parents=True, exist_ok=True)
    weights = folder / "weights"
    weights.write_bytes(PROBE_WEIGHTS)
    sources = probe_sources() | {f"{stem}.c": text for stem, text in more_sources.items()}
    library = folder / target.library_file("probe")
    build_library("probe", sources, target, library, weights)
    return library
