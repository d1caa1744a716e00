"""Rules about what a wheel's name promises."""

import re
from collections.abc import Iterator

from torchferry.doctor.checks import Problem, error_if, listed, package_rule
from torchferry.doctor.inventory import Inventory
from torchferry.doctor.platforms import built_for, is_newer
from torchferry.doctor.wheels import Tag, metadata_path

_EXTENSION = re.compile(r"\.(?:cpython-|cp)(3\d+)\w*-[^/.]+\.(?:so|pyd)$")
_RETAG = "Build it again for that platform, or correct the tag with `wheel tags`."


@package_rule("wheel-metadata")
def wheel_metadata(inventory: Inventory) -> Iterator[Problem]:
    """A wheel with no tags in its name, or no `WHEEL` file."""
    if not inventory.wheel:
        return
    if not Tag.of_file(inventory.package.name):
        message = "pip reads a wheel's tags from its file name, and this one has none."
        yield Problem("error", message, "Name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl.")
    if not metadata_path(inventory.package, "WHEEL"):
        yield Problem("error", "It has no .dist-info/WHEEL, so pip refuses it.", "Build it again.")


@package_rule("wheel-tag")
def wheel_tag(inventory: Inventory) -> Iterator[Problem]:
    """A tag that pip refuses for the target, or that contradicts the wheel's code."""
    wheel = inventory.wheel
    if wheel and wheel.tag:
        yield from _against_the_request(inventory, wheel.tag)
        yield from _against_the_content(inventory, wheel.tag)
        if wheel.inner_platform_tags and not wheel.inner_platform_tags & wheel.tag.platform_tags:
            inner = listed(wheel.inner_platform_tags)
            message = f"Its name says {wheel.tag.text}, but its WHEEL file says {inner}."
            yield Problem("warning", message, _RETAG)


def _against_the_request(inventory: Inventory, tag: Tag) -> Iterator[Problem]:
    oldest = inventory.options.minimum_os
    for platform in inventory.asked or inventory.declared:
        needs = tag.platforms.get(platform)
        if "any" not in tag.platform_tags and platform not in tag.platforms:
            message = f"Its tag is {tag.text}, so pip does not install it for {platform.name}."
            yield Problem("error", message, f"Use a wheel for {platform.name}.")
        elif oldest and needs and is_newer(needs, max(oldest, platform.first_version)):
            text = platform.version_text(oldest)
            message = f"Its tag is {tag.text}, so pip does not install it for {text}."
            yield Problem("error", message, f"Use a wheel for {text}, or raise the app's minimum.")


def _against_the_content(inventory: Inventory, tag: Tag) -> Iterator[Problem]:
    files = inventory.binaries.members
    libraries = [b.facts for found in files.values() for b in found if not b.facts.is_program]
    own = listed(built_for(facts).name for facts in libraries)
    for platform in tag.platforms if libraries else ():
        if not any(map(platform.runs, libraries)):
            message = f"Its tag {tag.text} promises {platform.name}, but its code is for {own}."
            yield Problem("error", message, _RETAG)
    if "any" in tag.platform_tags and len(set(map(built_for, libraries))) == 1:
        message = f"Its tag {tag.text} promises every platform, but its code is for {own}."
        yield Problem(error_if(any(map(_EXTENSION.search, files))), message, _RETAG)
    pythons = {match[1] for path in files if (match := _EXTENSION.search(path))}
    promised = {match[1] for abi in tag.abis if (match := re.match(r"cp(3\d+)", abi))}
    if pythons and promised - pythons:
        built = listed(f"3.{python[1:]}" for python in pythons)
        message = f"Its tag is {tag.text}, but only Python {built} imports its extension modules."
        yield Problem("error", message, "Build it again with the Python that the tag names.")
