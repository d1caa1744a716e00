"""Tells which checkpoints are for `compile_llm`, before their weights are read."""

from pathlib import Path

from torchferry.importers import hub
from torchferry.importers.source import suggest_name


def language_model_name(reference: str) -> str | None:
    """The name for a hub ID or a folder that holds a causal language model; otherwise None."""
    transformers = hub.import_transformers()
    label, location = f"hf:{reference}", hub.locate(reference)
    with hub.quiet(transformers), hub.reading(label):
        config = hub.read_config(transformers, location, label)
        if hub.sentence_modules(location):  # some embedders are built on a causal model
            return None
    if config.architectures:
        is_causal = config.architectures[0].endswith(("ForCausalLM", "LMHeadModel"))
    else:
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder
    folder = Path(location)
    title = folder.resolve().name if folder.is_dir() else folder.name
    return suggest_name(title) if is_causal else None
