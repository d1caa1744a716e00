"""A transformers model as the method `forward(ids, start)`: once to trace, and once to trust."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch

from torchferry.capture.compat.dispatch import RewritingArguments
from torchferry.capture.compat.modules import set_attention
from torchferry.capture.kv_cache import POSITIONS
from torchferry.errors import UnsupportedError
from torchferry.halves import is_half, widened
from torchferry.programs.llm.capture import attention


def _twin(model: Any, implementation: str, matrix: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy in evaluation mode. Its weights are the model's own, if those are float32; half
    matrices go through `matrix`, and other half tensors are widened."""
    replaced: dict[int, Any] = {id(b): widened(b).clone() for b in model.buffers()}
    for weight in model.parameters():
        own = weight.detach()
        own = matrix(own) if is_half(own) and own.dim() == 2 else widened(own)
        replaced[id(weight)] = torch.nn.Parameter(own, requires_grad=False)
    twin = copy.deepcopy(model, replaced).eval()
    set_attention(twin.config, implementation)
    return twin


def _hold_frequencies(model: Any) -> None:
    """These kinds of rotation change only past a length that the context never reaches."""
    for module in model.modules():
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            module.rope_type, module.inv_freq = "default", module.original_inv_freq.clone()


def _last_logits(model: Any, ids: torch.Tensor, count: int, **inputs: Any) -> torch.Tensor:
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = count
    outputs = model(
        input_ids=ids[None],
        attention_mask=torch.ones_like(ids)[None],
        use_cache=False,
        output_attentions=False,
        output_hidden_states=False,
        return_dict=True,
        **inputs,
    )
    logits: torch.Tensor = outputs.logits[0]
    return logits


class Decoder(torch.nn.Module):
    """Only for tracing, which is in float32: a half matrix is stood in for by untouched memory."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        self.originals: dict[int, torch.Tensor] = {}
        """By the address of their stand-ins."""
        self.lm, self.context = _twin(model, attention.IMPLEMENTATION, self._stand_in), context
        _hold_frequencies(self.lm)

    def _stand_in(self, matrix: torch.Tensor) -> torch.Tensor:
        stand_in = torch.empty(matrix.shape, dtype=torch.float32)
        self.originals[stand_in.data_ptr()] = matrix
        return stand_in

    def forward(self, ids: torch.Tensor, start: torch.Tensor) -> dict[str, torch.Tensor]:
        name, positions = type(self.lm).__name__, POSITIONS(ids, start, self.context)
        step = attention.Step(name, positions, self.context)
        with attention.attending(step):
            logits = _last_logits(self.lm, ids, 1, position_ids=positions[None])
        layers = getattr(self.lm.config.get_text_config(), "num_hidden_layers", 1)
        if step.layers < layers:
            raise UnsupportedError(
                f"only {step.layers} of the {layers} layers of {name} use transformers' attention "
                "interface; compile_llm keeps no other state between tokens"
            )
        return {"logits": logits[-1]}


class Reference(torch.nn.Module):
    """transformers' own forward, in float32. It has no cache, and runs over all tokens so far."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.lm = _twin(model, "eager", lambda matrix: matrix)
        self.history = torch.zeros(0, dtype=torch.int64)

    def logits(self, ids: torch.Tensor, count: int) -> torch.Tensor:
        """Those of the last `count` tokens."""
        with torch.no_grad(), RewritingArguments(widened):
            return _last_logits(self.lm, ids, count)[-count:]

    def forward(self, ids: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        if start > len(self.history):
            raise ValueError(f"start is {int(start)}, but {len(self.history)} tokens came before")
        self.history = torch.cat([self.history[: int(start)], ids])
        return self.logits(self.history, 1)[0]
