"""Facts about Metal, read from bindings that others publish: Apple's metal-cpp, which MLX's wheel
carries, and PyObjC's metadata. `make tools` unpacks them; nothing of them is run."""

import re
from functools import cache

from tests.support import needs

_BASIC_KINDS = {
    "void": "void",
    "bool": "bool",
    "Size": "MTLSize",
    "SEL": "pointer",
    "Integer": "signed",
    "UInteger": "unsigned",
}
_DEFINITION = re.compile(
    r"^_(?:MTL|NS)_INLINE [^(\n]*?\b(MTL|NS)::(\w+)(?:<[^>]*>)?::\w+\((.*)\)(?: const)?\n\{\n"
    r"[^\n]*sendMessage(?:Safe)?<(.+?)>\(\w+, _\w+_PRIVATE_SEL\((\w+)\)(.*)\);",
    re.MULTILINE,
)
# metal-cpp does without these three. They are as Apple's headers declare them.
_FROM_FOUNDATION_HEADERS = {
    ("NSObject", "+new"): ("pointer",),  # objc/NSObject.h
    ("NSString", "+stringWithUTF8String:"): ("pointer", "pointer"),  # Foundation/NSString.h
    ("NSArray", "-firstObject"): ("pointer",),  # Foundation/NSArray.h
}
_PARENTS = {"MTLComputeCommandEncoder": "MTLCommandEncoder"}


def _read(pattern):
    paths = sorted(needs.fetched("metal-bindings/.ready").parent.glob(pattern))
    assert paths, pattern
    return "\n".join(path.read_text("utf-8") for path in paths)


@cache
def _metal_cpp():
    return _read("mlx/include/metal_cpp/[FM]*[nl]/*.hpp")


@cache
def pyobjc_metadata():
    return _read("Metal/_metadata.py")


def mlx_shaders():
    """Sources that Apple's compiler is known to accept."""
    return _read("mlx/include/mlx/backend/metal/kernels/**/*.h")


def constants():
    return {name: int(value) for name, value in re.findall(r"(\w+)@(\d+)\$", pyobjc_metadata())}


def size_fields():
    structure = re.search(r"^struct Size\n\{(.*?)^\}", _metal_cpp(), re.MULTILINE | re.DOTALL)
    return re.findall(r"NS::UInteger (\w+);", structure[1])


@cache
def methods():
    """The kinds of the result and of each argument, by class and selector."""
    text = _metal_cpp()
    selectors = dict(re.findall(r'_PRIVATE_DEF_SEL\((\w+),\s*"([\w:]+)"\)', text))
    enums = re.findall(r"_MTL_(?:ENUM|OPTIONS)\(NS::(U?Integer), (\w+)\)", text)
    kinds = {name: _BASIC_KINDS[base] for base, name in enums} | _BASIC_KINDS

    def kind_of(type_name):
        return "pointer" if "*" in type_name else kinds.get(re.findall(r"\w+", type_name)[-1])

    found = dict(_FROM_FOUNDATION_HEADERS)
    for prefix, owner, parameters, result, selector, arguments in _DEFINITION.findall(text):
        # A block is a pointer.
        parameters = re.sub(r"void \(\^(\w+)\)\(.*?\)", r"void* \1", parameters)
        types = {name: kind for kind, name in re.findall(r"([^,]+?) (\w+)(?:,|$)", parameters)}
        given = [types.get(name, "unknown") for name in arguments.split(", ")[1:]]
        owner = "Object" if owner == "Referencing" else owner
        found[prefix + owner, "-" + selectors[selector]] = tuple(map(kind_of, [result, *given]))
    return found


def method(owner, name):
    known = methods()
    return next((known[key] for key in _lineage(owner, name) if key in known), None)


def _lineage(owner, name):
    return [(each, name) for each in (owner, _PARENTS.get(owner), "NSObject")]
