"""The readers of Mach-O, ELF and PE files, against lief."""

import lief
import pytest

from tests.support.binaries import SAMPLES, linked
from torchferry.formats import macho_symbols
from torchferry.formats.image import Image, Malformed
from torchferry.formats.read import read_binaries


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_readers_agree_with_lief(sample):
    image = linked(*SAMPLES[sample])
    (facts,), theirs = read_binaries(image), lief.parse(image)
    assert (facts.exports, facts.imports) == (("rest", "run", "run_all"), ("first", "second"))
    assert {binding.library for binding in facts.bindings} == {SAMPLES[sample][1]}
    names = [getattr(each, "name", each) for each in theirs.libraries]
    assert list(facts.dependencies) == [name for name in names if name != "a"]
    if facts.format == "pe":
        extents = [(s.pointerto_raw_data, s.virtual_address) for s in theirs.sections]
    else:
        loads = (s for s in theirs.segments if facts.format == "macho" or s.type.name == "LOAD")
        extents = [(s.file_offset, s.virtual_address) for s in loads]
    assert [(segment.offset, segment.address) for segment in facts.segments] == extents


def test_tables_that_run_in_circles_or_overlap_are_refused():
    with pytest.raises(Malformed, match="circles"):
        list(macho_symbols.exported(Image(b"\0\1a\0\0"), 0, 5))
    image = Image(b"a" * 100_000 + b"\0")
    with pytest.raises(Malformed, match="overlap"):
        [image.name(at) for at in range(100_000)]
