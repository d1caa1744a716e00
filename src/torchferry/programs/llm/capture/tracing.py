"""Traces a causal language model as `forward(ids, start) -> logits`."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from torchferry.capture.assignments import with_assignments_written
from torchferry.capture.captured import Captured, label
from torchferry.capture.compat import export as private
from torchferry.capture.compat.export import pytree
from torchferry.capture.compat.shape_fixes import mending
from torchferry.capture.decompositions import Decompositions, decomposed
from torchferry.capture.dry_run.eager_path import Watch, traced_as_in_eager
from torchferry.capture.dry_run.hidden_state import refuse_hidden_state
from torchferry.capture.dry_run.runner import Rehearsal
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.export import explained
from torchferry.capture.wrapper import Traceable
from torchferry.errors import Error, UnsupportedError, UsageError, in_brief
from torchferry.programs.llm.capture.modules import Decoder, Reference

_READ_MATRICES_AS_THEY_ARE = ("aten.linear.default", "aten.addmm.default", "aten.embedding.default")


def _weight(node: fx.Node, traced: torch.Tensor, decoder: Decoder) -> torch.Tensor:
    original = decoder.originals.get(traced.data_ptr())
    if original is None:
        return traced
    stays_half = all(str(user.target) in _READ_MATRICES_AS_THEY_ARE for user in node.users)
    return original if stays_half else original.float()


def _rehearsed(reference: Reference, ids: torch.Tensor) -> Rehearsal:
    try:
        rehearsal = Rehearsal(reference, lambda own: reference.logits(own[0], 1), [ids], {})
    except Error:
        raise
    except Exception as error:
        raise UsageError(f"the model fails in transformers: {in_brief(error)}") from error
    refuse_hidden_state([rehearsal], [])
    return rehearsal


def capture_decoder(
    model: Any, context: int, chunk: int, decompositions: Decompositions
) -> Captured:
    """The result's `eager` is a `Reference`."""
    decoder, name = Decoder(model, context), type(model).__name__
    traceable = Traceable(decoder)
    args = (torch.zeros(2, dtype=torch.int64), torch.zeros((), dtype=torch.int64))
    lengths = {0: torch.export.Dim("n", min=1, max=chunk)}
    reference = Reference(model)
    rehearsal = _rehearsed(reference, args[0])

    def export(watch: Watch) -> ExportedProgram:
        with explained(name), torch.no_grad(), Snapshot(traceable, (), rehearsal.footprint):
            traceable.run = functools.partial(with_assignments_written, traceable, watch)
            with private.sequences_defined_by(decompositions), mending():
                program = torch.export.export(
                    traceable, args, dynamic_shapes=(lengths, None), strict=False
                )
            return decomposed(program, decompositions)

    program = traced_as_in_eager(rehearsal, export)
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
    return replace(traced, aten=aten, structure=structure, eager=reference)
