"""`hf:ID`: image classifiers, detectors and text encoders from transformers checkpoints."""

import inspect
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from torchferry.errors import Error, UnsupportedError, UsageError
from torchferry.extras import how_to_install
from torchferry.importers.hub import files, images, text
from torchferry.importers.source import Source, suggest_name

_IMAGE = "ImageClassification"
_DETECTION = "ObjectDetection"
_ANSWERING = "QuestionAnswering"
_TEXT_HEADS = ("SequenceClassification", "TokenClassification", _ANSWERING)
_SUPPORTED = (
    "hf: takes image classifiers, DETR and YOLOS detectors, sentence-transformers models, and text "
    "encoders with or without a head that classifies or answers questions; compile_llm and the "
    "command line also take causal language models. For other models, write a file.py:factory "
    "that returns (model, args)"
)


@dataclass(frozen=True)
class Checkpoint:
    location: str
    """A folder or a hub ID."""
    label: str
    """What messages call it."""
    config: Any


@contextmanager
def open_checkpoint(reference: str) -> Iterator[Checkpoint]:
    """Reads only the configuration. Whatever fails in the block is blamed on the checkpoint."""
    label = f"hf:{reference}"
    with reading(label):
        location = _locate(reference)
        yield Checkpoint(location, label, _read_config(location, label))


def title_of(reference: str) -> str:
    """A folder's path is private to this machine, and would make builds differ."""
    folder = Path(reference).expanduser()
    return folder.resolve().name if folder.is_dir() else reference


def name_of(reference: str) -> str:
    return suggest_name(title_of(reference).split("/")[-1])


def load(reference: str) -> Source:
    """Load a hub ID or a local folder. No code from the checkpoint ever runs."""
    with open_checkpoint(reference) as checkpoint:
        location, label, config = checkpoint.location, checkpoint.label, checkpoint.config
        modules = sentence_modules(location)
        task = "" if modules and _reads_text(config) else _task(config, label)
        model = read_model(checkpoint, task, wants_pooler=not modules)
        if task in (_IMAGE, _DETECTION):
            source = images.source(import_transformers(), location, model, label)
        else:
            source = _text_source(location, model, modules, label)
    return replace(
        source,
        name=name_of(reference),
        labels=() if task in ("", _ANSWERING) else _labels(config),
        description=f"{title_of(reference)} ({type(model).__name__})",
    )


def sentence_modules(location: str) -> list[dict[str, Any]]:
    """Those of a sentence-transformers model, unless it is a transformer and no more."""
    modules = files.read_json(location, "modules.json") or []
    kinds = " ".join(str(module["type"]) for module in modules)
    return [] if re.fullmatch(r"sentence_transformers\.\S*\bTransformer", kinds) else modules


def _text_source(location: str, model: Any, modules: list[dict[str, Any]], label: str) -> Source:
    text.check_inputs(model, label)
    tokenizer = text.tokenizer_at(location)
    if modules:
        from torchferry.importers.hub import embedding  # it imports transformers

        module, limit = embedding.embedder(location, modules, model, tokenizer)
        takes_types = False  # it embeds one text at a time
    else:
        limit, takes_types = text.token_limit(model), text.takes_token_types(model, tokenizer)
        module = text.with_inputs_in_order(model, 2 + takes_types)
    args, dynamic_shapes = text.example(model.config, tokenizer, limit, takes_types)
    return Source(module, args, dynamic_shapes=dynamic_shapes)


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise UsageError(f"hf: models need transformers: {how_to_install('hub')}") from error
    return transformers


def _locate(reference: str) -> str:
    if not reference.strip():
        raise UsageError("hf: needs a model ID or a folder, as in hf:microsoft/resnet-50")
    folder = Path(reference).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise UsageError(f"hf:{reference}: the folder has no config.json")
        return str(folder)
    if folder.exists() or folder.is_absolute() or reference.startswith("."):
        raise UsageError(f"hf:{reference}: no such folder")
    return reference


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Hold back transformers' loading report and its bar: what matters in it is raised here."""
    log = import_transformers().utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    except Error:
        raise
    except Exception as error:
        reason = " ".join(str(error).strip().splitlines()[:2]) or type(error).__name__
        raise UsageError(f"{label} cannot be loaded: {reason}") from error
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


