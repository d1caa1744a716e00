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
    "float32": ("f32", "fp32", "float"),
    "float64": ("f64", "fp64", "double"),
    "float16": ("f16", "fp16", "half"),
    "bfloat16": ("bf16",),
    "int8": ("i8",),
    "int16": ("i16", "short"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long"),
    "uint8": ("u8", "byte"),
    "bool": ("boolean",),
}
_ALIASES = {alias: dtype for dtype, aliases in _DTYPES.items() for alias in aliases}
_TYPE = rf"(?:torch\.|np\.)?(?P<type>{'|'.join([*_DTYPES, *_ALIASES])})"
_SPECS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rf"{_TYPE}[\s:,]+(?P<shape>.+)",
        rf"(?P<shape>.+?)[\s:,x]+{_TYPE}",
        r"(?:torch\.|np\.)?(?P<type>[a-z]\w*)\s*(?P<shape>[\[(].*[\])])",
        r"(?P<type>)(?P<shape>[\[(].*[\])]|[^\[\]()]*[0-9][^\[\]()]*)",
    )
]
# Without commas: 1x3x224, 1*3*224, or spaces that are no part of a bound.
_TIMES = re.compile(r"\s*[*\u00d7]\s*|\s+x\s+(?=\w)|(?<=[0-9])x|x(?=[0-9])|(?<=\w)\s+(?=\w)")
_SIZE = re.compile(r"(?:([0-9]{1,18})\s*<=\s*)?([a-z][a-z0-9_]*)(?:\s*<=\s*([0-9]{1,18}))?")
_FORM = "write it as float32[1,3,224,224], or int64[1,n<=512] for a size that varies"
_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Bounds:
    low: int
    high: int


@dataclass(frozen=True)
class InputSpec:
    dtype: str | None
    """None is the type of the model's own example, and otherwise float32."""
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
    plain = text.strip().strip("'\"").lower().replace("≤", "<=")
    if plain.endswith((".npy", ".npz", ".json", ".png", ".jpg", ".jpeg")):
        raise _error(text, "this is for a type and a shape; name files after MODEL in `run`")
    plain = re.sub(r"torch\.size\((.*)\)", r"\1", plain)
    match = next(filter(None, (spec.fullmatch(plain) for spec in _SPECS)), None)
    if not match:
        raise _error(text, _FORM)
    dtype = _ALIASES.get(match["type"], match["type"]) or None
    if dtype and dtype not in _DTYPES:
        raise _error(text, f"the type must be one of {', '.join(_DTYPES)}")
    shape = match["shape"].strip()
    shape = (shape[1:-1] if shape[0] in "[(" and shape[-1] in "])" else shape).strip()
    entries = shape.removesuffix(",").split(",") if "," in shape else _TIMES.split(shape)
    entries = entries if shape else []
    return InputSpec(dtype, tuple(_parse_size(entry.strip(), sizes, text) for entry in entries))


def _parse_size(entry: str, sizes: dict[str, Bounds], text: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", entry):
        return int(entry)
    if entry in ("-1", "?", "none"):
        raise _error(text, f"{entry!r} is not a size; give one that varies a bound, as in n<=512")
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

    from torchferry.capture.example_inputs import seeded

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
        own = known[position] if position < len(known) else None
        usual = own.dtype if isinstance(own, torch.Tensor) else torch.float32
        dtype, count = getattr(torch, spec.dtype) if spec.dtype else usual, math.prod(shape)
        is_whole = not (dtype.is_floating_point or usual.is_floating_point)
        if is_whole and isinstance(own, torch.Tensor) and own.numel():
            values = own.flatten()[torch.arange(count) % own.numel()]
        else:
            values = seeded(dtype, shape, generator)
        args.append(values.to(dtype).reshape(shape))
        dynamic_shapes.append({i: dims[s] for i, s in enumerate(spec.shape) if isinstance(s, str)})
    return tuple(args), tuple(axes or None for axes in dynamic_shapes) if dims else None
