"""Rules about whether a binary is for the platform at all, and for a system old enough."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from torchferry.doctor import bundles, system_libraries
from torchferry.doctor.binaries import Binary
from torchferry.doctor.checks import Problem, error_if, library_rule, listed, platform_rule
from torchferry.doctor.findings import Severity
from torchferry.doctor.platform_view import PlatformView
from torchferry.doctor.platforms import Platform, Version, built_for, is_newer, parse_version
from torchferry.formats.facts import ElfFacts, LibraryFacts, MachOFacts

_PLATFORM_WORDS = (
    r"x86_64|amd64|arm64|aarch64|armv7l?|x86|x64|i[36]86|linux|darwin|macos|win(32|64)?"
)
_PLATFORM_MARK = re.compile(
    r".*(32|64|86|390).*|arm(v\d\w*|eabi|hf|el)?|ppc|intel|silicon|universal2?|(many|musl)?linux\d*"
    r"|musl|glibc|alpine|android|darwin|mac(osx?)?|osx|(i|tv|watch|vision)os|iphone\w+|device"
    r"|sim(ulator)?|(mac)?catalyst"
)
_RELR_SINCE = {"android": (30,), "linux": (2, 36)}
_ANDROID_THREAD_LOCALS_SINCE = (29,)


@platform_rule("wrong-architecture")
def wrong_architecture(view: PlatformView) -> Iterator[Problem]:
    """A binary for another processor."""
    platform = view.platform
    for severity, binaries in _mismatched(view):
        if arches := [b.facts.arch for b in binaries if platform.has_system_of(b.facts)]:
            message = (
                f"It is built for {listed(arches)}, and {platform.name} needs {platform.arch}."
            )
            fix = f"Build or download it for {platform.arch}."
            if platform.name == "macos-arm64" and "x86_64" in arches:
                fix += " Failing that, run the x86_64 build of R, Python or the app under Rosetta."
            yield Problem(severity, message, fix, binaries[0].path)


@platform_rule("wrong-platform")
def wrong_platform(view: PlatformView) -> Iterator[Problem]:
    """A binary for another system, such as the simulator on a device or glibc on Android."""
    platform = view.platform
    for severity, binaries in _mismatched(view):
        if not any(platform.has_system_of(binary.facts) for binary in binaries):
            own = listed(built_for(binary.facts).title for binary in binaries)
            message = f"It is built for {own}, not for {platform.title}."
            fix = f"Build it for {platform.name}. The right processor is not enough."
            yield Problem(severity, message, fix, binaries[0].path)


def _mismatched(view: PlatformView) -> Iterator[tuple[Severity, list[Binary]]]:
    """A package may hold a library several times, and choose one when it runs."""
    inventory, platform = view.inventory, view.platform
    is_targeted = inventory.asked or inventory.declared
    fitting = {binary.path for binary in view.compatible}
    builds: dict[str, set[frozenset[str]]] = defaultdict(set)
    for path in fitting:
        builds[_stem(path)].add(_platform_words_in(path))
    for path, binaries in view.files.items():
        if path in fitting:
            continue
        if inventory.bundles.slice_of(path) or (
            is_targeted and bundles.enclosing(path, *bundles.APPS)
        ):
            yield "error", binaries
        elif is_targeted:
            is_foreign = bool(fitting) and binaries[0].facts.format != platform.format
            # A namesake is another build only if its format or its path tells the two apart.
            if any(
                is_foreign or words != _platform_words_in(path) for words in builds[_stem(path)]
            ):
                continue
            is_asset = inventory.package.kind in ("apk", "aar")
            is_optional = is_foreign or is_asset or view.is_incidental(binaries[0])
            yield error_if(not (is_optional or _is_launcher(binaries[0], view))), binaries


def _is_launcher(binary: Binary, view: PlatformView) -> bool:
    """Pure Python packages, such as pip, carry programs that they use only on Windows."""
    inventory, facts = view.inventory, binary.facts
    module = posixpath.join(binary.folder, "__init__.py")
    is_foreign = facts.is_program and facts.format == "pe" and view.platform.os != "windows"
    return is_foreign and not inventory.declared and module in inventory.package.members


def _stem(path: str) -> str:
    """What a library's builds for different platforms have in common."""
    name = posixpath.basename(path).lower().removeprefix("lib").partition(".")[0]
    return re.sub(rf"[-_]({_PLATFORM_WORDS})", "", name)


