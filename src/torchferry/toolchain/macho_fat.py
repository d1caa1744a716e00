"""A fat file: one Mach-O library or static archive for each architecture, side by side."""

import shutil
import struct
from collections.abc import Mapping
from pathlib import Path

from torchferry.errors import BuildError
from torchferry.targets import Target

_MAGIC = 0xCAFEBABE
_TYPE_AND_SUBTYPE = {"x86_64": (0x01000007, 3), "arm64": (0x0100000C, 0)}
_ALIGNMENT_SHIFT = 14  # the largest page, so that each part can be mapped where it lies


def combine(parts: Mapping[Target, Path], out: Path) -> None:
    """Write what `lipo -create` would. A single part stays as it is."""
    if len(parts) == 1:
        (only,) = parts.values()
        shutil.copyfile(only, out)
        return
    header = struct.pack(">2I", _MAGIC, len(parts))
    with out.open("wb") as fat:
        end = 1
        for target, part in parts.items():
            start, size = end + -end % (1 << _ALIGNMENT_SHIFT), part.stat().st_size
            end = start + size
            if end >= 1 << 32:
                raise BuildError('a fat Mach-O file holds 4 GB at most; use weights="file"')
            cpu = target.look_up("Mach-O CPU type", _TYPE_AND_SUBTYPE, target.arch)
            header += struct.pack(">5I", *cpu, start, size, _ALIGNMENT_SHIFT)
            fat.seek(start)
            with part.open("rb") as source:
                shutil.copyfileobj(source, fat)
        fat.seek(0)
        fat.write(header)
