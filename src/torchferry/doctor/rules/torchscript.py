"""Rules about TorchScript files: a lone one always, those in a package with --libtorch."""

import re
from collections.abc import Iterator, Sequence

from torchferry.doctor.checks import CHECKS, error_if
from torchferry.doctor.findings import Finding, Rule
from torchferry.doctor.inventory import Inventory
from torchferry.doctor.libtorch import compatibility
from torchferry.doctor.libtorch.releases import NAMES, releases
from torchferry.doctor.package import Member, OverLimit, Package, Unreadable
from torchferry.doctor.platform_view import PlatformView
from torchferry.errors import UsageError
from torchferry.formats import model_files, torchscript
from torchferry.formats.model_files import FAILED_DOWNLOADS, TORCHSCRIPT_KINDS, Kind
from torchferry.formats.torchscript import Script

_SUMMARY = Rule("torchscript", "A model's kind, and the releases that it suits.")
_XNNPACK = Rule("xnnpack", "Whether a model calls prepacked operators.")
_NOT_TORCHSCRIPT = Rule("not-torchscript", "Another kind of file in a model's place.")
_SUFFIXES = (".pt", ".ptl", ".pth", ".torchscript")
_START = re.compile(
    rb"....PTMF|PK\x03\x04.{26}[^/]+/(\.?data[./]|code/|extra/|constants|version)", re.DOTALL
)


def _check(inventory: Inventory, _: Sequence[PlatformView]) -> Iterator[Finding]:
    package, release = inventory.package, inventory.options.libtorch
    if package.kind != "file" and not release:
        return
    found: list[Finding] = []
    for member in package.members.values():
        try:
            if package.kind == "file" or _may_be_model(package, member):
                found += _findings(package, member, release)
        except Unreadable as fault:
            inventory.faults.append(fault)
    yield from found
    if release and not (found or inventory.faults or package.inner_packages):
        message = "It holds no TorchScript file, so --libtorch checked nothing."
        yield _NOT_TORCHSCRIPT.finding("note", package.own_label, message, "")


def _may_be_model(package: Package, member: Member) -> bool:
    return not member.is_apple_double and (
        _is_named_as_model(member) or bool(_START.match(package.head(member, 512)))
    )


def _is_named_as_model(member: Member) -> bool:
    return member.name.lower().endswith(_SUFFIXES)


def _findings(package: Package, member: Member, release: str | None) -> Iterator[Finding]:
    file = package.label(member.path)
    with package.local(member) as path:
        try:
            kind = model_files.identify(path)
            script = torchscript.read_script(path, kind) if kind in TORCHSCRIPT_KINDS else None
        except UsageError as error:
            reason = str(error).removeprefix(f"{path} ").removeprefix("it ")
            raise OverLimit(file, reason) from error
        except ValueError as error:
            raise Unreadable(file, f"cannot be read as TorchScript: {error}") from error
    if script:
        yield from compatibility.faults(script, releases()[release], file) if release else ()
        yield from compatibility.custom_operators(script, file)
        yield from (_summary(script, kind, file), _optimisation(script, file))
    elif kind in FAILED_DOWNLOADS and _is_named_as_model(member):
        raise Unreadable(file, f"is {kind.value}")
    elif kind in model_files.FROM_PYTORCH:
        # An app may read weights by other means.
        severity = error_if(release and package.kind == "file")
        message = f"LibTorch for mobile cannot load it as a model. It is {kind.value}."
        fix = f"Save it from the model's code with torch.jit.save, or {compatibility.ALTERNATIVE}."
        yield _NOT_TORCHSCRIPT.finding(severity, file, message, fix)


def _summary(script: Script, kind: Kind, file: str) -> Finding:
    message = (
        f"It is {kind.value} with bytecode version {script.bytecode.version}."
        if script.bytecode
        else f"It is {kind.value} without bytecode, which the lite interpreter cannot load."
    )
    faults = {name: compatibility.faults(script, releases()[name], file) for name in NAMES}
    fit = [name for name in NAMES if all(each.severity != "error" for each in faults[name])]
    if fit:
        message += f" Its operators and versions suit LibTorch {', '.join(fit)}."
    else:
        message += f" It suits no LibTorch from {NAMES[0]} to {NAMES[-1]}; --libtorch says why."
    fix = f"LibTorch for mobile ends at {NAMES[-1]}. You can {compatibility.ALTERNATIVE}."
    return _SUMMARY.finding("note", file, message, fix)


def _optimisation(script: Script, file: str) -> Finding:
    if any(name.startswith("prepacked::") for name in script.operator_names):
        message = "It was optimised for XNNPACK, so only a PyTorch built with XNNPACK loads it."
    else:
        message = "It was not optimised for XNNPACK: it calls no prepacked operator."
    return _XNNPACK.finding("note", file, message, "")


CHECKS.append(_check)
