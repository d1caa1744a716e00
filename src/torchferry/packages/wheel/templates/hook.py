"""PyInstaller's hook. It follows imports only, and would miss the library and the weights."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

binaries = [(str(file), _PACKAGE.name) for file in _PACKAGE.glob("*_torchferry.*")]
datas = [(str(file), _PACKAGE.name) for file in _PACKAGE.glob("*.bin")]