def _platform_words_in(path: str) -> frozenset[str]:
    """The words of a path that name a platform."""
    return frozenset(filter(_PLATFORM_MARK.fullmatch, re.split(r"[\W_]", path.lower())))


@platform_rule("missing-slice")
def missing_slice(view: PlatformView) -> Iterator[Problem]:
    """An XCFramework, `.apk` or `.aar` with nothing for the target."""
    inventory, platform = view.inventory, view.platform
    holders: dict[str, set[Platform]] = defaultdict(set)
    for folder, served in inventory.bundles.slices.items():
        holders[posixpath.dirname(folder)] |= served
    for holder, platforms in holders.items():
        is_relevant = (
            inventory.declared or not view.compatible or platform.os in {p.os for p in platforms}
        )
        if inventory.asked and is_relevant and platform not in platforms:
            has = listed((each.name for each in platforms), most=12) or "retired processors"
            message = f"It has code for {has}, but none for {platform.name}."
            yield Problem("error", message, f"Build it for {platform.name} too.", holder)
    if platform.os != "android" or not view.files:
        return
    own = {posixpath.basename(path) for path in view.files}
    elsewhere = (p for p in inventory.binaries.members if inventory.bundles.slice_of(p))
    absent = {name for p in elsewhere if (name := posixpath.basename(p)).endswith(".so")} - own
    if absent and inventory.package.kind in ("apk", "aar"):
        message = (
            f"Other ABIs have {listed(absent)}, and {platform.name} does not. "
            "Android installs the libraries of one ABI only."
        )
        yield Problem("warning", message, "Build them for this ABI, or drop it with abiFilters.")


@library_rule("minimum-os", LibraryFacts)
def minimum_os(facts: LibraryFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """A binary that needs a newer system than the app or the tag promises."""
    platform, floor = view.platform, view.minimum_os(binary.path)
    for version, reason, is_fatal in _needs(facts, platform):
        if not is_newer(version, platform.first_version):
            continue
        needs = f"It needs {platform.version_text(version)}{reason}"
        if floor and is_newer(version, floor.version):
            oldest = platform.version_text(floor.version)
            # dyld on a Mac refuses such a library only once a symbol is missing.
            is_tolerated = floor.is_of_tag and platform.os == "macos"
            yield Problem(
                error_if(is_fatal and not is_tolerated),
                f"{needs}, but {floor.source} gives {oldest}.",
                f"Build it for {oldest}, or raise the minimum to {platform.version_text(version)}.",
            )
        framework = bundles.enclosing(binary.path, ".framework")
        promised = (
            view.declared_minimum_os(framework) if framework and platform.os == "ios" else None
        )
        if promised and is_newer(version, promised):
            yield Problem(
                error_if(view.inventory.is_in_app(binary.path)),
                f"{needs}, but its Info.plist gives {platform.version_text(promised)}. "
                "The App Store rejects that.",
                "Raise MinimumOSVersion in the framework's Info.plist.",
            )


def _needs(facts: LibraryFacts, platform: Platform) -> Iterator[tuple[Version, str, bool]]:
    """Each version with its reason, and whether an older system is sure to be a blocker."""
    if isinstance(facts, MachOFacts) and facts.minimum_os:
        yield facts.minimum_os, "", True
    if not isinstance(facts, ElfFacts):
        return
    if facts.has_packed_relocations and platform.system in _RELR_SINCE:
        yield _RELR_SINCE[platform.system], " for its RELR relocations", True
    if platform.system == "linux":
        named = [name.removeprefix("GLIBC_") for _, name in facts.needed_versions]
        if newest := max(filter(None, map(parse_version, named)), default=None):
            version = f"GLIBC_{'.'.join(map(str, newest))}"
            users = listed(f"{b.name}@{version}" for b in facts.bindings if b.version == version)
            yield newest, f" for {users or version}", True
    if platform.os == "android":
        if facts.has_thread_locals:
            yield _ANDROID_THREAD_LOCALS_SINCE, " for its thread-local storage", True
        for name in facts.dependencies:
            yield (system_libraries.ANDROID_LIBRARIES.get(name, 0),), f" for {name}", True
        if facts.android_api:
            yield (facts.android_api,), " by its own note", False
