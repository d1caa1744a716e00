"""Rules about what a binary needs from others."""

import re
from collections import defaultdict
from collections.abc import Iterator

from torchferry.doctor import search, symbols
from torchferry.doctor.binaries import Binary
from torchferry.doctor.checks import Problem, error_if, listed, platform_rule
from torchferry.doctor.loading import Link, Load
from torchferry.doctor.package import FIXABLE_KINDS
from torchferry.doctor.platform_view import PlatformView
from torchferry.doctor.system_libraries import is_driver, is_system_library, is_visual_c_runtime

_OPENMP = re.compile(r"(?i)(lib)?(omp|iomp5(md)?|gomp|vcomp)(\d{2,3})?([-.].*)?")
# auditwheel and delvewheel put a hash in the name of what they copy into a wheel.
_VENDORED = re.compile(r"-[0-9a-f]{8,32}\.")
_BUNDLERS = {"macos": "delocate", "linux": "auditwheel", "windows": "delvewheel"}


def _broken(view: PlatformView) -> list[tuple[Load, Binary, Link]]:
    return [(load, binary, link) for load, binary, link in view.links() if link.is_broken]


@platform_rule("absolute-dependency")
def absolute_dependency(view: PlatformView) -> Iterator[Problem]:
    """A path on the build machine, such as Homebrew's."""
    for load, binary, link in _broken(view):
        if search.is_absolute(link.name):
            message = f"It asks for {link.name}, which is not part of the system"
            if link.binary:
                message += f", though a copy lies at {link.binary.path}"
            severity = error_if(not view.is_incidental(load.root))
            yield Problem(severity, f"{message}.", _how_to_reach(view, binary, link), binary.path)


@platform_rule("unreachable-dependency")
def unreachable_dependency(view: PlatformView) -> Iterator[Problem]:
    """A bundled dependency where the loader does not look."""
    inventory = view.inventory
    found = {link.binary for _, _, link in view.links() if link.status == "bundled"}
    for load, binary, link in _broken(view):
        if search.is_absolute(link.name) or not (copy := link.binary):
            continue
        message = f"It needs {link.name}. A copy lies at {copy.path}, but {_tried(link)}."
        is_same = search.file_name(copy.facts.own_name or copy.name) == search.file_name(link.name)
        may_be_loaded = (copy in found and is_same) or (
            copy.name.partition(".")[0].encode(errors="replace") in inventory.loading_code
        )
        if may_be_loaded:
            message += " That is enough only if something loads the copy first."
        # The builders of Android apps, and pip for what is in NAME.data, move files about.
        is_moved = inventory.wheel is not None and (
            view.platform.os == "android" or ".data/" in copy.path + binary.path
        )
        severity = error_if(not (may_be_loaded or is_moved or view.is_incidental(load.root)))
        yield Problem(severity, message, _how_to_reach(view, binary, link), binary.path)


@platform_rule("missing-dependency")
def missing_dependency(view: PlatformView) -> Iterator[Problem]:
    """A dependency that neither the package nor the system has."""
    expected: dict[tuple[str, str], set[str]] = defaultdict(set)
    for load, binary, link in _broken(view):
        has_own_rule = search.is_absolute(link.name) or is_visual_c_runtime(link.name)
        if link.binary or has_own_rule:
            continue
        if supplier := _possible_supplier(view, binary, link):
            expected[binary.path, supplier].add(link.name)
            continue
        message = f"It needs {link.name}, which is neither here nor part of the system"
        message += f"; {_tried(link)}." if link.tried else "."
        severity = error_if(not view.is_incidental(load.root))
        yield Problem(severity, message, _how_to_reach(view, binary, link), binary.path)
    for (path, supplier), names in expected.items():
        message = f"It needs {listed(names, 12)}, which is neither here nor on every system."
        yield Problem("warning", message, f"Make sure that {supplier} supplies that.", path)


def _possible_supplier(view: PlatformView, binary: Binary, link: Link) -> str | None:
    """What, outside the package, may yet hold the library."""
    inventory, platform, wheel = view.inventory, view.platform, view.inventory.wheel
    if is_driver(link.name):
        return "the device's driver"
    is_own = _VENDORED.search(link.name) or any("(built for" in path for path in link.tried)
    if link.name.startswith("@loader_path/"):  # which may yet lead into another package
        top = "".join(link.tried).partition("/")[0]
        is_own = is_own or not wheel or binary.path.startswith(f"{top}/")
    if is_own or inventory.is_in_app(binary.path):
        return None
    if wheel and wheel.has_requirements and search.file_name(link.name) not in wheel.recorded:
        return "a package that the wheel requires"
    is_portable = (
        wheel and wheel.tag and not any(t[:6] == "linux_" for t in wheel.tag.platform_tags)
    )
    if platform.os == "linux" and not is_portable and re.search(r"\.so\.\d|\d\.so", link.name):
        return "the Linux distribution"
    if inventory.package.kind == "aar" or link.name.startswith("@executable_path/"):
        return "the app"
    is_embedded = platform.os == "ios" or ".framework/" in binary.path
    return "the app" if link.name.startswith("@rpath/") and is_embedded and not wheel else None


def _tried(link: Link) -> str:
    if not link.tried:
        return "the loader is given no folder to look in"
    others = " and others" if len(link.tried) > 4 else ""
    return f"the loader tries only {', '.join(link.tried[:4])}{others}"


