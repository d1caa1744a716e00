"""Traces a causal language model as `forward(ids, start) -> logits`."""

from dataclasses import replace
from typing import Any

import torch
from torch import fx

from torchferry.capture.captured import Captured
from torchferry.capture.compat import pytree
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.dry_run.hidden_state import HiddenState
from torchferry.capture.dry_run.runner import DryRun
from torchferry.capture.export import Method, exported
from torchferry.capture.wrapper import Traceable
from torchferry.errors import UnsupportedError, UsageError, in_brief, reraised
from torchferry.programs.llm.capture.modules import Decoder, Reference

_READ_MATRICES_AS_THEY_ARE = ("aten.linear.default", "aten.addmm.default", "aten.embedding.default")


def _weight(node: fx.Node, traced: torch.Tensor, decoder: Decoder) -> torch.Tensor:
    original = decoder.originals.get(traced.data_ptr())
    if original is None:
        return traced
    stays_half = all(str(user.target) in _READ_MATRICES_AS_THEY_ARE for user in node.users)
    return original if stays_half else original.float()


def capture_decoder(
    model: Any, context: int, chunk: int, decompositions: Decompositions
) -> Captured:
    """The result's `eager` is a `Reference`."""
    decoder, name = Decoder(model, context), type(model).__name__
    args = (torch.zeros(2, dtype=torch.int64), torch.zeros((), dtype=torch.int64))
    call = Method(args, dynamic_shapes=({0: torch.export.Dim("n", min=1, max=chunk)}, None))
    reference = Reference(model)
    with reraised(UsageError, "the model fails in transformers: ", in_brief):
        dry_run = DryRun(reference, lambda own: reference.logits(own[0], 1), [args[0]], {})
    HiddenState([dry_run]).refuse_all_but([])
    traced = exported("forward", Traceable(decoder), call, dry_run, decompositions, title=name)
    if traced.aten.updates:
        raise UnsupportedError(
            f"each call of {name} changes {', '.join(traced.aten.updates)}; "
            "compile_llm keeps no state but attention's"
        )
    stored = {
        node: (path, _weight(node, tensor, decoder))
        for node, (path, tensor) in traced.aten.stored.items()
    }
    aten = replace(traced.aten, stored=stored, widens_halves=bool(decoder.originals))
    # The dictionary was only to name the output.
    structure = replace(traced.structure, result_spec=pytree.tree_structure(0))
    return replace(traced, aten=aten, structure=structure, eager=reference)
