"""What a Python package adds for a library that does more than run methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Speciality:
    module: str = "model"
    model: str = "Model"
    """The class in `module` that `load` returns. The stubs add the compiled methods to it."""
    files: Sequence[str] = ()
    """By path in torchferry. They become modules of the package's `_runtime`."""
    exports: Mapping[str, str] = field(default_factory=dict)
    """Further public names, and their modules."""
    readme: str | None = None
    """A template that holds a section of the README."""


_BY_DESCRIPTION_KEY: dict[str, Speciality] = {
    "training": Speciality(
        "training_model",
        "TrainingModel",
        files=("training", "training_model"),
        readme="training.md.jinja",
    ),
    "llm": Speciality(
        "language_model",
        "LanguageModel",
        files=("llm", "language_model"),
        exports={"Generation": "llm"},
        readme="language.md.jinja",
    ),
    "pyro": Speciality(
        "pyro_model",
        "PyroModel",
        files=(
            *("pyro", "pyro_fits"),
            *("convert", "long_calls"),
            "pyro_model",
        ),
        exports=dict.fromkeys(
            ("ConvergenceWarning", "Fit", "NutsFit", "Prediction", "SviFit"), "pyro_fits"
        ),
        readme="pyro.md.jinja",
    ),
}


def speciality_of(description: Mapping[str, Any]) -> Speciality:
    found = (one for key, one in _BY_DESCRIPTION_KEY.items() if key in description)
    return next(found, Speciality())
