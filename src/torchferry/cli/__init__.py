"""The `torchferry` command."""

import signal
import sys

from torchferry.cli.app import run_command

__all__ = ["main"]


def main() -> None:
    # Being told to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run_command(sys.argv[1:]))
