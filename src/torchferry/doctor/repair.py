"""--fix: points a Mach-O library at the copy of a dependency that the package holds."""

import base64
import hashlib
import os
import shutil
import struct
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial
from itertools import count
from pathlib import Path

from torchferry.doctor import bundles, symbols, wheels
from torchferry.doctor.binaries import ORIGINAL
from torchferry.doctor.findings import Report, Rule
from torchferry.doctor.inventory import Inventory, Options
from torchferry.doctor.package import FIXABLE_KINDS, Member, Package, Unreadable, open_package
from torchferry.doctor.platform_view import PlatformView
from torchferry.doctor.search import relative
from torchferry.errors import BuildError, UsageError
from torchferry.files import atomic_path
from torchferry.formats import macho
from torchferry.formats.facts import MachOFacts
from torchferry.formats.image import Image, Malformed
from torchferry.targets import TARGETS, Target
from torchferry.toolchain import macho_edit

_FIXED = Rule("fixed", "What `--fix` changed.")
_NOT_FIXED = Rule("not-fixed", "Why `--fix` left a library alone.")
_FRAMEWORK_DEPTH = 4
"""Its own code lies no deeper than Versions/A/Libraries/NAME. R's and Python's packages do."""
Changes = Mapping[str, Mapping[str, str]]
"""For each architecture, the new name of each dependency by its old one."""


class _Declined(Exception):
    """The message says why a library is left as it is."""


def repair(paths: Sequence[Path], options: Options) -> Report:
    """Each file is replaced whole, and only after its original has been kept.

    Nothing is changed unless every path is of a kind that can be.
    """
    wanted = [(path, len(paths) > 1) for path in paths]
    for path in paths:
        with suppress(Unreadable), open_package(path) as package:
            if package.kind not in FIXABLE_KINDS:
                message = f"--fix changes a wheel, a folder or a library; unpack {path} first"
                raise UsageError(message)
            inner = (each for each in package.inner_packages if each.name.lower().endswith(".whl"))
            start = path if package.root == path.resolve() else path.resolve().parent
            wanted += [(start / each.path, True) for each in inner]
    report = Report()
    for path, one_of_many in wanted:
        _repair(path, one_of_many, options, report)
    return report


def _repair(path: Path, one_of_many: bool, options: Options, report: Report) -> None:
    # The package is closed before its file is replaced, and a damaged one is left to `audit`.
    with suppress(Unreadable), ExitStack() as replacing, open_package(path, one_of_many) as package:
        scratch = Path(replacing.enter_context(tempfile.TemporaryDirectory(prefix="torchferry-")))
        patched: dict[str, Path] = {}
        planned = _plan(Inventory(package, options))
        for index, (name, changes) in enumerate(planned.items()):
            try:
                _patch(package, package.members[name], changes, scratch / str(index))
                patched[name] = scratch / str(index)
            except _Declined as reason:
                fix = "Link it again, with -headerpad_max_install_names."
                report.findings.append(
                    _NOT_FIXED.finding("note", package.label(name), f"{reason}.", fix)
                )
        originals = _stage(package, patched, replacing)
        for name in patched:
            pairs = {pair for changes in planned[name].values() for pair in changes.items()}
            message = " ".join(f"It now asks for {new}, not {old}." for old, new in sorted(pairs))
            message += f" The original is {originals[name].name}"
            if bundle := _bundle_around(_file_of(package, name)):
                message += f", beside {bundle.name}"
                fix = f"If {bundle.name} was signed, even ad hoc, sign it again."
            else:
                fix = "If it was signed with a certificate, sign it again."
            report.findings.append(_FIXED.finding("note", package.label(name), f"{message}.", fix))


def _plan(inventory: Inventory) -> Mapping[str, Changes]:
    """Nothing outside the package is changed, and no copy is used that lacks a symbol."""
    planned: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for platform in (each for each in inventory.platforms if each.format == "macho"):
        for load, binary, link in PlatformView(inventory, platform).links():
            is_ours = binary.path in inventory.package.members
            if link.status == "unreachable" and link.binary and is_ours:
                lacking = {lack.library for lack in symbols.missing(binary, load, platform)}
                if link.binary not in lacking:
                    new = f"@loader_path/{relative(link.binary.path, binary)}"
                    planned[binary.path][platform.arch][link.name] = new
    return planned


