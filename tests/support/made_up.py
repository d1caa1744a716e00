"""A library with a made-up procedure, for which no binding has a hand-written part."""

import functools
from pathlib import Path

import pytest
import torch

import torchferry
from torchferry.programs import plain
from torchferry.runtime import schema
from torchferry.runtime.extension import Extension

UNIT = schema.Enum("unit", ("words", "bytes"))
COUNT = schema.Procedure(
    "tally.count",
    [
        schema.text("word", "Any text"),
        schema.integer("times", "", 1, 9, default=1, fact="tally.times"),
        schema.tensor("values", "", "float32", 3),
        schema.real("scale", "", 0, 10, default=0.5),
        schema.flag("negate", "", default=False),
        schema.choice("unit", "", UNIT, default="bytes"),
        schema.texts(schema.text("others", ""), "other_ends", "n", default=()),
    ],
    [
        schema.integer("total", ""),
        schema.choice("unit", "", UNIT),
        schema.text("echo", ""),
        schema.tensor("scaled", "", "float32", 3),
    ],
    'Counts """things""".',
    method="tally",
)
INTERFACE = schema.Interface("tally", [COUNT])


@functools.cache
def tallies_library():
    module = INTERFACE.c_module([Path(__file__).with_suffix(".c")])
    extension = Extension(INTERFACE, [COUNT], module, {"tally": {"times": 2}})
    recipe = plain.Recipe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain, "Recipe", lambda **parts: recipe(**parts, extensions=[extension]))
        return torchferry.compile(torch.nn.ReLU(), (torch.ones(2),), name="tallies")
