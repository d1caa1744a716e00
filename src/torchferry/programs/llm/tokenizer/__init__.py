"""Hugging Face tokenizers and chat templates, compiled to tables for the C in c/."""

from torchferry.programs.llm.tokenizer.build import check, extension

__all__ = ["check", "extension"]
