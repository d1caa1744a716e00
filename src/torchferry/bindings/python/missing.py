"""Refusing missing values, which an array's memory holds as ordinary numbers."""

from __future__ import annotations

import sys
from typing import Any


def refuse_missing(value: Any) -> None:
    """Raise ValueError if `value` has masked elements, or is or holds pandas' missing value."""
    masked_type: Any = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    pandas = sys.modules.get("pandas")
    if isinstance(value, masked_type) and not value.dtype.names:
        if value.mask.any():
            raise ValueError(
                f"a masked array with {_count(value.mask, 'masked element')}, whose mask would be "
                "ignored; leave them out, or choose their value with .filled(...)"
            )
    elif pandas and type(value).__module__.startswith("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            raise ValueError(f"pandas' missing value {value!r}; leave it out, or give a number")
        if hasattr(value, "isna"):
            absent = sys.modules["numpy"].asarray(value.isna())
            if absent.any():
                raise ValueError(
                    f"a pandas {type(value).__name__} with {_count(absent, 'missing value')}; use "
                    ".dropna() or .fillna(...), or .to_numpy(float) if the model expects NaN"
                )


def _count(flags: Any, noun: str) -> str:
    count = int(flags.sum())
    return f"{count} {noun}{'s' * (count != 1)} (the first at flat index {flags.argmax()})"
