"""Tells what a model file is from its content. Nothing in it is unpickled or run."""

import errno
import pickletools
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from torchferry.errors import UsageError
from torchferry.formats.archives import ZIP_ERRORS, open_archive

_HEAD_BYTES = 2**20


class Kind(Enum):
    """Each value completes "the file is ..."."""

    EXPORTED = "an exported program"
    TORCHSCRIPT = "a TorchScript archive"
    LITE = "a lite-interpreter archive"
    FLATBUFFER = "a lite-interpreter flatbuffer"
    OLD_TORCHSCRIPT = "a TorchScript archive of PyTorch 1.2 or older"
    STATE_DICT = "a state dict: weights without the model's code"
    CHECKPOINT = "a torch.save checkpoint: data without the model's code"
    PICKLED_MODULE = "a pickled module, which names its classes but does not hold their code"
    PACKAGE = "a torch.package archive"
    PICKLE = "a Python pickle"
    SAFETENSORS = "a safetensors file: weights without the model's code"
    ONNX = "an ONNX model"
    GGUF = "a GGUF model"
    TFLITE = "a TensorFlow Lite model"
    EXECUTORCH = "an ExecuTorch program"
    HDF5 = "an HDF5 file, as Keras writes"
    NUMPY = "a NumPy file"
    LFS_POINTER = "a Git LFS pointer, not the file that it stands for"
    WEB_PAGE = "an HTML or XML page, such as a server sends when a download fails"
    JSON = "JSON text"
    TEXT = "text, not a model"
    COMPRESSED = "a compressed file or a tar archive"
    ZIP = "a zip file, but not a model"
    TRUNCATED = "truncated or damaged: its zip directory is missing or unreadable"
    EMPTY = "empty"
    UNKNOWN = "of no kind that torchferry knows"


TORCHSCRIPT_KINDS = (Kind.TORCHSCRIPT, Kind.LITE, Kind.FLATBUFFER)
FROM_PYTORCH = (
    *(*TORCHSCRIPT_KINDS, Kind.OLD_TORCHSCRIPT, Kind.EXPORTED, Kind.PACKAGE),
    *(Kind.STATE_DICT, Kind.CHECKPOINT, Kind.PICKLED_MODULE, Kind.PICKLE),
)
FAILED_DOWNLOADS = (Kind.TRUNCATED, Kind.EMPTY, Kind.LFS_POINTER, Kind.WEB_PAGE)
_SIGNATURES = {
    Kind.FLATBUFFER: rb"....PTMF",
    Kind.TFLITE: rb"....TFL3",
    Kind.EXECUTORCH: rb"....ET\d\d",
    Kind.GGUF: rb"GGUF",
    Kind.HDF5: rb"\x89HDF\r\n",
    Kind.NUMPY: rb"\x93NUMPY",
    Kind.SAFETENSORS: rb'....\0\0\0\0\{\s*"',
    # The IR version, and then the producer, domain, version, description or graph.
    Kind.ONNX: rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
    Kind.COMPRESSED: rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar",
    Kind.LFS_POINTER: rb"version https://git-lfs",
    Kind.WEB_PAGE: rb"(\xef\xbb\xbf)?\s*<[!?A-Za-z]",
    Kind.JSON: rb'(\xef\xbb\xbf)?\s*[\[{]\s*["\[{\d]',
    Kind.TEXT: rb"[^\0-\x08\x0e-\x1f]+\Z",
}
# torch.save before PyTorch 1.6 wrote a run of pickles, of which the first is this number.
_OLD_TORCH_SAVE = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_CHECKPOINT_KEY = re.compile(r"(\w*state_?dict|model|net|optimizer\w*|epoch|global_step)")


def identify(path: Path) -> Kind:
    """Raises UsageError if the file cannot be read, or is an archive past the limits."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return _archive_kind(path)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}") from error
    return identify_start(head)


def identify_start(head: bytes) -> Kind:
    """For what is no zip archive."""
    if not head:
        return Kind.EMPTY
    if _OLD_TORCH_SAVE in head[:32]:
        return _saved_kind(head, pickles=4)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head[:1024], re.DOTALL):
            return kind
    return Kind.PICKLE if re.match(rb"\x80[\x02-\x05]", head) else Kind.UNKNOWN


def _archive_kind(path: Path) -> Kind:
    try:
        with open_archive(path) as archive:
            names = archive.namelist()
            inner = {name.partition("/")[2]: name for name in names}
            if "archive_format" in inner or "serialized_exported_program.json" in names:
                return Kind.EXPORTED
            if "constants.pkl" in inner:
                return Kind.LITE if "bytecode.pkl" in inner else Kind.TORCHSCRIPT
            if "data.pkl" in inner:
                with archive.open(inner["data.pkl"]) as file:
                    return _saved_kind(file.read(_HEAD_BYTES), pickles=1)
    except (*ZIP_ERRORS, UnicodeError):
        return Kind.TRUNCATED
    except OSError as error:
        if error.errno != errno.EINVAL:  # a seek to before the start
            raise
        return Kind.TRUNCATED
    if "model.json" in inner and "version" in inner:
        return Kind.OLD_TORCHSCRIPT
    if ".data/extern_modules" in inner:
        return Kind.PACKAGE
    return Kind.NUMPY if names and all(name.endswith(".npy") for name in names) else Kind.ZIP


def _saved_kind(data: bytes, pickles: int) -> Kind:
    """What torch.save was given, going by the strings in the last of the first `pickles`."""
    strings: list[str] = []
    with suppress(ValueError):  # only the start of a long pickle is here
        for _ in range(pickles):
            strings, end = [], 0
            for _opcode, argument, position in pickletools.genops(data):
                end = (position or 0) + 1
                if isinstance(argument, str):
                    strings.append(argument)
            data = data[end:]
    if "_modules" in strings and "_parameters" in strings:
        return Kind.PICKLED_MODULE
    has_weights = any(re.search(r"(^|\.)(weight|bias)", text) for text in strings)
    is_wrapped = any(_CHECKPOINT_KEY.fullmatch(text) for text in strings[:2]) or "epoch" in strings
    return Kind.STATE_DICT if has_weights and not is_wrapped else Kind.CHECKPOINT
