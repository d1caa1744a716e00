"""Causal language models, which generate text."""
