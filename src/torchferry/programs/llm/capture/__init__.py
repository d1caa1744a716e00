"""Causal language models from transformers, as one method over a cache of keys and values."""
