"""Quantized builds: what they are judged on, how, and which layers stay in float."""
