"""Says what keeps one release from loading a TorchScript file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torchferry.doctor.checks import error_if, listed
from torchferry.doctor.findings import Finding, Rule
from torchferry.doctor.libtorch.releases import NAMES, NAMESPACES, Release, releases
from torchferry.formats.torchscript import Call, Operator, Script

ALTERNATIVE = "compile the model with `torchferry build`, which needs no LibTorch"
_OPERATOR = Rule("libtorch-operator", "An operator that the LibTorch release lacks.")
_ARGUMENTS = Rule("libtorch-arguments", "A call with arguments that the release rejects.")
_BYTECODE = Rule("libtorch-bytecode", "A bytecode version that the release cannot read.")
_FORMAT = Rule("libtorch-file-format", "A file format too new for the release.")
_CUSTOM = Rule("custom-operator", "An operator from another library, such as torchvision.")
_UNLISTED = frozenset({"prim::Print", "prim::tolist", "prim::isinstance"})
"""Every release has them, but not each holds their schemas as text."""
_UNLISTED_NAMESPACES = ("profiler", "sparse", "metal", "vulkan", "mkl", "onednn")


def faults(script: Script, release: Release, file: str) -> Iterator[Finding]:
    yield from _version_faults(script, release, file)
    operators = _refused(sorted(script.bytecode.operators) if script.bytecode else (), release)
    yield from (_refusal(use, release, file) for use in operators)
    reported = {use.name for use in operators}
    for call in _refused(sorted(script.calls), release):
        if not script.bytecode:
            yield _refusal(call, release, file)
        elif call.name not in reported:
            found = _refusal(call, release, file)
            message = f"{found.message} That stops the full interpreter, but not the lite one."
            yield replace(found, severity="warning", message=message)


def _refused(uses: Iterable[Call | Operator], release: Release) -> list[Call | Operator]:
    known = (use for use in uses if use.name.partition("::")[0] in NAMESPACES)
    return [use for use in known if not _serves(release, use)]


def custom_operators(script: Script, file: str) -> Iterator[Finding]:
    names = [
        name
        for name in script.operator_names
        if name.partition("::")[0] not in NAMESPACES and not name.startswith(_UNLISTED_NAMESPACES)
    ]
    if names:
        message = f"It calls {listed(names)}, which LibTorch itself does not define."
        fix = "Link the library that registers each into the app, or export the model without."
        yield _CUSTOM.finding("warning", file, message, fix)


def _version_faults(script: Script, release: Release, file: str) -> Iterator[Finding]:
    version = script.file_version or 0
    if version > release.newest_file_version:
        message = (
            f"Its file format is version {version}, and LibTorch {release.name} reads up to "
            f"{release.newest_file_version}."
        )
        fix = _fix(release, lambda other: version <= other.newest_file_version)
        yield _FORMAT.finding("error", file, message, fix)
    bytecode, known = script.bytecode, release.bytecode_versions
    if bytecode and bytecode.version not in known:
        message = (
            f"Its bytecode is version {bytecode.version}, and the lite interpreter of LibTorch "
            f"{release.name} reads {known[0]} to {known[-1]}."
        )
        fix = _fix(release, lambda other: bytecode.version in other.bytecode_versions)
        yield _BYTECODE.finding("error", file, message, fix)


def _serves(release: Release, use: Call | Operator) -> bool:
    if use.name in _UNLISTED or release.accepts(use):
        return True
    # The loader upgrades an old call that leaves out what has since become required.
    return (
        isinstance(use, Call)
        and any(each.has_room_for(use) for each in release.operators.get(use.name, ()))
        and any(releases()[name].accepts(use) for name in NAMES[: NAMES.index(release.name)])
    )


def _refusal(use: Call | Operator, release: Release, file: str) -> Finding:
    fix = _fix(release, lambda other: other.accepts(use))
    name, signatures = use.name, release.operators.get(use.name, [])
    if isinstance(use, Operator):
        name = f"{name}.{use.overload}" if use.overload else name
        signatures = [each for each in signatures if each.overload == use.overload]
    if not signatures:
        # The tables may lack a built-in of the interpreter, unless one of them has it.
        is_sure = not name.startswith("prim::") or any(
            use.name in other.operators for other in releases().values()
        )
        verdict = "lacks" if is_sure else "is not known to have"
        message = f"It calls {name}, which LibTorch {release.name} {verdict}."
        return _OPERATOR.finding(error_if(is_sure), file, message, fix)
    count = use.positional if isinstance(use, Call) else use.arguments
    passed = f"{count} argument{'s' * (count != 1)}"
    if isinstance(use, Call) and use.keywords:
        passed += f" and {listed(f'{keyword}=' for keyword in use.keywords)}"
    forms = listed(each.text for each in signatures)
    message = f"It calls {name} with {passed}, and LibTorch {release.name} takes {forms}."
    return _ARGUMENTS.finding("error", file, message, fix)


def _fix(release: Release, serves: Callable[[Release], bool]) -> str:
    others = [other.name for other in releases().values() if serves(other)]
    switch = f"Use a LibTorch that can ({', '.join(others)}); or export" if others else "Export"
    return f"{switch} it from PyTorch {release.name}; or {ALTERNATIVE}."
