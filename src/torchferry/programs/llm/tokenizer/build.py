"""A transformers tokenizer as an extension of the library."""

import json
from dataclasses import dataclass
from typing import Any

from torchferry.codegen.literals import c_string
from torchferry.errors import in_brief
from torchferry.programs.llm.tokenizer import (
    c_tables,
    compare,
    pipeline,
    template_inference,
    vocabulary,
)
from torchferry.programs.llm.tokenizer.procedures import INTERFACE, MODULE, ROLES
from torchferry.programs.llm.tokenizer.template import Template
from torchferry.runtime.extension import Extension

_CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


@dataclass(frozen=True)
class TextExtension(Extension):
    template: Template | None = None


def _refuse_settings(tokenizer: Any) -> None:
    """Truncation and padding need no refusal: transformers applies them only when asked to."""
    if tokenizer.split_special_tokens:
        pipeline.refuse("the setting split_special_tokens=True")
    if tokenizer.clean_up_tokenization_spaces and getattr(tokenizer, _CLEANS_BPE, False):
        pipeline.refuse("the setting clean_up_tokenization_spaces=True, forced for BPE")


def extension(tokenizer: Any) -> TextExtension:
    """`tokenizer` is one of transformers'. Raises UnsupportedError for a kind that we lack."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        pipeline.refuse(
            f"the class {type(tokenizer).__name__}, which is not a fast tokenizer of transformers"
        )
    try:
        document = json.loads(backend.to_str())
    except Exception as error:
        pipeline.refuse(f"a step that cannot be saved ({in_brief(error, 1)})")
    _refuse_settings(tokenizer)
    steps = pipeline.read(document)

    template, why_none = None, None
    try:
        template = template_inference.derive(tokenizer)
        fields = template.fields()
    except template_inference.UnsupportedTemplate as refusal:
        why_none = str(refusal)
        fields = {"why_none": c_string(why_none)}
    chat = c_tables.structure("tf_template", "tf_chat", fields)
    controls = template_inference.control_tokens(tokenizer, template) if template else {}
    tables = vocabulary.tables(backend, document, steps, controls)

    unit = f'#include "text_tables.h"\n\n{chat}{tables}'
    facts = {
        "vocabulary": vocabulary.size(document),
        "has_chat": template is not None,
        "no_chat": why_none,
        "roles": list(ROLES),
    }
    module = MODULE.plus({"model_text.c": unit})
    return TextExtension(INTERFACE, INTERFACE.procedures, module, {"text": facts}, template)


def check(tokenizer: Any, built: Extension, run: compare.Run) -> None:
    """Raises MismatchError unless the library that `run` calls agrees with the tokenizer."""
    compiled = compare.Compiled(run)
    compare.check_text(tokenizer, compiled, built.facts["text"]["vocabulary"])
    if isinstance(built, TextExtension) and built.template:
        compare.check_chat(tokenizer, compiled, built.template)
