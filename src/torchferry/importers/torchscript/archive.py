"""Loads a TorchScript file through a copy that any CPU build of PyTorch can run."""

import importlib
import io
import math
import pickle
import re
import shutil
import tempfile
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import torch

from torchferry.capture.example_inputs import seeded
from torchferry.errors import UnsupportedError, UsageError
from torchferry.formats.archives import check_size, open_archive
from torchferry.importers.torchscript import prepacked, unflatten

Entries = Iterable[tuple[str, bytes | memoryview | IO[bytes]]]

_MOST_EXAMPLE_ELEMENTS = 2**28
_ORIGINAL = "compile the model that it was made from"
# By what their operators and classes are called, in saved code and in a printed graph.
_REFUSED = {
    r"(ops|classes)\._?quantized\.|\b_?quantized::|(torch\.|aten::)quantize(d_|_per_)": (
        "is quantized; compile the float model that it was made from"
    ),
    r"(ops\.|classes\.)metal|\bmetal(_prepack)?::": f"is optimized for Metal; {_ORIGINAL}",
    r"(ops\.|classes\.)vulkan|\bvulkan_prepack::": f"is optimized for Vulkan; {_ORIGINAL}",
    r"classes\.(__backends__|_nnapi)\.": f"is delegated to Core ML or NNAPI; {_ORIGINAL}",
    r"(torch\.|aten::)to_mkldnn": f"is optimized for MKL-DNN; {_ORIGINAL}",
}
_FILE_ACCESS = re.compile(r"\.\s*(save|from_file)\s*\(")
_OTHER_DEVICE = re.compile(r'torch\.device\("(cuda|mps|xpu)(:\d+)?"\)')
_NEEDLESS = re.compile(r".*\.debug_pkl|bytecode\.pkl|extra/.*|code/__torch__/torch/classes/xnn.*")


def check_code(name: str, code: str) -> None:
    """Refuses the variants that cannot be compiled, and loads the operators that the code needs."""
    for pattern, reason in _REFUSED.items():
        if re.search(pattern, code):
            raise UnsupportedError(f"{name} {reason}")
    if "ops.torchvision." in code:
        try:
            importlib.import_module("torchvision")
        except ImportError:
            raise UsageError(f"{name} calls operators of torchvision; install it") from None


def load(
    source: Path | bytes, name: str, is_flat: bool, trust: bool
) -> tuple[Any, dict[str, tuple[Any, ...]]]:
    """The script module, and arguments like those that its methods were traced with."""
    with ExitStack() as stack:
        entries: Entries
        if is_flat:
            assert isinstance(source, Path)
            check_size(name, source.stat().st_size)
            entries = unflatten.entries(source.read_bytes())
        else:
            entries = _entries(stack.enter_context(open_archive(source, name)))
        copy = stack.enter_context(tempfile.TemporaryFile())
        _write_copy(entries, copy, name, trust)
        examples = _traced_inputs(stack.enter_context(zipfile.ZipFile(copy)))
        copy.seek(0)
        return torch.jit.load(copy, map_location="cpu"), examples


def _entries(archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
    for entry in sorted(archive.infolist(), key=lambda entry: not entry.filename.endswith(".py")):
        if not entry.is_dir():
            with archive.open(entry) as file:
                yield entry.filename.partition("/")[2], file


def _write_copy(entries: Entries, out: IO[bytes], name: str, trust: bool) -> None:
    with zipfile.ZipFile(out, "w") as copy:
        copy.writestr(f"model/{prepacked.ENTRY}", prepacked.CODE)
        for entry, content in entries:
            if _NEEDLESS.fullmatch(entry):
                continue
            file = io.BytesIO(content) if isinstance(content, bytes | memoryview) else content
            # PyTorch finds entries without regard to case.
            if entry.lower().endswith(".py"):
                file = io.BytesIO(_portable(file.read().decode(), name, trust).encode())
            elif entry.endswith(".pkl"):
                file = io.BytesIO(prepacked.redirect_pickle(file.read()))
            with copy.open(f"model/{entry}", "w", force_zip64=True) as destination:
                shutil.copyfileobj(file, destination, 1 << 20)


def _portable(code: str, name: str, trust: bool) -> str:
    check_code(name, code)
    if not trust and (call := _FILE_ACCESS.search(code)):
        raise UsageError(
            f"{name} reads or writes files: it calls {call[1]}. If you trust whoever made it, "
            "pass --trust (trust=True in Python)"
        )
    return _OTHER_DEVICE.sub('torch.device("cpu")', prepacked.redirect_code(code))


def _traced_inputs(archive: zipfile.ZipFile) -> dict[str, tuple[Any, ...]]:
    # Examples are a convenience: without them, the user is asked for some.
    with suppress(KeyError, pickle.UnpicklingError):
        return {method: tuple(args) for method, args in _InputReader(archive).load().items()}
    return {}


class _InputReader(pickle.Unpickler):
    """The file keeps each input's type and shape, but no values. Calls nothing that it names."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(io.BytesIO(archive.read("model/traced_inputs.pkl")))
        self._generator = torch.Generator().manual_seed(0)

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.endswith("Storage"):
            kind = name.removesuffix("Storage").lower()
            dtype = getattr(torch, {"byte": "uint8", "char": "int8"}.get(kind, kind), None)
            if isinstance(dtype, torch.dtype):
                return dtype
        if module == "torch.jit._pickle":
            return lambda container, *_annotation: container
        if name in ("_rebuild_tensor_v2", "OrderedDict"):
            return OrderedDict if name == "OrderedDict" else self._tensor
        raise pickle.UnpicklingError(name)

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]

    def _tensor(self, dtype: torch.dtype, _offset: int, shape: Any, *_rest: Any) -> torch.Tensor:
        if math.prod(shape) > _MOST_EXAMPLE_ELEMENTS:
            raise pickle.UnpicklingError("too large")
        return seeded(dtype, shape, self._generator)
