"""A sentence-transformers checkpoint: its encoder, then the modules that modules.json lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from posixpath import join
from typing import Any, NoReturn

import torch
from transformers.modeling_utils import load_state_dict
from transformers.utils.generic import ModelOutput

from torchferry.errors import UnsupportedError, UsageError
from torchferry.importers.hub import files, text

Json = dict[str, Any]
_EMBEDDING = "sentence_embedding"
_ENCODER_FILES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_USUAL_ENCODER: Json = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_HARMLESS_TO_ENCODER = ("max_seq_length", "do_lower_case", "unpad_inputs")


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(
        f"the sentence-transformers model has {what}, which hf: cannot follow. "
        "Write a file.py:factory that returns (model, args)"
    )


def _mean(tokens: torch.Tensor, weights: torch.Tensor, power: float = 1) -> torch.Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power


def _first(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return tokens.gather(1, mask.argmax(1, keepdim=True).expand(-1, -1, tokens.shape[2]))[:, 0]


# From [text, token, depth] and a mask of [text, token, 1]. Padding may be on either side.
# In the order in which several are joined, each with its flag in older files.
_POOLINGS: dict[str, tuple[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]] = {
    "cls": ("cls_token", _first),
    "max": ("max_tokens", lambda x, mask: x.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x, mask: _mean(x, mask, 0.5)),
    "weightedmean": ("weightedmean_tokens", lambda x, mask: _mean(x, mask * mask.cumsum(1))),
    "lasttoken": ("lasttoken", lambda x, mask: _first((x * mask).flip(1), mask.flip(1))),
}


def _pooling_modes(fields: Json) -> list[str]:
    flags = {f"pooling_mode_{flag}": mode for mode, (flag, _) in _POOLINGS.items()}
    unknown = [
        key for key in fields.keys() - flags if key.startswith("pooling_mode_") and fields[key]
    ]
    stated = fields.get("pooling_mode") or [flags[key] for key in flags if fields.get(key)]
    modes = [stated] if isinstance(stated, str) else list(stated) or ["mean"]
    for mode in (*unknown, *modes):
        if mode not in _POOLINGS:
            _refuse(f"the pooling mode {mode}")
    return modes


class _Dense(torch.nn.Module):
    def __init__(self, fields: Json) -> None:
        super().__init__()
        sizes = fields["in_features"], fields["out_features"]
        self.linear = torch.nn.Linear(*sizes, bias=fields.get("bias", True))
        name = fields.get("activation_function", "torch.nn.Tanh")
        kind = getattr(torch.nn, name.rpartition(".")[2], None)
        if not name.startswith("torch.nn.") or not isinstance(kind, type):
            _refuse(f"the activation {name}")
        self.activation_function = kind()
        self.residual: torch.nn.Module | None = None
        if fields.get("use_residual"):
            is_square = sizes[0] == sizes[1]
            self.residual = torch.nn.Identity() if is_square else torch.nn.Linear(*sizes, False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.activation_function(self.linear(x))
        return result if self.residual is None else result + self.residual(x)


class _LayerNorm(torch.nn.Sequential):
    def __init__(self, fields: Json) -> None:
        super().__init__()
        self.norm = torch.nn.LayerNorm(fields["dimension"])


class _Normalize(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=-1)


_AFTER_POOLING: dict[str, Callable[[Json], torch.nn.Module]] = {
    "Dense": _Dense,
    "LayerNorm": _LayerNorm,
    "Normalize": lambda _: _Normalize(),
    "Dropout": lambda _: torch.nn.Identity(),
}


def _kind(module: Json) -> str:
    """The package has moved its classes about, and kept their names."""
    name = str(module["type"])
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _settings(location: str, module: Json) -> Json:
    """A module with no folder has no settings: the config.json at the top is the encoder's."""
    path = module["path"]
    return (files.read_json(location, join(path, "config.json")) if path else None) or {}


