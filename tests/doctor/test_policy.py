"""Every library that we build meets its platform's rules, and each rule catches a broken one."""

import struct
from functools import cache

import lief
import pytest

from tests.support.platforms import build_probe
from torchferry.doctor import check_library
from torchferry.errors import BuildError, UsageError
from torchferry.formats import read_library
from torchferry.targets import TARGETS
from torchferry.toolchain import macho_edit

COMMAND = lief.MachO.LoadCommand.TYPE
SEGMENT = lief.ELF.Segment.TYPE
TAG = lief.ELF.DynamicEntry.TAG
UNKNOWN_COMMAND = 0x7F
LC_RPATH = 0x8000001C


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return cache(lambda target: build_probe(target, tmp_path_factory.mktemp("probe")))


# A change is a function of the file's bytes, which it edits, and of lief's reading of them.


def poke(place, value, layout="<I"):
    return lambda image, binary: struct.pack_into(layout, image, place(binary), value)


def rename(old, new):
    def change(image, binary):
        assert old in image
        image[:] = image.replace(old, new.ljust(len(old), b"\0"))

    return change


def truncate(image, binary):
    del image[-8:]


def at(offset):
    return lambda binary: offset


def command(kind, field=0):
    return lambda binary: binary.get(kind).command_offset + field


def segment_command(name, field):
    return lambda binary: binary.get_segment(name).command_offset + field


def add_command(make):
    """Appends a load command, in the padding after the others."""

    def change(image, binary):
        count, size = binary.header.nb_cmds, binary.header.sizeof_cmds
        added = make(image, binary)
        image[32 + size : 32 + size + len(added)] = added
        struct.pack_into("<II", image, 16, count + 1, size + len(added))

    return change


def path_command(kind, size=16):
    return add_command(lambda *_: struct.pack(f"<III{size - 12}s", kind, size, 12, b"/x"))


def program_header(kind, field=0):
    def place(binary):
        index = [segment.type for segment in binary.segments].index(kind)
        return binary.header.program_header_offset + index * 56 + field

    return place


def dynamic_entry(tag, field=0):
    def place(binary):
        index = [entry.tag for entry in binary.dynamic_entries].index(tag)
        return binary.get(SEGMENT.DYNAMIC).file_offset + index * 16 + field

    return place


def retag(old, new):
    return poke(dynamic_entry(old), new.value, "<Q")


def note(section, field):
    return lambda binary: binary.get_section(section).offset + field


def pe_header(field):
    return lambda binary: binary.dos_header.addressof_new_exeheader + field


BREACHES = {
    "ios-arm64": {
        "not a shared library": poke(at(12), 8),
        "two-level": poke(at(24), 0x5),
        "calls itself @rpath/libother": rename(b"libprobe", b"libother"),
        "exports other_api, not just probe_api": rename(b"_probe_api", b"_other_api"),
        "imports fstat from /usr/lib/libSystem": rename(b"_lseek", b"_fstat"),
        "depends on /usr/lib/libPython": rename(b"libSystem", b"libPython"),
        "names a dependency twice": add_command(
            lambda image, binary: bytes(binary.get(COMMAND.LOAD_DYLIB).data)
        ),
        "for the iOS simulator, not for iOS devices": poke(command(COMMAND.BUILD_VERSION, 8), 7),
        "needs iOS 17.0": poke(command(COMMAND.BUILD_VERSION, 12), 17 << 16),
        "minimum OS is 11.0, not 12.0": poke(command(COMMAND.BUILD_VERSION, 12), 11 << 16),
        "no UUID": poke(command(COMMAND.UUID), UNKNOWN_COMMAND),
        "header padding": path_command(UNKNOWN_COMMAND, size=14400),
        "search path: /x": path_command(LC_RPATH),
        "no LC_ENCRYPTION_INFO_64": poke(command(COMMAND.ENCRYPTION_INFO_64), UNKNOWN_COMMAND),
        "already encrypted": poke(command(COMMAND.ENCRYPTION_INFO_64, 16), 1),
        "__TEXT is both writable and executable": poke(segment_command("__TEXT", 60), 7),
        "__LINKEDIT ends past the end": truncate,
    },
    "ios-sim-arm64": {
        "signature does not match": poke(at(100_000), 0),
        "no code signature": poke(command(COMMAND.CODE_SIGNATURE), UNKNOWN_COMMAND),
    },
    "android-arm64": {
        "built for x86_64, and android-arm64 needs arm64": poke(at(18), 62, "<H"),
        "not a shared library": poke(at(16), 2, "<H"),
        "calls itself None": retag(TAG.SONAME, TAG.DEBUG_TAG),
        "depends on libz.so": rename(b"libm.so", b"libz.so"),
        "imports fstat@LIBC from libc.so": rename(b"lseek", b"fstat"),
        "aligned for 16 KB pages": poke(program_header(SEGMENT.LOAD, 48), 4096),
        "both writable and executable": poke(program_header(SEGMENT.LOAD, 4), 7),
        "RELRO segment does not end": poke(program_header(SEGMENT.GNU_RELRO, 40), 1),
        "no RELRO": poke(program_header(SEGMENT.GNU_RELRO), 0),
        "executable stack": poke(program_header(SEGMENT.GNU_STACK, 4), 7),
        "text relocations": retag(TAG.RELACOUNT, TAG.TEXTREL),
        "RELR relocations": retag(TAG.RELACOUNT, TAG.RELR),
        "search path": retag(TAG.NEEDED, TAG.RPATH),
        "lazily": poke(dynamic_entry(TAG.FLAGS, 8), 0),
        "no section headers": poke(at(60), 0),
        "no build id": poke(note(".note.gnu.build-id", 8), 99),
        "API level 29, not 24": poke(note(".note.android.ident", 20), 29),
        "API level None": rename(b"Android\0", b"Another\0"),
    },
    "linux-x86_64": {"memcpy@GLIBC_2.34": rename(b"GLIBC_2.14", b"GLIBC_2.34")},
    "linux-arm64": {"aligned for 64 KB": poke(program_header(SEGMENT.LOAD, 48), 16384)},
    "windows-x86_64": {
        "not a shared library": poke(pe_header(22), 0x22, "<H"),
        "runs code when it is loaded": poke(pe_header(40), 0x1000),
        "random base address": poke(pe_header(94), 0x100, "<H"),
        "data execution prevention": poke(pe_header(94), 0x40, "<H"),
        "depends on python3.dll": rename(b"KERNEL32.dll", b"python3.dll"),
        "imports DeleteFileW": rename(b"CreateFileW", b"DeleteFileW"),
    },
}


