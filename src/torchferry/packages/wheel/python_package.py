"""The Python package around a library, which wheels and sdists share."""

import keyword
import re
import sys

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchferry.bindings import python
from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.packages.render import Templates
from torchferry.targets import Target
from torchferry.targets.target import library_stem

_TEMPLATES = Templates(__package__)
WEIGHTS_FILE = "weights.bin"
_LONGEST_NAME = 64  # An iOS framework's name holds it twice, and must fit a file name.

# A wheel serves many Pythons, so modules that only some of them have count too.
_STANDARD_LIBRARY = {name.lower() for name in sys.stdlib_module_names} | {
    *("aifc", "annotationlib", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb"),
    *("chunk", "compression", "crypt", "distutils", "formatter", "imghdr", "imp", "lib2to3"),
    *("mailcap", "msilib", "nis", "nntplib", "ossaudiodev", "parser", "pipes", "profiling"),
    *("sitecustomize", "smtpd", "sndhdr", "spwd", "sunau", "symbol", "telnetlib", "test"),
    *("usercustomize", "uu", "xdrlib"),
}
_TAKEN_NAMES = {
    **dict.fromkeys(_STANDARD_LIBRARY, "Python's standard library has a module of that name"),
    **dict.fromkeys(
        ("numpy", "pip", "setuptools", "torch", "torchferry"),
        "installing it would replace the package of that name",
    ),
    **dict.fromkeys(
        ("aux", "con", "nul", "prn", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))),
        "Windows allows no folder of that name",
    ),
    **dict.fromkeys(("android", "chaquopy", "java"), "Chaquopy uses that name on Android"),
    "opt": "Flet leaves a folder of that name out of Android apps",
}


def name_fault(name: str) -> str | None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII):
        return (
            "a name is ASCII letters, digits and underscores, "
            "starts with a letter and does not end with an underscore"
        )
    if len(name) > _LONGEST_NAME:
        return f"it is longer than {_LONGEST_NAME} characters"
    if keyword.iskeyword(name):
        return "it is a Python keyword"
    return _TAKEN_NAMES.get(name.lower())


def normal_version(version: str) -> str:
    try:
        return str(Version(version))
    except (InvalidVersion, TypeError):
        raise UsageError(
            f"{version!r} is not a valid version; give text such as '1.0' or '2.1rc1' (PEP 440)"
        ) from None


def archive_name(name: str) -> str:
    """The name as the files of wheels and sdists spell it."""
    return canonicalize_name(name).replace("-", "_")


def library_file(name: str, target: Target) -> str:
    return target.system.format.wheel_library_file.format(library_stem(name))


def hook_finder(name: str) -> str:
    """The entry point by which PyInstaller finds the package's hook."""
    return f"{name}._pyinstaller:hook_dirs"


def entry_points(name: str) -> str:
    return f"[pyinstaller40]\nhook-dirs = {hook_finder(name)}\n\n"


def hook_files(name: str, hook: str) -> dict[str, str]:
    return {
        "_pyinstaller/__init__.py": _TEMPLATES.read("hook_dirs.py"),
        f"_pyinstaller/hook-{name}.py": hook,
    }


def text_files(bundle: Bundle, library: str) -> dict[str, str]:
    """All but the library and the weights. Only __init__.py names the library's file."""
    code = python.package(
        bundle.interfaces,
        model=bundle.description,
        name=bundle.name,
        library_file=library,
        weights_file=WEIGHTS_FILE if bundle.weights_file else None,
    )
    values = {"name": bundle.name, "model": bundle.description, "sections": code.sections}
    files = {**code.files, "README.md": _TEMPLATES.render("README.md", **values)}
    return files | hook_files(bundle.name, _TEMPLATES.read("hook.py"))


def metadata(name: str, version: str, readme: str, format_version: str) -> str:
    return _TEMPLATES.render(
        "METADATA", name=name, version=version, readme=readme, format_version=format_version
    )
