"""`--input 'int64[1,n<=512]'`: the type and shape of an input, and a seeded example of it."""

import keyword
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torchferry.errors import UsageError

# Each type, and its other spellings: the short ones and torch's.
_DTYPES = {
    "float32": ("f32", "float"),
    "float64": ("f64", "double"),
    "int8": ("i8",),
    "int16": ("i16", "short"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long"),
    "uint8": ("u8",),
    "bool": (),
}
_ALIASES = {alias: dtype for dtype, aliases in _DTYPES.items() for alias in aliases}
_SPEC = re.compile(r"(?:torch\.)?(\w+)\s*[\[(](.*)[\])]", re.DOTALL)
_SIZE = re.compile(r"(?:([0-9]{1,18})\s*<=\s*)?([a-z][a-z0-9_]*)(?:\s*<=\s*([0-9]{1,18}))?")
_FORM = "write it as float32[1,3,224,224], or int64[1,n<=512] for a size that varies"
_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Bounds:
    low: int
    high: int


@dataclass(frozen=True)
class InputSpec:
    dtype: str
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class InputSpecs:
    inputs: tuple[InputSpec, ...]
    sizes: dict[str, Bounds]


def parse(texts: Sequence[str]) -> InputSpecs:
    sizes: dict[str, Bounds] = {}
    inputs = tuple(_parse_one(text, sizes) for text in texts)
    for text, spec in zip(texts, inputs, strict=True):
        for size in spec.shape:
            if isinstance(size, str) and size not in sizes:
                raise _error(text, f"{size} needs an upper bound, as in {size}<=512")
        largest = (size if isinstance(size, int) else sizes[size].high for size in spec.shape)
        if math.prod(largest) > _MOST_ELEMENTS:
            raise _error(text, f"that is more than {_MOST_ELEMENTS:,} elements")
    return InputSpecs(inputs, sizes)


def _parse_one(text: str, sizes: dict[str, Bounds]) -> InputSpec:
    match = _SPEC.fullmatch(text.strip().lower().replace("≤", "<="))
    if not match and text.lower().endswith((".npy", ".npz", ".json")):
        raise _error(text, "this is for a type and a shape; name files after MODEL in `run`")
    if not match:
        raise _error(text, _FORM)
    dtype = _ALIASES.get(match[1], match[1])
    if dtype not in _DTYPES:
        raise _error(text, f"the type must be one of {', '.join(_DTYPES)}")
    entries = match[2].strip().removesuffix(",").split(",") if match[2].strip() else []
    return InputSpec(dtype, tuple(_parse_size(entry.strip(), sizes, text) for entry in entries))


def _parse_size(entry: str, sizes: dict[str, Bounds], text: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", entry):
        return int(entry)
    match = _SIZE.fullmatch(entry)
    if not match or keyword.iskeyword(match[2]) or (match[1] and not match[3]):
        raise _error(text, f"{entry!r} is not a size; {_FORM}")
    low, name, high = match.groups()
    if high:
        bounds = Bounds(int(low or 1), int(high))
        if bounds.high <= max(bounds.low, 1):
            raise _error(text, f"the upper bound of {name} must be above {max(bounds.low, 1)}")
        if sizes.setdefault(name, bounds) != bounds:
            raise _error(text, f"{name} has other bounds elsewhere")
    return name


def _error(text: str, reason: str) -> UsageError:
    return UsageError(f"--input {text!r}: {reason}")


def make_examples(specs: InputSpecs, known: Sequence[object]) -> tuple[tuple[Any, ...], Any]:
    """Example arguments and their dynamic_shapes. `known` are the model's own examples, if any."""
    import torch

    generator = torch.Generator().manual_seed(0)
    # Above 1 and unlike each other, so that tracing takes no size for a constant or for another.
    traced = {
        name: min(bounds.high, bounds.low + 4 + 2 * index)
        for index, (name, bounds) in enumerate(specs.sizes.items())
    }
    dims = {name: torch.export.Dim(name, min=b.low, max=b.high) for name, b in specs.sizes.items()}
    args, dynamic_shapes = [], []
    for position, spec in enumerate(specs.inputs):
        shape = [traced[size] if isinstance(size, str) else size for size in spec.shape]
        dtype, count = getattr(torch, spec.dtype), math.prod(shape)
        own = known[position] if position < len(known) else None
        if dtype.is_floating_point:
            values = torch.randn(count, dtype=dtype, generator=generator)
        elif isinstance(own, torch.Tensor) and own.numel() and not own.is_floating_point():
            values = own.flatten()[torch.arange(count) % own.numel()]
        else:
            # Only 0 and 1 are valid as any index or mask; a mask must let something through.
            values = torch.randint(2, (count,), generator=generator)
            values[:1] = 1
        args.append(values.to(dtype).reshape(shape))
        dynamic_shapes.append({i: dims[s] for i, s in enumerate(spec.shape) if isinstance(s, str)})
    return tuple(args), tuple(axes or None for axes in dynamic_shapes) if dims else None
