"""Export takes dynamic sizes to be 2 or more, so it passes over a model's own refusal of 0 or 1."""

import dis
from dataclasses import replace

import sympy
import torch

from torchferry.capture.captured import Captured
from torchferry.capture.compat.dispatch import without_dynamo
from torchferry.capture.compat.symbolic import size_expression
from torchferry.capture.dry_run import unchecked_kernels
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.example_inputs import resized
from torchferry.capture.user_code import site_of


def _is_rejected(method: Captured, symbol: sympy.Symbol, size: int) -> bool:
    """By a `raise` or an `assert` of the user's. Operators have checks of their own."""
    tensors = []
    for node, example in zip(method.aten.inputs.values(), method.examples, strict=True):
        extents = (size_expression(one).subs(symbol, size) for one in node.meta["val"].shape)
        shape = [int(x) if x.is_Integer else n for x, n in zip(extents, example.shape, strict=True)]
        tensors.append(resized(example, [max(extent, 0) for extent in shape]))
    args, kwargs = method.structure.call_with(tensors)
    snapshot = Snapshot(method.eager, method.written, method.footprint)
    try:
        with (
            snapshot,
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            without_dynamo(),
            unchecked_kernels.giving_zeros(),
        ):
            method.eager(*args, **kwargs)
    except Exception as error:
        site = site_of(error)
        return site is not None and site.code.co_code[site.offset] == dis.opmap["RAISE_VARARGS"]
    return False


def without_rejected_sizes(method: Captured) -> Captured:
    """Adds a guard against each."""
    may_raise = any(dis.opmap["RAISE_VARARGS"] in code.co_code[::2] for code in method.footprint)
    guards = [
        sympy.Gt(symbol, 0, evaluate=False) if small == 0 else sympy.Ne(symbol, 1)
        for symbol, size in method.aten.sizes.items()
        for small in range(size.least, 2)
        if may_raise and _is_rejected(method, symbol, small)
    ]
    return replace(method, aten=replace(method.aten, guards=(*method.aten.guards, *guards)))
