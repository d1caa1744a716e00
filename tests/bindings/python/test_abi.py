"""The mirror that is generated from torchferry.h, against what a C compiler makes of it."""

import ctypes
import subprocess
import sys

from torchferry.bindings.python import abi as mirror
from torchferry.bindings.python.elements import DTYPES
from torchferry.ir.dtype import DType
from torchferry.runtime import abi


def test_every_constant_offset_and_size_is_the_compilers(tmp_path):
    header = abi.read()
    facts = {f"TF_{name}": getattr(mirror, name) for name in header.constants}
    for name in header.structs:
        struct = getattr(mirror, name)
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for member, _ in struct._fields_:
            facts[f"offsetof({name}, {member})"] = getattr(struct, member).offset
            facts[f"sizeof((({name} *)0)->{member})"] = getattr(struct, member).size
    assert {"TF_UNFINISHED", "offsetof(tf_api, session_abandon)"} < set(facts)
    lines = (f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items())
    (tmp_path / "mirror.c").write_text("\n".join(['#include "torchferry.h"', *lines, ""]))
    command = [sys.executable, "-m", "ziglang", "cc", "-c", f"-I{abi.HEADER.parent}", "mirror.c"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_the_dtypes_are_the_headers():
    assert list(DTYPES) == list(abi.read().dtypes)
    assert {one.name for one in DType} == set(DTYPES)
