"""Tells a model that was left in training mode from one that draws on purpose."""

import contextlib
from typing import Any

import torch
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.wrapper import Traceable
from torchferry.check.precision import precision_of
from torchferry.check.rng_replay import library_rng, random_calls
from torchferry.errors import UnsupportedError
from torchferry.importers.torchscript import Scripted
from torchferry.lower.refusals import origin_of

_LIKE_DROPOUT = ("dropout", "bernoulli.p", "rrelu", "attention")
_ADVICE = "call model.eval() before you compile, export or trace it"


def _draw_count(method: Captured, evaluated: list[torch.nn.Module]) -> int | None:
    args, kwargs = method.structure.call_with([x.clone() for x in method.examples])
    with Snapshot(method.eager, method.written), torch.no_grad(), contextlib.suppress(Exception):
        for module in evaluated:
            module.training = False
        with library_rng() as rng, precision_of(method.aten):
            method.eager(*args, **kwargs)
        return rng.count
    return None


def _draws_for_training(method: Captured) -> bool:
    """A layer that was put back in training mode, within a model that is not, is meant to be."""
    eager: Any = method.eager
    roots = [eager.model] if hasattr(eager, "model") else list(eager.called.children())
    training = [part for root in roots if root.training for part in root.modules()]
    return bool(training) and _draw_count(method, []) != _draw_count(method, training)


def _has_fixed_mode(part: torch.nn.Module) -> bool:
    """Exporting or tracing writes the mode into the graph."""
    return isinstance(part, Scripted | fx.GraphModule | torch.export.UnflattenedModule)


def _refusal(node: fx.Node, subject: str, otherwise: str) -> UnsupportedError:
    origin = origin_of(node)
    where = f" at {origin.source}" if origin.source else ""
    return UnsupportedError(
        f"the model {subject}, and draws random numbers in {origin.operator}{where};\n"
        f"{_ADVICE}. To keep dropout on, {otherwise}"
    )


def _check_batch_norms(method: AtenMethod) -> None:
    """Such a batch norm would compile, and give each input an answer that depends on its batch."""
    for path, update in method.updates.items():
        is_copy = update.target is torch.ops.aten.copy.default
        source = update.all_input_nodes[-1] if is_copy else update
        sources = "".join(str(node.target) for node in source.all_input_nodes)
        if "batch_norm" in sources:
            raise UnsupportedError(
                f"the model is in training mode: each call would change {path};\n{_ADVICE}"
            )


def check_eval_mode(method: Captured) -> None:
    _check_batch_norms(method.aten)
    calls = random_calls(method.aten)
    suspects = [n for n in calls if any(word in str(n.target) for word in _LIKE_DROPOUT)]
    if calls and isinstance(method.eager, Traceable) and _draws_for_training(method):
        otherwise = "use F.dropout(x, p, training=True)"
        raise _refusal((suspects or calls)[0], "is in training mode", otherwise)
    if suspects and any(map(_has_fixed_mode, method.eager.modules())):
        otherwise = "compile the Python module itself"
        raise _refusal(suspects[0], "seems to have been exported in training mode", otherwise)