def _step(location: str, module: Json) -> torch.nn.Module:
    fields, kind = _settings(location, module), _kind(module)
    for key in ("module_input_name", "module_output_name"):
        if fields.get(key) not in (None, _EMBEDDING):
            _refuse(f"a {kind} module with {key}={fields[key]!r}")
    with torch.random.fork_rng():
        step = _AFTER_POOLING[kind](fields)
    if step.state_dict():
        names = (join(module["path"], name) for name in ("model.safetensors", "pytorch_model.bin"))
        path = next(filter(None, (files.find(location, name) for name in names)), None)
        if path is None:
            raise UsageError(f"the checkpoint lacks the weights of its module {module['path']}")
        step.load_state_dict(load_state_dict(str(path), weights_only=True))
    return step


def _encoder_settings(location: str) -> Json:
    configs = (files.read_json(location, f"sentence_{x}_config.json") for x in _ENCODER_FILES)
    fields: Json = next(filter(None, configs), {})
    for key, value in fields.items():
        if value and key not in _HARMLESS_TO_ENCODER and value != _USUAL_ENCODER.get(key):
            _refuse(f"the setting {key}={value!r}")
    return fields


@dataclass
class EmbeddingOutput(ModelOutput):
    last_hidden_state: torch.Tensor | None = None
    embedding: torch.Tensor | None = None


class SentenceEmbedder(torch.nn.Module):
    def __init__(
        self,
        encoder: torch.nn.Module,
        modes: Sequence[str],
        steps: Sequence[torch.nn.Module],
        width: int | None,
    ) -> None:
        super().__init__()
        self.encoder, self.steps = encoder, torch.nn.Sequential(*steps)
        self.modes, self.width = tuple(modes), width

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> EmbeddingOutput:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None].to(tokens.dtype)
        pooled = torch.cat([_POOLINGS[mode][1](tokens, mask) for mode in self.modes], -1)
        return EmbeddingOutput(tokens, self.steps(pooled)[:, : self.width])


def _check_order(modules: Sequence[Json]) -> None:
    for at, module in enumerate(modules):
        expected = (["Transformer"], ["Pooling"], _AFTER_POOLING)[min(at, 2)]
        if _kind(module) not in expected:
            _refuse(f"the module {module['type']} where {' or '.join(expected)} is expected")
    if modules[0]["path"]:
        _refuse(f"its encoder in the folder {modules[0]['path']}")


def _token_limit(location: str, encoder: Any, tokenizer: Any) -> int:
    """That at which sentence-transformers cuts a text."""
    fields = _encoder_settings(location)
    if fields.get("do_lower_case") and tokenizer and tokenizer("Ferry") != tokenizer("ferry"):
        _refuse("do_lower_case, with a tokenizer that keeps capitals")
    stated = fields.get("max_seq_length") or getattr(tokenizer, "model_max_length", None)
    limit = text.token_limit(encoder)
    return min(limit, int(stated or limit))


def embedder(
    location: str, modules: Sequence[Json], encoder: Any, tokenizer: Any
) -> tuple[SentenceEmbedder, int]:
    """The model, and the most tokens that it takes."""
    _check_order(modules)
    pooling = _settings(location, modules[1])
    if not pooling:
        raise UsageError(f"the checkpoint lacks the config.json of its module {modules[1]['path']}")
    fields = files.read_json(location, "config_sentence_transformers.json") or {}
    prompts = fields.get("prompts") or {}
    # A library takes ids, so it could not tell whether a prompt is there, or where it ends.
    if prompts.get(fields.get("default_prompt_name")):
        _refuse("a default_prompt_name, whose prompt goes before every text")
    if any(prompts.values()) and not pooling.get("include_prompt", True):
        _refuse("prompts that its pooling leaves out (include_prompt is false)")
    steps = [_step(location, module) for module in modules[2:]]
    model = SentenceEmbedder(encoder, _pooling_modes(pooling), steps, fields.get("truncate_dim"))
    return model.eval(), _token_limit(location, encoder, tokenizer)
