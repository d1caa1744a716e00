"""Template filters that spell the schema and the ABI in Dart."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from torchferry.runtime.abi import Field, Function
from torchferry.runtime.schema import Argument, Procedure

_KEYWORDS = """
    abstract as assert await break case catch class const continue covariant default deferred do
    dynamic else enum export extends extension external factory false final finally for get if
    implements import in inout interface is late library mixin native new null of on operator out
    part patch required rethrow return set source static super switch sync this throw true try
    typedef var void while with yield
"""
KEYWORDS = frozenset(_KEYWORDS.split())


def pascal(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def camel(name: str) -> str:
    joined = name[0].lower() + pascal(name)[1:]
    return joined + "_" * (joined in KEYWORDS)


def literal(value: object) -> str:
    """Dart reads JSON, except that a dollar sign in a string begins an expression."""
    return json.dumps(value).replace("$", "\\$")


def example_inputs(method: Mapping[str, Any]) -> list[str]:
    """A tensor of ones for each input, in the example's shape."""
    return [
        f"Tensor.{entry['dtype']}(List.filled({math.prod(shape)}, "
        f"{'true' if entry['dtype'] == 'bool' else 1}), {list(shape)})"
        for entry, shape in zip(method["inputs"], method["example_shapes"], strict=True)
    ]


# The ABI

_C_NUMBERS = {
    "char": "Uint8",
    "double": "Double",
    **{f"{sign}int{n}_t": pascal(f"{sign}int{n}") for sign in ("", "u") for n in (8, 16, 32, 64)},
}
_HANDLES = ("tf_model", "tf_session")


def native_type(field: Field) -> str:
    """Of an array, that of an element."""
    name = "Void" if field.type in _HANDLES else _C_NUMBERS.get(field.type, pascal(field.type))
    return "Pointer<" * field.pointers + name + ">" * field.pointers


def ffi_type(field: Field) -> str:
    """What Dart code sees in place of the `native_type`."""
    if field.length:
        return f"Array<{native_type(field)}>"
    if field.pointers or field.type not in (*_C_NUMBERS, "void"):
        return native_type(field)
    return field.type if field.type in ("double", "void") else "int"


def function_type(function: Function, native: bool) -> str:
    spell = native_type if native else ffi_type
    return f"{spell(function.result)} Function({', '.join(map(spell, function.parameters))})"


# Procedures. `$convert` is arguments.dart, under a prefix that no argument's name can hide.

_TYPES = {
    "integer": "int",
    "real": "double",
    "flag": "bool",
    "text": "String",
    "texts": "Iterable<String>",
    "tensor": "Tensor",
    "group": "List<Tensor>",
}


def _is_list(argument: Argument) -> bool:
    """A vector of integers, such as token ids, is a plain list."""
    return argument.kind == "tensor" and len(argument.shape) == 1 and "int" in argument.dtype


def _element_type(argument: Argument) -> str:
    return pascal(argument.enum.name) if argument.enum else "int"


def argument_type(argument: Argument) -> str:
    if _is_list(argument):
        return f"List<{_element_type(argument)}>"
    return _element_type(argument) if argument.kind == "enum" else _TYPES[argument.kind]


def default_value(option: Argument) -> str:
    if option.kind == "enum":
        return f"{argument_type(option)}.{camel(option.default)}"
    if argument_type(option) == "Tensor":
        return f"Tensor.{option.dtype}([], {[0] * len(option.shape)})"
    return literal(float(option.default) if option.kind == "real" else option.default)


def _is_nullable(option: Argument) -> bool:
    """Null stands for a default that is no constant, or that differs between libraries."""
    return option.is_option and bool(option.fact or option.kind in ("tensor", "texts"))


def parameter(argument: Argument) -> str:
    kind, name = argument_type(argument), camel(argument.name)
    if _is_nullable(argument):
        return f"{kind}? {name}"
    return f"{kind} {name} = {default_value(argument)}" if argument.is_option else f"{kind} {name}"


def parameters(options: Sequence[Argument]) -> str:
    return "\n".join(f"{parameter(one)}," for one in options)


def forwarded(arguments: Sequence[Argument]) -> str:
    return "\n".join(f"{camel(one.name)}: {camel(one.name)}," for one in arguments)


def encoded(argument: Argument) -> str:
    """Its elements in a list of input tensors."""
    value = camel(argument.name)
    if _is_nullable(argument):
        value = f"({value} ?? {default_value(argument)})"
    if _is_list(argument):
        numbers = f"[...{value}.map((it) => it.index)]" if argument.enum else value
        return f"$convert.vector(DType.{argument.dtype}, {numbers})"
    return {
        "integer": f"$convert.integer({value})",
        "real": f"$convert.real({value})",
        "flag": f"$convert.flag({value})",
        "enum": f"$convert.integer({value}.index)",
        "text": f"$convert.text('{camel(argument.name)}', {value})",
        "texts": f"...$convert.texts('{camel(argument.name)}', {value})",
        "tensor": value,
        "group": f"...{value}",
    }[argument.kind]


def _decoded(output: Argument, at: int) -> str:
    tensor, values = f"outputs[{at}]", f"{_element_type(output)}.values"
    if _is_list(output):
        return f"[...{tensor}.ints.map((it) => {values}[it])]" if output.enum else f"{tensor}.ints"
    is_padded = output.kind == "text" and isinstance(output.shape[0], int)
    return {
        "integer": f"{tensor}.ints.single",
        "real": f"{tensor}.doubles.single",
        "flag": f"{tensor}.ints.single != 0",
        "enum": f"{values}[{tensor}.ints.single]",
        "text": f"$convert.{'readPaddedText' if is_padded else 'readWholeText'}({tensor})",
        "texts": f"$convert.readTexts({tensor}, outputs[{at + 1}])",
        "tensor": tensor,
        "group": f"outputs.sublist({at}, {at + len(output.members)})",
    }[output.kind]


def results(procedure: Procedure) -> list[tuple[Argument, str]]:
    """Each output, with the expression that takes it from the tensors `outputs`."""
    starts = accumulate((len(one.tensors) for one in procedure.outputs), initial=0)
    return [(one, _decoded(one, at)) for one, at in zip(procedure.outputs, starts, strict=False)]


def result_type(procedure: Procedure) -> str:
    """Several outputs are a record."""
    if len(procedure.outputs) > 1:
        return f"{pascal(procedure.identifier)}Result"
    return argument_type(procedure.outputs[0]) if procedure.outputs else "void"


FILTERS = {
    function.__name__: function
    for function in (
        *(pascal, camel, literal, example_inputs, native_type, ffi_type, function_type),
        *(argument_type, parameter, parameters, forwarded, encoded, results, result_type),
        default_value,
    )
}