@pytest.mark.parametrize("target", TARGETS)
def test_our_libraries_pass(probe, target):
    check_library(probe(target), "probe", TARGETS[target])
    facts = read_library(probe(target))
    assert facts.exports == ("probe_api",)
    assert {"sin", "pow"} <= set(facts.imports)
    assert 1000 < facts.machine_code_bytes < 10_000


@pytest.mark.parametrize("target", [name for name, t in TARGETS.items() if t.format == "macho"])
def test_lief_finds_the_layout_that_codesign_needs(probe, target):
    slices = lief.MachO.parse(probe(target))
    assert lief.MachO.check_layout(slices.at(0)) == (True, "")


@pytest.mark.parametrize(
    ("target", "message"),
    [(target, message) for target in BREACHES for message in BREACHES[target]],
)
def test_a_breach_is_found(probe, target, message, tmp_path):
    image = bytearray(probe(target).read_bytes())
    BREACHES[target][message](image, lief.parse(probe(target)))
    (tmp_path / "broken").write_bytes(image)
    with pytest.raises(BuildError, match=message):
        check_library(tmp_path / "broken", "probe", TARGETS[target])


def test_each_difference_of_zigs_linker_from_apples_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(macho_edit, "normalize", lambda *_: None)
    with pytest.raises(BuildError) as caught:
        check_library(build_probe("ios-arm64", tmp_path), "probe", TARGETS["ios-arm64"])
    for breach in ("range to encrypt", "DYLINKER", "dso_handle", "build tool", "whole 16 KB pages"):
        assert breach in str(caught.value)


@pytest.mark.parametrize("target", ["linux-x86_64", "macos-arm64"])
def test_a_constructor_is_found(target, tmp_path):
    source = "volatile int n; __attribute__((constructor)) static void early(void) { n = 1; }"
    with pytest.raises(BuildError, match="runs code when it is loaded"):
        check_library(build_probe(target, tmp_path, early=source), "probe", TARGETS[target])


def test_thread_local_storage_is_found(tmp_path):
    source = "__attribute__((used, retain)) _Thread_local int counter = 1;"
    library = build_probe("linux-x86_64", tmp_path, local=source)
    with pytest.raises(BuildError, match="thread-local storage"):
        check_library(library, "probe", TARGETS["linux-x86_64"])


def test_a_library_for_a_sibling_target_is_refused(probe):
    with pytest.raises(BuildError, match="for Linux with glibc, not for Android"):
        check_library(probe("linux-arm64"), "probe", TARGETS["android-arm64"])


@pytest.mark.parametrize("content", [None, b"", b"text", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ"])
def test_a_file_that_is_no_library_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "thing").write_bytes(content)
    with pytest.raises(UsageError, match="thing"):
        read_library(tmp_path / "thing")