def _patch(package: Package, member: Member, changes: Changes, out: Path) -> None:
    with package.mapped(member) as data:
        images = [bytearray(part.head(part.size)) for part in macho.slices(Image(data))]
    parts = {}
    for image in images:
        facts = macho.read(Image(image)) if image.startswith(macho.THIN[0]) else None
        target = TARGETS.get(f"macos-{facts.arch}") if facts else None
        if not facts or not target or target in parts:
            raise _Declined("It has an architecture other than arm64 and x86_64")
        if names := changes.get(facts.arch):
            _repoint(image, facts, target, names, member.name)
        parts[target] = out.with_suffix(f".{facts.arch}")
        parts[target].write_bytes(image)
    macho_edit.write_fat(parts, out)


def _repoint(
    image: bytearray, facts: MachOFacts, target: Target, names: Mapping[str, str], file: str
) -> None:
    if facts.is_program:
        raise _Declined("It is a program, whose signature may hold entitlements")
    if set(names.values()) & set(facts.dependencies) or len(set(names.values())) < len(names):
        raise _Declined("It would then name the same library twice")
    identifier = (facts.signature.identifier or file) if facts.signature else None
    unusual_layout = _Declined("It is not laid out as a linker's output is")
    try:
        macho_edit.rename_dependencies(image, target, names, identifier, facts.header_padding)
        after = macho.read(Image(image))
    except BuildError as error:
        raise _Declined(str(error)) from error
    except (Malformed, struct.error) as error:
        raise unusual_layout from error
    wanted = tuple(names.get(name, name) for name in facts.dependencies)
    if (after.dependencies, after.imports, after.exports) != (wanted, facts.imports, facts.exports):
        raise unusual_layout


def _stage(package: Package, patched: Mapping[str, Path], replacing: ExitStack) -> dict[str, Path]:
    """Write the new files beside the old. They take their names when `replacing` ends well."""
    files = {name: _file_of(package, name) for name in patched}
    for file, name in {file: name for name, file in files.items()}.items():
        staged = replacing.enter_context(atomic_path(file))
        if package.source:
            _rewrite_wheel(package, package.source, patched, staged)
        else:
            shutil.copyfile(patched[name], staged)
        shutil.copymode(file, staged)
    kept = {file: _back_up(file) for file in set(files.values())}
    return {name: kept[file] for name, file in files.items()}


def _file_of(package: Package, name: str) -> Path:
    return package.source or package.members[name].on_disk or Path()


def _bundle_around(file: Path) -> Path | None:
    """The outermost folder that is signed or shipped whole, so that no stray file may lie in it."""
    found = None
    for depth, folder in enumerate(file.parents, 1):
        is_framework = folder.suffix == ".framework" and depth <= _FRAMEWORK_DEPTH
        is_payload = folder.name == "Payload" and found is not None
        if is_framework or is_payload or folder.suffix in (*bundles.APPS, ".xcframework"):
            found = folder
    return found


def _back_up(file: Path) -> Path:
    bundle = _bundle_around(file)
    place = bundle.with_name(f"{bundle.name}.{file.name}") if bundle else file
    names = (f"{place.name}{f'.{n}' if n else ''}{ORIGINAL}" for n in count())
    original = next(path for path in map(place.with_name, names) if not os.path.lexists(path))
    with atomic_path(original) as staged:
        shutil.copy2(file, staged)
    return original


def _rewrite_wheel(package: Package, wheel: Path, patched: Mapping[str, Path], out: Path) -> None:
    members = package.members
    content = {name: Member.of(name, library) for name, library in patched.items()}
    if record := wheels.metadata_path(package, "RECORD"):
        by_entry = {e.filename: file for n, file in patched.items() if (e := members[n].entry)}
        content[record] = Member.of(record, _record(package.read(members[record]), by_entry))
    changed = {e.filename: new for name, new in content.items() if (e := members[name].entry)}
    # From the archive's own list, since `members` leaves folders out.
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(out, "w") as archive:
        archive.comment = old.comment
        for name, given in {each.filename: each for each in old.infolist()}.items():
            same = Member(name, given.file_size, partial(old.open, given), entry=given)
            source, entry = changed.get(name, same), copy(given)
            entry.file_size, entry.extra = source.size, b""
            with archive.open(entry, "w") as file:
                file.writelines(package.blocks(source))


def _record(old: bytes, changed: Mapping[str, Path]) -> bytes:
    def lines() -> Iterator[str]:
        for line in old.decode(errors="surrogateescape").splitlines(keepends=True):
            quoted = line.rsplit(",", 2)[0]
            name = quoted[1:-1].replace('""', '"') if quoted.startswith('"') else quoted
            if name in changed:
                with changed[name].open("rb") as file:
                    digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
                size, end = changed[name].stat().st_size, line[len(line.rstrip("\r\n")) :]
                line = f"{quoted},sha256={digest.rstrip(b'=').decode()},{size}{end}"
            yield line

    return "".join(lines()).encode(errors="surrogateescape")
