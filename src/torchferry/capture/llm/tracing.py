"""Traces a causal language model as `forward(ids, start) -> logits`."""

from dataclasses import replace
from typing import Any

import torch
from torch import fx

from torchferry.capture import private
from torchferry.capture.decomposing import Departures, decomposed
from torchferry.capture.export import explained
from torchferry.capture.labelling import Captured, label
from torchferry.capture.llm.modules import Decoder, Reference
from torchferry.capture.mending import mending
from torchferry.capture.private import pytree
from torchferry.capture.traceable import Traceable
from torchferry.errors import UnsupportedError

_READ_MATRICES_AS_THEY_ARE = ("aten.linear.default", "aten.addmm.default", "aten.embedding.default")


def _weight(node: fx.Node, traced: torch.Tensor, decoder: Decoder) -> torch.Tensor:
    original = decoder.originals.get(traced.data_ptr())
    if original is None:
        return traced
    stays_half = all(str(user.target) in _READ_MATRICES_AS_THEY_ARE for user in node.users)
    return original if stays_half else original.float()


def capture_decoder(model: Any, context: int, chunk: int, departures: Departures) -> Captured:
    """The result's `eager` is a `Reference`."""
    decoder, name = Decoder(model, context), type(model).__name__
    traceable = Traceable(decoder)
    args = (torch.zeros(2, dtype=torch.int64), torch.zeros((), dtype=torch.int64))
    lengths = {0: torch.export.Dim("n", min=1, max=chunk)}
    with explained(name), torch.no_grad():
        with private.sequences_defined_by(departures), mending():
            program = torch.export.export(
                traceable, args, dynamic_shapes=(lengths, None), strict=False
            )
        program = decomposed(program, departures)
    traced = label("forward", program, traceable, (args, {}), {id(args[0]): lengths}, [])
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
    return replace(traced, aten=aten, structure=structure, eager=Reference(model))
