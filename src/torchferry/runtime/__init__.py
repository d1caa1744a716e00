"""What ships with every model: the C runtime and the Python binding to its ABI."""

from pathlib import Path

C_FOLDER = Path(__file__).parent / "c"


def c_sources() -> dict[str, str]:
    """The runtime's C files and headers, by file name."""
    return {path.name: path.read_text("utf-8") for path in sorted(C_FOLDER.glob("*.[ch]"))}
