"""The test of one entry in the catalogue of models."""

import torch
from torch.utils import _pytree as pytree

import torchferry
from tests.support.oracle import assert_runs_like


@torch.no_grad()
def _assert_can_fail(model, calls):
    inputs = calls.others[0]
    outputs = pytree.tree_leaves(model(**inputs))
    for output in outputs:
        assert 1e-2 < output.abs().max() < 1e3
    for name, traced in calls.traced.items():
        changed = pytree.tree_leaves(model(**inputs | {name: traced}))
        pairs = zip(outputs, changed, strict=True)
        change = max((old - new).abs().max() / old.abs().max() for old, new in pairs)
        assert change > 0.01, f"the model all but ignores {name}"


def check_architecture(architecture):
    model, calls = architecture.build(is_trained=architecture.seeded is None)
    _assert_can_fail(model, calls)
    lib = torchferry.compile(model, (), calls.traced, dynamic_shapes=calls.dynamic_shapes)
    for inputs in calls.others:
        assert_runs_like(lib, model, **inputs)
