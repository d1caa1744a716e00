"""The library and the simulator could share a mistake, so each is checked against others' work."""

import re
from importlib.resources import files

import pytest

from tests.support.metal import bindings as published
from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS
from torchferry.toolchain.compiler import assembly_of


def _sources(package, folder):
    return {path.name: path.read_text("utf-8") for path in (files(package) / folder).iterdir()}


LIBRARY = _sources("torchferry.backends.metal", "c")
SIMULATOR = _sources("torchferry.emulate.metal", "c")
LIBRARY_TEXT, SIMULATOR_TEXT = "\n".join(LIBRARY.values()), "\n".join(SIMULATOR.values())
SIDES = {
    "library": (LIBRARY, "metal_objc.h", "mtl_size", ["ios-arm64", "macos-x86_64"]),
    "simulator": (SIMULATOR, "metal.h", "MTLSize", ["linux-arm64", "linux-x86_64"]),
}


def _compiler_confirms(side, conditions):
    """Typedefs and enumerators are what the compiler makes of them, on both architectures."""
    sources, header, _, targets = SIDES[side]
    lines = [f'#include "{header}"', *(f'_Static_assert({each}, "");' for each in conditions)]
    for target in targets:
        texts = {**collect(RUNTIME), **sources, "facts.c": "\n".join(lines)}
        assembly_of("facts.c", texts, TARGETS[target])


def _conditions(side, selector, types, kinds):
    """That each C type travels as the published kind does."""
    assert len(types) == len(kinds), selector
    c_types = {"void": "void", "signed": "long", "unsigned": "unsigned long", "bool": "signed char"}
    c_types["MTLSize"] = SIDES[side][2]
    for type_name, kind in zip(types, kinds, strict=True):
        if "*" in type_name:
            assert kind == "pointer", selector
        elif kind == "pointer":
            yield f"__builtin_classify_type(*({type_name} *)0) == 5 /* {selector} */"
        else:
            yield f"__builtin_types_compatible_p({type_name}, {c_types[kind]}) /* {selector} */"


def _simulated_methods():
    return re.findall(r'\{(\w+), "([-+][\w:]+)", (\w+)(?:, (\d+))?\}', SIMULATOR_TEXT)


def test_the_simulators_methods_are_metals():
    rows = _simulated_methods()
    assert len(rows) == len(re.findall(r'"[-+]\w[\w:]*"', SIMULATOR_TEXT)) > 30
    conditions = []
    for owner, name, function, _ in rows:
        kinds = published.method(owner, name)
        assert kinds is not None, f"{owner} has no {name}"
        pattern = rf"^(?:static )?([\w ]+?[ *]){function}\(([^)]*)\) \{{"
        result, parameters = re.search(pattern, SIMULATOR_TEXT, re.MULTILINE).groups()
        types = [re.sub(r"\w+$", "", each.strip()) for each in parameters.split(",")]
        conditions += _conditions("simulator", name, [result, *types[2:]], kinds)
    _compiler_confirms("simulator", conditions)


def test_the_library_sends_each_message_with_its_published_types():
    code = "\n".join(text for name, text in LIBRARY.items() if name != "metal_objc.h")
    pattern = r'TF_(?:ASK|SEND)\(([\w *]+),(?:\s*\(([^)]*)\),)?\s*(?:\w+\("\w+"\)|[^,]+),\s*"(.+?)"'
    messages = re.findall(pattern, code)
    assert len(messages) == len(re.findall(r"TF_ASK|TF_SEND|objc_msgSend", code)) > 25
    # Runs against the simulator show that each goes to an object of the class that it has there.
    owners = {name[1:]: (owner, name) for owner, name, _, _ in _simulated_methods()}
    assert set(re.findall(r'responds\(\w+, "(.+?)"', code)) <= set(owners)
    conditions = []
    for result, arguments, selector in messages:
        types = [result, *filter(None, arguments.split(","))]
        conditions += _conditions("library", selector, types, published.method(*owners[selector]))
    _compiler_confirms("library", conditions)


@pytest.mark.parametrize("side", SIDES)
def test_constants_and_sizes_are_the_published_ones(side):
    sources, header, size, _ = SIDES[side]
    known = {name.replace("_", "").lower(): value for name, value in published.constants().items()}
    names = re.findall(r"\b(MTL\w+) =", sources[header])
    assert len(names) > 5
    conditions = [f"{name} == {known[name.replace('_', '').lower()]}" for name in names]

    assert "{MTLSize=QQQ}" in published.pyobjc_metadata()
    fields = published.size_fields()
    conditions.append(f"sizeof({size}) == {8 * len(fields)}")
    for index, field in enumerate(fields):
        conditions.append(f"__builtin_offsetof({size}, {field}) == {8 * index}")
        conditions.append(f"_Generic(({size}){{}}.{field}, unsigned long: 1)")
    _compiler_confirms(side, conditions)


def test_the_caller_owns_what_metals_functions_return():
    names = set(re.findall(r"\b(MTL\w+)\(void\)", LIBRARY_TEXT + SIMULATOR_TEXT))
    assert names
    for name in names:
        pattern = rf'"{name}": \(\s*b"@",\s*"",\s*\{{"retval": \{{"already_retained": True'
        assert re.search(pattern, published.pyobjc_metadata()), name


def test_the_simulators_standard_library_has_only_metals_functions():
    header = SIMULATOR["metal_stdlib.hpp"]
    own = header[header.index("#define __ROUNDED(") : header.index('extern "C"')]
    own = re.sub(r"#define __(INTEGERS|SIMD_TYPES).*", "", own)
    listed = re.findall(r"\b(?:X|__PRECISE|__BOTH_FLOATS\w*)\((\w+)\)", own)
    defined = re.findall(r"static inline \w+ ([a-z]\w+)\(", own)
    names = {*listed, *defined} - {"name"}
    shaders = published.mlx_shaders()
    assert len(names) > 30
    assert {name for name in names if not re.search(rf"\b{name}\(", shaders)} == set()
