"""Rules about a package's files, whatever the platform."""

import re
from collections.abc import Iterator

from torchferry.doctor.checks import Problem, listed, package_rule
from torchferry.doctor.inventory import Inventory


@package_rule("unsafe-path")
def unsafe_path(inventory: Inventory) -> Iterator[Problem]:
    """An entry that would be unpacked outside its folder."""
    package = inventory.package
    for path in (*package.members, *package.links) if package.source else ():
        if re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path):
            message = "It would be unpacked outside the package's folder."
            yield Problem("error", message, "Do not unpack it; make the archive again.", path)


@package_rule("no-native-code")
def no_native_code(inventory: Inventory) -> Iterator[Problem]:
    """Nothing to examine."""
    package, binaries = inventory.package, inventory.binaries
    if binaries.members or binaries.faults or package.inner_packages:
        return
    if binaries.static_archives:
        message = "Its only native code is in static archives, which the doctor does not read."
        yield Problem("note", message, "Examine the app that links them.")
    elif not inventory.platforms and (expected := _expected(inventory)):
        # With no platform to examine it for, no other rule says so.
        message = f"It holds no native library or program, so it lacks {expected}."
        yield Problem("error", message, "Build or copy it again, whole.")
    elif package.kind != "file":
        yield Problem("note", "It holds no native library or program.", "")


def _expected(inventory: Inventory) -> str:
    name, options = inventory.package.name, inventory.options
    is_bundle = name.endswith(".framework") or (
        name.endswith(".app") and inventory.bundles.resource(name, "Info.plist") is not None
    )
    return "its binary" if is_bundle else listed((*options.libraries, *options.symbols))


@package_rule("target-assumed")
def target_assumed(inventory: Inventory) -> Iterator[Problem]:
    """That neither the package nor `--target` named a platform."""
    if inventory.binaries.members and not inventory.asked and not inventory.declared:
        message = "It names no platform, so each binary was examined for the one it is built for."
        yield Problem("note", message, "Give --target to find those built for the wrong one.")
