"""Turns whatever a command raises into one message and an exit status."""

import traceback
import warnings
from collections.abc import Sequence

import typer

from torchferry import terminal
from torchferry.errors import Error, UsageError, in_brief

_FAILED, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130


def status_of(app: typer.Typer, arguments: Sequence[str]) -> int:
    # Read here, since it may stand before or after the command's name.
    debug = "--debug" in arguments
    try:
        with warnings.catch_warnings():
            if not debug:
                _show_warnings_briefly()
            status = typer.main.get_command(app).main(
                list(arguments) or ["--help"], prog_name="torchferry", standalone_mode=False
            )
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    except Exception as error:
        if debug:
            terminal.complain("debug", traceback.format_exc())
        return _report(error)
    if status == _INTERRUPTED:
        terminal.complain("error", "interrupted")
    return int(status or 0) if arguments else _WRONG_USAGE


def _report(error: Exception) -> int:
    if isinstance(error, typer.TyperException):
        terminal.complain("error", f"{error.format_message()}\nSee `torchferry COMMAND --help`.")
        return _WRONG_USAGE
    if isinstance(error, Error | OSError):
        terminal.complain("error", str(error))
        return _WRONG_USAGE if isinstance(error, UsageError) else _FAILED
    terminal.complain("error", f"{in_brief(error)}\n--debug shows the traceback.")
    return _FAILED


def _show_warnings_briefly() -> None:
    """Deprecations inside torch and transformers are nothing that the user can act on."""
    for category in (DeprecationWarning, FutureWarning):
        warnings.simplefilter("ignore", category)
    warnings.showwarning = lambda message, *_, **__: terminal.complain("warning", str(message))
