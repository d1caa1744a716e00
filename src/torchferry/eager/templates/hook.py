"""PyInstaller's hook. It would miss the library, and the modules that load on first use."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

binaries = [(str(file), _PACKAGE.name) for file in _PACKAGE.glob("*_torchferry.*")]
hiddenimports = [
    ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in _PACKAGE.rglob("*.py")
    if file.parent.name != "_pyinstaller"
]
