"""The ad-hoc code signature that Apple's linker gives to code for a Mac with an Arm processor."""

import hashlib
import struct

_PAGE_SHIFT = 12
_PAGE = 1 << _PAGE_SHIFT
_HASH_BYTES = 32
_SHA256 = 2
# "Linker-signed" lets strip and install_name_tool sign the file again by themselves.
_AD_HOC_AND_LINKER_SIGNED = 0x20002
_CONTAINER = struct.Struct(">5I")
_DIRECTORY = struct.Struct(">9I4B24x3Q")


def size(signed_bytes: int, identifier: str) -> int:
    pages = -(-signed_bytes // _PAGE)
    return _CONTAINER.size + _DIRECTORY.size + len(identifier.encode()) + 1 + pages * _HASH_BYTES


def signature(image: bytearray, identifier: str, text_bytes: int) -> bytes:
    """Sign all of `image`, whose load commands already say where the signature will be."""
    with memoryview(image) as view:
        hashes = [
            hashlib.sha256(view[at : at + _PAGE]).digest() for at in range(0, len(view), _PAGE)
        ]
    name = identifier.encode() + b"\0"
    total = size(len(image), identifier)
    # The magic number, the length, and one entry: a code directory, which follows at once.
    container = _CONTAINER.pack(0xFADE0CC0, total, 1, 0, _CONTAINER.size)
    directory = _DIRECTORY.pack(
        *(0xFADE0C02, total - _CONTAINER.size, 0x20400),  # magic number, length, version
        _AD_HOC_AND_LINKER_SIGNED,
        *(_DIRECTORY.size + len(name), _DIRECTORY.size),  # where the hashes and the name are
        *(0, len(hashes), len(image)),  # special hashes, page hashes, signed bytes
        *(_HASH_BYTES, _SHA256, 0, _PAGE_SHIFT),
        *(0, text_bytes, 0),  # the executable segment's offset, size and flags
    )
    return container + directory + name + b"".join(hashes)
