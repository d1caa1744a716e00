"""Template filters that spell values and the schema in R, and text in Rd."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from torchferry.bindings.render import visible
from torchferry.runtime.schema import Argument, Procedure

_RESERVED = "break else FALSE for function if in Inf NA NaN next NULL repeat TRUE while"
RESERVED_WORDS = frozenset(_RESERVED.split())
_LARGEST_EXACT = 2**53
_LONGEST_STRING = 900  # R's parser limits a string that has \u escapes.
_LONGEST_LINE = 80


def literal(value: object) -> str:
    """JSON's values in ASCII, so that the package installs in any locale."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, Mapping):
        return _call("list", [f"{_string(key)} = {literal(item)}" for key, item in value.items()])
    if isinstance(value, Sequence):
        return _call("list", list(map(literal, value)))
    return repr(value)


def vector(values: Sequence[object]) -> str:
    return f"c({', '.join(map(literal, values))})"


def symbol(name: str) -> str:
    return f"`{name}`" if name in RESERVED_WORDS else name


def by_name(description: Mapping[str, Any]) -> dict[str, Any]:
    """The description without the user's text, and with lists that answer by name."""

    def named(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return {entry["name"]: entry for entry in entries}

    methods = [
        {**method, "inputs": named(method["inputs"]), "outputs": named(method["outputs"])}
        for method in description["methods"]
    ]
    rest = {key: it for key, it in description.items() if key not in ("description", "labels")}
    # A procedure's inputs stay in a plain list: one of the data may be named as an option is.
    return {**rest, "methods": named(methods), "procedures": named(description["procedures"])}


def number(value: float) -> str:
    """An integer that no double holds goes as digits."""
    is_large = isinstance(value, int) and abs(value) > _LARGEST_EXACT
    return literal(str(value) if is_large else value)


def _default(option: Argument) -> str:
    if option.kind == "enum" and option.enum:  # as for match.arg
        return vector(sorted(option.enum.values, key=lambda name: name != option.default))
    if option.kind == "texts":
        return vector(option.default) if option.default else "character()"
    if option.kind == "tensor":
        return f"array(0, {vector([0] * len(option.shape))})"
    return number(option.default)


def formals(arguments: Sequence[Argument]) -> str:
    return ", ".join(
        f"{symbol(one.name)} = {_default(one)}" if one.is_option else symbol(one.name)
        for one in arguments
    )


def offered_formals(procedure: Procedure) -> str:
    return formals(sorted(procedure.inputs, key=lambda one: one.is_option))


def forwarded(arguments: Sequence[Argument]) -> str:
    return ", ".join(f"{symbol(one.name)} = {symbol(one.name)}" for one in arguments)


def encoded(argument: Argument) -> str:
    """A list of its values for `run_procedure`."""
    value, place = symbol(argument.name), literal(argument.name)
    if argument.enum and argument.dtype == "int64":
        function = "enum_number" if argument.kind == "enum" else "enum_numbers"
        return f"list({function}({value}, {place}, {argument.enum.name}_values))"
    return {
        "text": f"list(utf8_bytes({value}, {place}))",
        "texts": f"joined_texts({value}, {place})",
        "group": f"as.list({value})",
    }.get(argument.kind, f"list({value})")


def _decoded(output: Argument, at: int) -> str:
    value = f"outputs[[{at + 1}L]]"
    if output.enum and output.dtype == "int64":
        return f"{output.enum.name}_values[as.integer({value}) + 1L]"
    if output.enum:
        return f"`colnames<-`({value}, {output.enum.name}_values)"
    is_padded = output.kind == "text" and isinstance(output.shape[0], int)
    return {
        "flag": f"{value} != 0",
        "text": f".text({value}[{value} != 0])" if is_padded else f".text({value})",
        "texts": f"split_texts({value}, outputs[[{at + 2}L]])",
        "group": f"outputs[{at}L + seq_len({len(output.members)}L)]",
    }.get(output.kind, value)


def results(procedure: Procedure) -> list[tuple[Argument, str]]:
    """Each output, with the expression that takes it from the list `outputs`."""
    starts = accumulate((len(one.tensors) for one in procedure.outputs), initial=0)
    return [(one, _decoded(one, at)) for one, at in zip(procedure.outputs, starts, strict=False)]


def wrapped_call(call: str) -> str:
    """Broken before named arguments, and nowhere within a string."""
    first, *rest = re.findall(r'(?:"(?:\\.|[^"\\])*"|(?!, \w+ = ).)+(?:, )?', call)
    lines = [first]
    for argument in rest:
        if len(lines[-1] + argument) > _LONGEST_LINE - 4:
            lines.append("  ")
        lines[-1] += argument
    return "\n".join(lines)


def rd_prose(markdown: str) -> str:
    return re.sub("`(.*?)`", r"\\code{\1}", _rd_escaped(markdown))


def rd_text(text: str) -> str:
    """For \\preformatted. Each line is indented, since Rd obeys an #ifdef that starts one."""
    return "\n".join(f"  {line}".rstrip() for line in _rd_escaped(text).split("\n"))


def _rd_escaped(text: str) -> str:
    return re.sub(r"[\\%{}]", r"\\\g<0>", visible(text))


def _call(function: str, arguments: Sequence[str]) -> str:
    if len(inline := ", ".join(arguments)) <= _LONGEST_LINE:
        return f"{function}({inline})"
    lines = ",\n".join(arguments).replace("\n", "\n  ")
    return f"{function}(\n  {lines}\n)"


def _string(text: str) -> str:
    if len(text) > _LONGEST_STRING:
        starts = range(0, len(text), _LONGEST_STRING)
        return _call("paste0", [_string(text[at : at + _LONGEST_STRING]) for at in starts])
    # No R string holds a zero or half of a surrogate pair.
    storable = re.sub("[\0\ud800-\udfff]", lambda match: visible(match[0]), text)
    return '"' + re.sub(r'[^ -~]|["\\]', _escape, storable) + '"'


def _escape(match: re.Match[str]) -> str:
    short = {"\n": "\\n", '"': '\\"', "\\": "\\\\"}
    code = ord(match[0])
    return short.get(match[0]) or (f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}")


FILTERS = {
    function.__name__: function
    for function in (
        *(literal, number, vector, symbol, by_name, formals, offered_formals, forwarded, encoded),
        *(results, wrapped_call, rd_prose, rd_text, visible),
    )
}
