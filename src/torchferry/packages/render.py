"""The templates of a kind of package."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from torchferry.backends import BACKENDS, Backend
from torchferry.bindings import render


def backend_of(description: Mapping[str, Any]) -> Backend:
    return BACKENDS[description.get("backend", "cpu")]


class Templates(render.Templates):
    """The folder `templates` of a Python package. They may also include the shared ones here."""

    def __init__(self, package: str) -> None:
        folders = (resources.files(one) / "templates" for one in (package, __package__))
        super().__init__([Path(str(folder)) for folder in folders], {"backend": backend_of})