def _how_to_reach(view: PlatformView, binary: Binary, link: Link) -> str:
    platform, name = view.platform, search.file_name(link.name)
    if link.binary is None:
        if view.inventory.wheel and platform.os in _BUNDLERS:
            return f"Copy it into the wheel, as {_BUNDLERS[platform.os]} does."
        if f"{name}.framework/" in link.name:
            return f"Embed {name}.framework in the app: in Xcode, choose Embed & Sign."
        return f"Put a build of {name} for {platform.name} beside it" + (
            ", and refer to that." if search.is_absolute(link.name) else "."
        )
    if platform.format == "macho":
        path = search.relative(link.binary.path, binary)
        return f"Refer to it as @loader_path/{path}. --fix does that{_when_fixed(view, binary)}."
    if platform.os == "windows":
        return f"Put {name} beside it, or call os.add_dll_directory first."
    folder = f"$ORIGIN/{search.relative(link.binary.folder, binary)}".removesuffix("/.")
    rename = f"--replace-needed {link.name} {name} " * (name != link.name)
    return f"Run patchelf {rename}--add-rpath '{folder}' on it."


def _when_fixed(view: PlatformView, binary: Binary) -> str:
    package = view.inventory.package
    if binary.path not in package.members:
        return f", given {binary.name} or its folder"
    is_packed = package.kind not in FIXABLE_KINDS or package.depth > 1
    return ", once it is unpacked" * is_packed


@platform_rule("visual-c-runtime")
def visual_c_runtime(view: PlatformView) -> Iterator[Problem]:
    """A need for `msvcp140.dll` or a related DLL, which Windows lacks."""
    names = {link.name.lower() for _, _, link in _broken(view) if link.status == "missing"}
    from_python = {"vcruntime140.dll", "vcruntime140_1.dll"} if view.inventory.wheel else set()
    if needed := list(filter(is_visual_c_runtime, names - from_python)):
        message = f"It needs {listed(needed)}, which a new installation of Windows lacks."
        yield Problem("warning", message, "Install the Visual C++ Redistributable, or bundle them.")


@platform_rule("not-a-library")
def not_a_library(view: PlatformView) -> Iterator[Problem]:
    """A Mach-O bundle or program that is linked as a library."""
    for _, binary, link in view.links() if view.platform.format == "macho" else ():
        if link.binary and not link.binary.facts.is_shared_library:
            message = f"{binary.name} links to it, and dyld links to no bundle or program."
            yield Problem("error", message, "Link it with -dynamiclib.", link.binary.path)


@platform_rule("missing-symbol")
def missing_symbol(view: PlatformView) -> Iterator[Problem]:
    """An import or symbol version that the bundled libraries lack."""
    seen = set()
    for load in view.loads:
        for binary, links in load.links.items():
            # The first load that holds a binary with these dependencies stands for the others.
            key = (binary, tuple(links))
            if key not in seen:
                seen.add(key)
                for lack in symbols.missing(binary, load, view.platform):
                    yield _symbol_problem(lack, binary, view, not view.is_incidental(load.root))


def _symbol_problem(
    lack: symbols.MissingSymbols, binary: Binary, view: PlatformView, is_fatal: bool
) -> Problem:
    names = listed(lack.names)
    if lack.library:
        verb = "needs the symbol version" if lack.are_versions else "imports"
        message = f"It {verb} {names} from {lack.library.path}, which has no such export."
        fix = f"Use the build of {lack.library.name} that it was linked against."
        return Problem(error_if(is_fatal), message, fix, binary.path)
    message = f"It imports {names}, which nothing that it loads exports."
    holder = next((each for each in view.binaries if each.exports & lack.names), None)
    if all(re.match(r"_?Py", name) for name in lack.names):
        fix = "Link it to libpython: on Android, the interpreter's symbols are not global."
    elif holder:
        fix = f"Link it to {holder.path}."
    else:
        fix = "Link it to the library that has them, in the version that it was compiled against."
    # On Linux, a plug-in may count on its program, or on a library loaded with RTLD_GLOBAL.
    has_own = any(not is_system_library(n, view.platform) for n in binary.facts.dependencies)
    may_be_global = view.platform.os == "linux" and (holder is not None or not has_own)
    return Problem(error_if(is_fatal and not may_be_global), message, fix, binary.path)


@platform_rule("two-openmp-runtimes")
def two_openmp_runtimes(view: PlatformView) -> Iterator[Problem]:
    """More than one `libomp`, `libiomp5`, `libgomp` or `vcomp`."""
    runtimes = {load.root.path for load in view.loads if _OPENMP.fullmatch(load.root.name)}
    for _, _, link in view.links():
        if _OPENMP.fullmatch(search.file_name(link.name)):
            copy = None if search.is_absolute(link.name) else link.binary
            runtimes.add(copy.path if copy else link.name)
    if view.platform.format == "elf":
        # The loader takes one library of each name, wherever its copies lie.
        runtimes = set({search.file_name(each): each for each in sorted(runtimes)}.values())
    if len(runtimes) > 1:
        yield Problem(
            "warning",
            f"It uses {len(runtimes)} OpenMP runtimes: {listed(runtimes)}. In one process they "
            "may abort with 'OMP: Error #15', hang or crash.",
            "Link everything to one of them. KMP_DUPLICATE_LIB_OK only hides the fault.",
        )