def _read_config(location: str, label: str) -> Any:
    transformers = import_transformers()
    try:
        fields, _ = transformers.PreTrainedConfig.get_config_dict(location)
    except OSError as error:
        if Path(location).is_dir():
            raise
        raise UsageError(
            f"{label}: no such folder, and no such model could be fetched from the Hugging Face "
            "hub. Check the spelling and the connection; a private or gated model needs "
            "`hf auth login`"
        ) from error
    kind = fields.get("model_type")
    if _needs_its_own_code(transformers, fields):
        raise UnsupportedError(
            f"{label} brings its own Python code, which torchferry never runs. If you trust "
            "it, load the model in a file.py:factory"
        )
    if kind not in transformers.CONFIG_MAPPING:
        raise UnsupportedError(
            f"{label} is of a kind ({kind or 'unstated'}) that transformers "
            f"{transformers.__version__} does not know. {_SUPPORTED}"
        )
    if fields.get("quantization_config"):
        raise UnsupportedError(f"{label} is quantized; use the checkpoint with float weights")
    return transformers.CONFIG_MAPPING[kind].from_dict(_without_kernel_choices(fields))


def _needs_its_own_code(transformers: Any, fields: dict[str, Any]) -> bool:
    """Checkpoints often keep their code after transformers has taken their classes in. A class of
    another name need not compute the same thing, even where transformers knows the kind."""
    paths = (
        path for key, path in fields.get("auto_map", {}).items() if key.startswith("AutoModel")
    )
    classes = (getattr(transformers, str(path).rpartition(".")[2], None) for path in paths)
    configs = (getattr(one, "config_class", None) for one in classes)
    return any(getattr(one, "model_type", "") != fields.get("model_type") for one in configs)


def _without_kernel_choices(fields: dict[str, Any]) -> dict[str, Any]:
    """attn_implementation and its like may name a hub repository, whose code would be run."""
    return {
        key: _without_kernel_choices(value) if isinstance(value, dict) else value
        for key, value in fields.items()
        if "_implementation" not in key
    }


def _reads_text(config: Any) -> bool:
    return hasattr(config, "vocab_size") and not getattr(config, "is_encoder_decoder", False)


def _task(config: Any, label: str) -> str:
    """The head to load, as in AutoModelFor<task>; empty for a bare text encoder."""
    architecture = (config.architectures or [""])[0]
    head = "".join(re.split("For(?=[A-Z])", architecture, maxsplit=1)[1:])  # not in RoFormer
    if head.startswith(_IMAGE):
        return _IMAGE
    if head == _DETECTION and config.model_type in images.DETECTORS:
        return _DETECTION
    is_encoder = (
        type(config) in import_transformers().MODEL_FOR_MASKED_LM_MAPPING
        and _reads_text(config)
        and not getattr(config, "is_decoder", False)
        and "LMHead" not in architecture
    )
    if is_encoder and head in _TEXT_HEADS:
        return head
    # Pretraining heads are scaffolding: such checkpoints are published for their encoder.
    if is_encoder and head in ("", "MaskedLM", "PreTraining"):
        return ""
    raise UnsupportedError(f"{label} is a {architecture or config.model_type}. {_SUPPORTED}")


def read_model(
    checkpoint: Checkpoint, task: str, dtype: Any = torch.float32, wants_pooler: bool = True
) -> Any:
    config, label = checkpoint.config, checkpoint.label
    loader = getattr(import_transformers(), f"AutoModelFor{task}" if task else "AutoModel")
    config.return_dict = True
    config.use_cache = False
    model, report = loader.from_pretrained(
        checkpoint.location,
        config=config,
        dtype=dtype,
        trust_remote_code=False,
        weights_only=True,
        ignore_mismatched_sizes=True,  # reported below, by name
        output_loading_info=True,
    )
    random = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    pooler = {key for key in report["missing_keys"] if key.startswith("pooler.")}
    if pooler and not task and "add_pooling_layer" in inspect.signature(type(model)).parameters:
        model.pooler = None
        random -= pooler
        if wants_pooler:
            absence = f"{label} has no weights for the pooler, so there is no pooler_output"
            warnings.warn(absence, stacklevel=2)
    if random:
        shown = ", ".join(sorted(random)[:5]) + (", ..." if len(random) > 5 else "")
        raise UsageError(
            f"{label}: {len(random)} of the weights of {type(model).__name__} would be random, "
            f"because the checkpoint lacks them or has them in another shape: {shown}"
        )
    return model.eval()


def _labels(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label.get(index, index)) for index in range(config.num_labels))
