"""Helpers, models and oracles that tests share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
"""Of the repository."""
