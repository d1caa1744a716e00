"""What app packagers do to a folder of installed wheels."""

import compileall
import zipfile
from pathlib import Path


def libraries_in(site: Path) -> list[Path]:
    found = sorted(site.rglob("lib*_torchferry.*"))
    assert found
    return found


def move_into_frameworks(app: Path, site: Path) -> None:
    for library in libraries_in(site):
        name = ".".join(library.relative_to(site).with_suffix("").parts)
        binary = Path("Frameworks", f"{name}.framework", name)
        (app / binary).parent.mkdir(parents=True)
        library.rename(app / binary)
        library.with_suffix(".fwork").write_text(f"{binary}\n")


def move_into_native_folder(app: Path, site: Path) -> Path:
    folder = app / "lib" / "x86_64"
    folder.mkdir(parents=True)
    for library in libraries_in(site):
        library.rename(folder / library.name)
    return folder


def keep_only_bytecode(site: Path) -> None:
    assert compileall.compile_dir(site, legacy=True, quiet=1)
    for source in site.rglob("*.py"):
        source.unlink()


def zip_up(site: Path, compression: int = zipfile.ZIP_STORED) -> Path:
    """Zip a folder so that the weights start at an odd offset, after an extra field."""
    path = site.with_suffix(".zip")
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for member in sorted(filter(Path.is_file, site.rglob("*"))):
            info = zipfile.ZipInfo(member.relative_to(site).as_posix())
            padding = (file.tell() + len(info.filename) + 1) % 2
            info.extra = b"\xfe\xca" + bytes([padding, 0]) + bytes(padding)
            archive.writestr(info, member.read_bytes(), compression)
            assert (file.tell() - info.compress_size) % 2 == 1
            member.unlink()
    return path
