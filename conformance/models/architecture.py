"""What the catalogue says of one architecture, and how its seeded weights are made."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import nn

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Calls:
    traced: Inputs
    others: Sequence[Inputs]
    """The first has the traced shapes, and other values in every input."""
    text: str
    dynamic_shapes: Any = None


@dataclass(frozen=True)
class Architecture:
    name: str
    task: str
    seeded: Callable[[], nn.Module] | None
    calls: Callable[[Any, str | None], Calls]
    """Takes the model, and the checkpoint if it is the trained one."""
    checkpoint: str | None = None
    load: Callable[[str], nn.Module] | None = None

    def build(self, is_trained: bool) -> tuple[nn.Module, Calls]:
        torch.manual_seed(0)
        if is_trained and self.load and self.checkpoint:
            model = self.load(self.checkpoint).eval()
            return model, self.calls(model, self.checkpoint)
        assert self.seeded, f"{self.name} has only a trained form"
        model = self.seeded().eval()
        calls = self.calls(model, None)
        _calibrate(model, calls)
        return model, calls


@torch.no_grad()
def _calibrate(model: nn.Module, calls: Calls) -> None:
    """Fresh weights hide faults: norms are the identity, biases are zero, attention is uniform,
    and a deep stack shrinks its input to nothing."""
    for name, parameter in model.named_parameters():
        if math.prod(sorted(parameter.shape)[:-1]) > 1:
            parameter.normal_(std=(parameter.numel() / max(len(parameter), 2)) ** -0.5)
        elif "bias" in name or "token" in name:
            parameter.normal_(std=0.2)
        else:
            parameter.uniform_(0.5, 1.5)
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):  # DETR's frozen norms keep these
            buffer.uniform_(0.5, 1.5).sub_(int(name.endswith("mean")))
    if norms := [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]:
        # On both noise and a photograph: fitted to one, a deep stack blows the other up.
        both = {name: torch.cat([x, calls.others[0][name]]) for name, x in calls.traced.items()}
        with ExitStack() as hooks:
            for norm in norms:
                hooks.enter_context(norm.register_forward_pre_hook(_adopt_statistics))
            model(**both)


def _adopt_statistics(norm: Any, args: Any) -> None:
    channels = args[0].transpose(0, 1).flatten(1)
    norm.running_mean.copy_(channels.mean(1))
    norm.running_var.copy_(channels.var(1, correction=0) + 0.1)


@dataclass(frozen=True)
class Transformers:
    """A class of the transformers package, and a small configuration of it."""

    class_name: str
    small: dict[str, Any] = field(default_factory=dict)

    def seeded(self) -> nn.Module:
        kind = getattr(transformers, self.class_name)
        return _without_cache(kind(kind.config_class(**self.small)))

    def load(self, checkpoint: str) -> nn.Module:
        kind = getattr(transformers, self.class_name)
        return _without_cache(kind.from_pretrained(checkpoint, dtype=torch.float32))

    def entry(
        self,
        name: str,
        task: str,
        calls: Callable[[Any, str | None], Calls],
        checkpoint: str | None = None,
    ) -> Architecture:
        return Architecture(name, task, self.seeded, calls, checkpoint, self.load)


def _without_cache(model: nn.Module) -> nn.Module:
    """A key-value cache in the output is no tensor, and export refuses it."""
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if config is not None:
            config.use_cache = False
    return model


ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}
ENCODER_AND_DECODER = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 56 for side in ("encoder", "decoder")},
}
