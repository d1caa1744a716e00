"""A made-up kind of program with one procedure, for which no binding has a hand-written part."""

import functools
from pathlib import Path

import torch

from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.options import Options
from torchferry.artifact.session import Session
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method, capture
from torchferry.check.eager import EagerChecker
from torchferry.lower import DECOMPOSITIONS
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


@torch_lock()
def compile_tally(model, args, name, method="forward"):
    methods = capture(model, {method: Method(args)}, DECOMPOSITIONS)
    module = INTERFACE.c_module([Path(__file__).with_suffix(".c")])
    recipe = Recipe(
        methods=methods,
        extensions=[Extension(INTERFACE, [COUNT], module, {"tally": {"times": 2}})],
        checker=EagerChecker(methods),
        session=Session,
    )
    return build(recipe, Options(name=name))


@functools.cache
def tallies_library():
    return compile_tally(torch.nn.ReLU(), (torch.ones(2),), "tallies")
