"""A new language is one folder and one row."""

import pytest

from torchferry.bindings.binding import Binding
from torchferry.runtime.schema import Interface, Procedure, integer

FOLDER = {
    "core/src/abi.toy.jinja": '{% import "core/_macros.jinja" as m %}{{ m.constant("CANCELLED") }}',
    "core/src/calls.toy.jinja": "{% for one in offered %}{{ one.method | shout }}{% endfor %}",
    "core/_macros.jinja": "{% macro constant(name) %}{{ name }} = 5{% endmacro %}",
    "core/src/limits.toy.jinja": "{{ abi.limits.MAX_RANK }}",
    "core/example.toy": "plain",
    "dice/src/dice.toy": "{{ as it is }}",
    "dice/README.md.jinja": "Roll with {{ name }}",
    "dice/example.toy": "rolling",
    "coins_flip.toy": "flipping",
}
ROLL = Procedure("dice.roll", [integer("sides", "")], [], method="roll")


@pytest.fixture
def toy(tmp_path):
    for name, text in FOLDER.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Binding(tmp_path, {"shout": str.upper})


def test_a_plain_library_gets_the_core(toy):
    code = toy.code([])
    files = {"src/abi.toy": "CANCELLED = 5", "src/calls.toy": "", "src/limits.toy": "16"}
    assert (code.files, code.sections, code.example) == (files, {}, "plain")


def test_a_part_is_found_by_its_extensions_key(toy):
    interfaces = [Interface("coins", []), Interface("dice", [ROLL]), Interface("coin", [])]
    code = toy.code(interfaces, name="net")
    assert toy.parts(interfaces) == ["coins", "dice"]
    assert (code.sections, code.example) == ({"dice": "Roll with net"}, "rolling")
    assert code.files["src/calls.toy"] == "ROLL"
    assert (code.files["src/dice.toy"], code.files["coins_flip.toy"]) == (
        "{{ as it is }}",
        "flipping",
    )


def test_one_extension_can_hide_anothers_part(toy):
    assert toy.parts([Interface("coins", []), Interface("dice", [], hides=["coins"])]) == ["dice"]
