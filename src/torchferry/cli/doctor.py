"""`torchferry doctor`: its arguments. Nothing slow is imported here."""

from pathlib import Path
from typing import Annotated

import typer

from torchferry import targets as known_targets
from torchferry.errors import UsageError


def doctor(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            help="A wheel, folder, library, framework, app, .aar or TorchScript file.",
        ),
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            metavar="TARGET",
            help="A target, a group such as ios, or host. Repeatable. Default: what PATH is for.",
        ),
    ] = None,
    min_os: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="The app's oldest system, API level or glibc."),
    ] = None,
    symbols: Annotated[
        list[str] | None,
        typer.Option(
            "--symbol", metavar="NAME", help="A symbol that the app looks up. Repeatable."
        ),
    ] = None,
    libraries: Annotated[
        list[str] | None,
        typer.Option("--library", metavar="NAME", help="A library that the app opens. Repeatable."),
    ] = None,
    tree: Annotated[
        bool, typer.Option("--tree", help="Print a long dependency tree whole.")
    ] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Point Mach-O libraries at bundled copies first.")
    ] = False,
    libtorch: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Check TorchScript against LibTorch 1.9 to 2.1."),
    ] = None,
    packages: Annotated[
        list[str] | None,
        typer.Option("--package", metavar="NAME", help="Show which wheels exist. Repeatable."),
    ] = None,
    requirements: Annotated[
        list[Path] | None,
        typer.Option(
            "--requirement", "-r", metavar="FILE", help="The same for a requirements file."
        ),
    ] = None,
    pythons: Annotated[
        list[str] | None,
        typer.Option(
            "--python", metavar="VERSION", help="A Python that needs the wheels. Repeatable."
        ),
    ] = None,
    env: Annotated[
        bool, typer.Option("--env", help="Check that extension modules can be built here.")
    ] = False,
    interpreter: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="The Python for --env. Default: this one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Say why PATH will not load, without loading it."""
    from torchferry.cli.doctor_output import show
    from torchferry.doctor import Options, Report, audit, repair
    from torchferry.doctor.libtorch.releases import release_name

    options = Options(
        targets=_target_names(targets or []),
        minimum_os=_version(min_os),
        symbols=_items(symbols),
        libraries=_items(libraries),
        whole_tree=tree,
        libtorch=None if libtorch is None else release_name(libtorch),
    )
    if libtorch and not paths:
        raise UsageError("--libtorch needs the PATH of a model, or of an app that holds one")
    if (fix or symbols or libraries) and not paths:
        raise UsageError("--fix, --symbol and --library need the PATH of a package")
    if pythons and not (packages or requirements):
        raise UsageError("--python goes with --package or -r; --env takes --interpreter")
    if interpreter and not env:
        raise UsageError("--interpreter goes with --env")
    reports: list[Report] = []
    if paths:
        paths = list(dict.fromkeys(path.expanduser() for path in paths))
        if fix:
            reports.append(repair(paths, options))
        reports.append(audit(paths, options))
    if packages or requirements:
        from torchferry.doctor.index.survey import survey

        reports.append(survey(packages or [], requirements or [], _items(pythons), options))
    if env:
        from torchferry.doctor.environment.audit import audit_environment

        reports.append(audit_environment(interpreter))
    if not reports:
        raise UsageError("give the PATH of something to examine, or --package, -r or --env")
    show(reports, as_json)
    raise typer.Exit(1 if any(report.errors for report in reports) else 0)


def _items(given: list[str] | None) -> tuple[str, ...]:
    """An option may be repeated, or list several with commas between."""
    pieces = (text.strip().removesuffix(",").split(",") for text in given or ())
    return tuple(item.strip() for items in pieces for item in items)


def _target_names(given: list[str]) -> tuple[str, ...]:
    names = tuple(map(str.lower, _items(given)))
    if names:
        known_targets.resolve(names)
    return names


def _version(text: str | None) -> tuple[int, ...] | None:
    from torchferry.doctor.platforms import parse_version

    version = parse_version(text and text.strip())
    if text is not None and version is None:
        raise UsageError(f"--min-os takes a version such as 12, 10.15 or 24, not {text!r}")
    return version
