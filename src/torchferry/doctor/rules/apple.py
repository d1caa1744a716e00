"""What dyld and the App Store require of a binary."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from torchferry.doctor import bundles
from torchferry.doctor.binaries import Binary
from torchferry.doctor.checks import Problem, error_if, library_rule, listed, platform_rule
from torchferry.doctor.platform_view import PlatformView
from torchferry.formats.facts import MachOFacts

# dyld holds a binary to the checks that its SDK knew.
_UUID_SINCE = {"macos": (12,), "ios": (15,)}
_NO_DUPLICATES_SINCE = (26,)
_ATTRIBUTES = "getattrlist fgetattrlist getattrlistat"
_NEED_REASONS = {
    "FileTimestamp": f"stat fstat fstatat lstat getattrlistbulk {_ATTRIBUTES} NSFileCreationDate "
    "NSFileModificationDate NSURLContentModificationDateKey NSURLCreationDateKey",
    "SystemBootTime": "mach_absolute_time",
    "DiskSpace": f"statfs statvfs fstatfs fstatvfs {_ATTRIBUTES} NSFileSystemFreeSize "
    "NSFileSystemSize NSURLVolumeAvailableCapacityKey NSURLVolumeTotalCapacityKey "
    "NSURLVolumeAvailableCapacityForImportantUsageKey "
    "NSURLVolumeAvailableCapacityForOpportunisticUsageKey",
    "UserDefaults": "OBJC_CLASS_$_NSUserDefaults",
}
_CATEGORY = "NSPrivacyAccessedAPICategory"
_FROM_XCODE = re.compile(r"libswift.*\.dylib|.*\.debug\.dylib|__preview\.dylib")


@library_rule("code-signature", MachOFacts)
def code_signature(facts: MachOFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """Apple arm64 code that is unsigned, or was changed after signing."""
    platform, is_in_app = view.platform, view.inventory.is_in_app(binary.path)
    is_device = platform.system == "ios"
    if is_device and not is_in_app:  # the app's build will sign it
        return
    fix = "Sign the app again." if is_in_app else "Run codesign --force --sign - on it."
    is_final = platform.arch == "arm64" and (is_in_app or platform.os == "macos")
    if facts.signature and not facts.signature.matches:
        message = "Its code signature does not match its content, so the process is killed."
        yield Problem(error_if(is_final), message, fix)
    elif is_device and view.is_unsigned:
        if facts.is_program:
            yield Problem("note", "The whole app is unsigned.", "Sign it before you install it.")
    elif not facts.signature and platform.arch == "arm64":
        message = "It has no code signature, and no unsigned code runs on Apple's processors."
        yield Problem(error_if(is_final), message, fix)


@library_rule("load-commands", MachOFacts)
def load_commands(facts: MachOFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """No UUID, or a dependency or search path named twice."""
    sdk = facts.sdk or ()
    if not any(facts.uuid or b""):
        message = "It has no UUID, without which dyld refuses a library of a recent SDK."
        is_checked = facts.uuid is None and sdk >= _UUID_SINCE.get(view.platform.os, (0,))
        yield Problem(error_if(is_checked), message, "Link it without -no_uuid.")
    for what, names in (("dependency", facts.dependencies), ("search path", facts.search_paths)):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            message = (
                f"It names a {what} twice, which dyld refuses from SDK 26 on: {listed(twice)}."
            )
            fix = "Link it with each given once."
            yield Problem(error_if(sdk >= _NO_DUPLICATES_SINCE), message, fix)


@library_rule("encryption-info", MachOFacts)
def encryption_info(facts: MachOFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """iOS device code with no `LC_ENCRYPTION_INFO_64`."""
    is_linked = facts.is_shared_library or facts.is_program  # Apple's linker gives a bundle none
    if view.platform.system == "ios" and is_linked and facts.encryption is None:
        message = "It has no LC_ENCRYPTION_INFO_64, which the App Store requires."
        fix = "Link it with Apple's linker, or with ld64.lld."
        yield Problem(error_if(view.inventory.is_in_app(binary.path)), message, fix)


@platform_rule("loose-library")
def loose_library(view: PlatformView) -> Iterator[Problem]:
    """A library outside a framework in an iOS app."""
    inventory = view.inventory
    if view.platform.system != "ios":
        return
    for binary in view.compatible:
        is_framed = bundles.enclosing(binary.path, ".framework") is not None
        if is_framed or binary.facts.is_program or _FROM_XCODE.fullmatch(binary.name):
            continue
        if inventory.is_in_app(binary.path):
            message = "The App Store rejects a dynamic library that is not in a framework."
            yield Problem("error", message, "Wrap it in a framework in Frameworks/.", binary.path)
        elif inventory.wheel and not binary.name.endswith(".so"):
            message = "Briefcase wraps only *.so in frameworks, and the App Store rejects the rest."
            yield Problem("warning", message, "Give it a name that ends in .so.", binary.path)
    for path in filter(view.includes, inventory.binaries.static_archives):
        if (inventory.is_in_app(path) or inventory.wheel) and ".framework/" not in path:
            message = "The App Store rejects an app that holds a static archive."
            fix = "Leave it out: nothing can load it."
            yield Problem(error_if(inventory.is_in_app(path)), message, fix, path)


@library_rule("privacy-manifest", MachOFacts)
def privacy_manifest(facts: MachOFacts, binary: Binary, view: PlatformView) -> Iterator[Problem]:
    """A required-reason API, such as `stat`, that no privacy manifest declares."""
    if view.platform.system != "ios" or binary.name.startswith("libswift"):
        return
    bundle = bundles.enclosing(binary.path, ".framework", *bundles.APPS)
    app = bundles.enclosing(binary.path, *bundles.APPS)
    # Python's tools move NAME.xcprivacy into the framework that they make of NAME.*.so.
    beside = posixpath.join(binary.folder, f"{binary.name.partition('.')[0]}.xcprivacy")
    manifests = view.inventory.bundles.privacy_manifests
    own = manifests.get(bundle, []) if bundle else [beside]
    if undeclared := _undeclared(facts, _declared(view, own)):
        is_rejected = app and _undeclared(facts, _declared(view, own + manifests.get(app, [])))
        place = f"{bundle}/{bundles.PRIVACY_FILE}" if bundle else beside
        yield Problem(
            error_if(is_rejected),
            f"It uses {listed(undeclared)}, for which the App Store wants a reason, and no privacy "
            "manifest of its own gives one.",
            f"Declare {listed(_CATEGORY + each for each in undeclared.values())} in {place}.",
        )


def _undeclared(facts: MachOFacts, declared: set[str]) -> dict[str, str]:
    """The category that each import lacks. For some, either of two will do."""
    categories = {category: set(names.split()) for category, names in _NEED_REASONS.items()}
    covered = {
        name for c, names in categories.items() if _CATEGORY + c in declared for name in names
    }
    used = set(facts.imports) - covered
    return {name: category for category, names in categories.items() for name in names & used}


def _declared(view: PlatformView, paths: list[str]) -> set[str]:
    """The categories for which these manifests give a reason."""
    manifests = map(view.inventory.bundles.plist, filter(view.inventory.package.find, paths))
    return {
        bundles.text(entry.get("NSPrivacyAccessedAPIType"))
        for manifest in manifests
        for entry in bundles.dictionaries(manifest.get("NSPrivacyAccessedAPITypes"))
        if entry.get("NSPrivacyAccessedAPITypeReasons")
    }


@platform_rule("bundle-layout")
def bundle_layout(view: PlatformView) -> Iterator[Problem]:
    """A bundle with parts missing, or a static framework embedded in an app."""
    inventory, package = view.inventory, view.inventory.package
    if view.platform.format != "macho":
        return
    if package.kind == "ipa" and not any(map(view.includes, inventory.bundles.named(".app"))):
        yield Problem("error", "It has no Payload/NAME.app.", "Export the app from Xcode again.")
    frameworks = set(inventory.bundles.named(".framework"))
    for folder, library in inventory.bundles.slice_libraries.items():
        if view.includes(f"{folder}/") and not (library in frameworks or package.find(library)):
            message = "The XCFramework's Info.plist lists it, and it is not there."
            yield Problem("error", message, "Copy or build the XCFramework again, whole.", library)
    for bundle in inventory.bundles.named(".framework", *bundles.APPS):
        if not view.includes(f"{bundle}/"):
            continue
        path, is_in_app = inventory.bundles.executable(bundle), inventory.is_in_app(f"{bundle}/")
        has_info = inventory.bundles.resource(bundle, "Info.plist") is not None
        if not (has_info or bundle.endswith(".framework") or package.kind == "ipa"):
            continue  # any folder may be named com.example.app
        if package.find(path) is None:
            message = f"It has no binary at {path}."
            fix = "Give the binary the name in CFBundleExecutable, and keep links when you copy."
            # On a Mac, a framework may hold only headers.
            is_needed = view.platform.os != "macos" or is_in_app or package.name == bundle
            yield Problem(error_if(is_needed), message, fix, bundle)
        elif is_in_app and path in inventory.binaries.static_archives:
            message = "It is a static framework, so nothing can load it when the app runs."
            fix = "Build it as a dynamic framework; or link it, and choose Do Not Embed."
            yield Problem("error", message, fix, bundle)
        if view.platform.os == "ios" and not has_info:
            message = "It has no Info.plist, without which iOS does not install the app."
            yield Problem(error_if(is_in_app), message, "Add one.", bundle)
