"""Checks that the JSON of an exported program is only data.

torch evaluates some of its strings, or pastes them into Python. Every string must stand in a field
that has a rule, and pass it. So a field that a newer torch adds is refused until someone has looked
at what the loader does with it.
"""

import ast
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import has_kernel, schema_of


class NeedsTrust(Exception):
    """The file is more than plain data. The message completes "it could run code: ..."."""


# Nothing that could end a string literal or a line, or make a call or a subscript.
_PLAIN = re.compile(r"[\w .,:;/+*=<>@%&|!?~^$-]*")
# No comments, escapes or line breaks: sympy and torch edit the text before Python parses it.
_FORMULA = re.compile(r"[\w .,:;/+*=<>@%&|!?~^$'()\[\]-]+")
_SYMBOL = re.compile(r"(s|u|zf|zuf)[0-9]+")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*(e[-+]?[0-9]+)?|inf|nan)")

_SIZE_CONSTANTS = re.compile(r"true|false|oo|int_oo|nan")
_SIZE_FUNCTIONS = re.compile(
    r"Integer|Rational|Add|Mul|Pow|Max|Min|Abs|floor|ceiling|Piecewise|ExprCondPair|And|Or|Not"
    r"|Eq|Ne|Lt|Le|Gt|Ge|Equality|Unequality|(Strict)?(Less|Greater)Than"
    r"|(Floor|Ceil|Clean|FloatTrue|IntTrue)Div|(Python)?Mod|ModularIndexing|Where|[LR]Shift"
    r"|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|PowByNatural|FloatPow|Identity"
    r"|IsNonOverlappingAndDenseIndicator|OpaqueUnaryFn_[a-z0-9]+|BitwiseFn_bitwise_(and|or|xor)"
)
_GUARD_CONSTANTS = re.compile(r"inf|math\.(inf|nan)")
_GUARD_FUNCTIONS = re.compile(
    r"abs|min|max|round|int|float|math\.(floor|ceil|trunc|sqrt|log2|isnan)"
    r"|torch\.(sym_(float|int|max|min|not|ite)|_sym_sqrt)"
)
_TENSOR_QUERIES = ("size", "stride", "storage_offset", "dim", "numel")

_TENSOR_OPERATOR = re.compile(r"torch\.ops\.(aten|prims|torchferry)\.(\w+)\.(\w+)", re.ASCII)
_OTHER_OPERATORS = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs"
    r"|eq|ne|lt|le|gt|ge|and_|or_|not_|xor|lshift|rshift)"
    r"|math\.(ceil|floor|trunc)"
    r"|torch\.(sym_(int|float|ite|max|min|not|sum)|_?sym_sqrt)"
    r"|torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan|with_effects"
    r"|wrap_with_set_grad_enabled|wrap_with_autocast)"
)
# The text parameters that choose a variant or word an error. Others name files, or are printed.
_TEXT_PARAMETERS = re.compile(
    r"approximate|(rounding_|padding_|pad_)?mode|reduce|padding|padding_side|equation|indexing|side"
    r"|norm|ord|p|UPLO|driver|interpolation|activation|assert_msg|api_name|msg"
)
_CONTAINERS = re.compile(
    r"builtins\.(tuple|list|dict)|collections\.OrderedDict"
    r"|torch\.fx\.immutable_collections\.immutable_(list|dict)"
)
_ROOT_MODULE = "L__self__,,torch.nn.Module"


def vet(record: dict[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a copy of `record` that torch can load without running code, or raise NeedsTrust."""
    vetted: dict[str, Any] = {}
    for field, value in record.items():
        _check_name(field)
        if field == "metadata":
            vetted[field] = _source_locations(value)
        elif field in ("in_spec", "out_spec"):
            vetted[field] = _vet_tree_spec(value, is_input=field == "in_spec")
        elif field in _KEY_RULES:
            for key in value:
                _KEY_RULES[field](key)
            vetted[field] = {key: _vet_value(item, (*path, field)) for key, item in value.items()}
        else:
            vetted[field] = _vet_value(value, (*path, field))
    return vetted


def _vet_value(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return vet(value, path)
    if isinstance(value, list):
        return [_vet_value(item, path) for item in value]
    # fx quotes an operator's arguments properly; assertion messages can hold anything.
    if isinstance(value, str) and path[-4:] != ("nodes", "inputs", "arg", "as_string"):
        if path[-1] not in _TEXT_RULES:
            raise NeedsTrust(f"it has text in the field {path[-1]!r}, where none is expected")
        _TEXT_RULES[path[-1]](value)
    return value


def _source_locations(metadata: dict[str, str]) -> dict[str, str]:
    """Keep what error messages use. torch resolves other entries to Python objects."""
    kept = {key: str(metadata[key]) for key in ("stack_trace",) if key in metadata}
    if modules := metadata.get("nn_module_stack"):
        kept["nn_module_stack"] = modules if _is_plain(modules) else _ROOT_MODULE
    return kept


def _check_operator(target: str) -> None:
    if _OTHER_OPERATORS.fullmatch(target):
        return
    match = _TENSOR_OPERATOR.fullmatch(target)
    if not match or not _only_computes(*match.groups()):
        raise NeedsTrust(f"it calls {target!r:.100}, which is not a plain tensor operator")


def _only_computes(namespace: str, name: str, overload: str) -> bool:
    packet = getattr(getattr(torch.ops, namespace), name, None)
    try:
        schema = schema_of(getattr(packet, overload))
    except AttributeError:
        return False
    # TorchScript's built-in functions share the namespace, but have no kernels.
    qualified = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
    return has_kernel(qualified) and all(
        _TEXT_PARAMETERS.fullmatch(parameter.name)
        for parameter in schema.arguments
        if re.search(r"\bstr\b", str(parameter.type))
    )


def _vet_tree_spec(text: str, is_input: bool) -> str:
    protocol, root = json.loads(text)
    tree = _vet_tree(root, int(protocol))
    if is_input and len(tree["children_spec"]) == 2:
        # The keys of (args, kwargs)[1] become parameters of a generated function.
        for keyword in json.loads(tree["children_spec"][1]["context"] or "null") or ():
            _check_name(str(keyword))
    return json.dumps([int(protocol), tree])


def _vet_tree(node: dict[str, Any], protocol: int) -> dict[str, Any]:
    kind, context = node["type"], node["context"]
    children = [_vet_tree(child, protocol) for child in node["children_spec"]]
    vetted = {"type": kind, "context": context, "children_spec": children}
    if kind is None and context is None:
        return vetted
    if not isinstance(context, str):
        raise NeedsTrust(f"its {kind!r:.100} of inputs or outputs makes torch import a module")
    _check_plain(kind)
    if kind == "collections.namedtuple":
        _check_plain(context)
        names = None
    else:
        names = json.loads(context)
        _check_keys(names)
    if _CONTAINERS.fullmatch(kind) or _is_registered(vetted, protocol):
        return vetted

    # A class whose package is not imported, such as a transformers output: keep its fields.
    if isinstance(names, list) and names and isinstance(names[0], list):
        names = names[0]
    if isinstance(names, list) and len(names) == len(children):
        return vetted | {"type": "builtins.dict", "context": json.dumps(names)}
    return vetted | {"type": "builtins.tuple", "context": "null"}


def _check_keys(context: object) -> None:
    """A JSON object in a context would be an enum, which torch imports."""
    if isinstance(context, list):
        for item in context:
            _check_keys(item)
    elif context is not None:
        check_key(context)


def _is_registered(tree: dict[str, Any], protocol: int) -> bool:
    try:
        pytree.treespec_loads(json.dumps([protocol, tree]))
    except NotImplementedError:
        return False
    return True


def _check_optional_name(text: str) -> None:
    if text:
        _check_name(text)


def _check_float(text: str) -> None:
    if text not in ("Infinity", "-Infinity", "NaN"):
        raise NeedsTrust(f"it has the text {text!r:.100} where a number is expected")


def _check_module_path(text: str) -> None:
    # A slice of a ModuleList appears as "layers.slice(None, 2, None)._modules.0".
    check_attribute_path(re.sub(r"\bslice\((None|[-0-9, ])*\)", "slice", text))


def _check_name(text: str) -> None:
    if not text.isidentifier() or _is_special(text):
        raise _refusal("name", text)


def _check_plain(text: str) -> None:
    if not _is_plain(text):
        raise _refusal("text", text)


def _is_plain(text: str) -> bool:
    return _PLAIN.fullmatch(text) is not None


def check_attribute_path(text: str) -> None:
    if not _is_plain(text) or any(_is_special(part) for part in text.split(".")):
        raise _refusal("name", text)


def check_key(key: object) -> None:
    if not isinstance(key, int) and not (isinstance(key, str) and _is_plain(key)):
        raise _refusal("dictionary key", key)


def _check_size_expression(text: str) -> None:
    """`text` goes to sympy.sympify, which is eval, and which evaluates string arguments too."""
    _check_formula("size expression", text, _is_size)


def _check_guard(text: str) -> None:
    """`text` becomes the condition of an assertion on the inputs, which it knows as `L`."""
    _check_formula("guard", text, _is_guard)


def _check_formula(kind: str, text: str, allowed: Callable[[ast.expr], bool]) -> None:
    try:
        if _FORMULA.fullmatch(text) and allowed(ast.parse(text, mode="eval").body):
            return
    except SyntaxError:
        pass
    raise _refusal(kind, text)


def _is_size(node: ast.expr) -> bool:
    match node:
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name) or _SIZE_CONSTANTS.fullmatch(name))
        case ast.Call(ast.Name("Symbol" | "Float" as kind), [ast.Constant(str(text))], options):
            pattern = _SYMBOL if kind == "Symbol" else _NUMBER
            return bool(pattern.fullmatch(text)) and all(
                option.arg and _is_number(option.value) for option in options
            )
        case ast.Call(ast.Name(function), arguments, []):
            return bool(_SIZE_FUNCTIONS.fullmatch(function)) and all(map(_is_size, arguments))
    return _is_arithmetic(node, _is_size)


def _is_guard(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str(text)):
            return _is_plain(text)
        case ast.Name(name):
            return name == "L" or bool(_GUARD_CONSTANTS.fullmatch(name))
        case ast.Attribute():
            return bool(_GUARD_CONSTANTS.fullmatch(ast.unparse(node)))
        case ast.Subscript(value, index):
            return _is_guard(value) and _is_guard(index)
        case ast.Call(ast.Attribute(value, query), arguments, []) if query in _TENSOR_QUERIES:
            return _is_guard(value) and all(map(_is_number, arguments))
        case ast.Call(function, arguments, []):
            known = _GUARD_FUNCTIONS.fullmatch(ast.unparse(function))
            return bool(known) and all(map(_is_guard, arguments))
    return _is_arithmetic(node, _is_guard)


def _is_arithmetic(node: ast.expr, allowed: Callable[[ast.expr], bool]) -> bool:
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp):
        operands = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        return all(map(allowed, operands))
    return _is_number(node)


def _is_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _is_special(name: str) -> bool:
    # Python folds identifiers to this form.
    folded = unicodedata.normalize("NFKC", name)
    return folded.startswith("__") and folded.endswith("__")


def _refusal(kind: str, value: object) -> NeedsTrust:
    return NeedsTrust(f"torch would treat its {kind} {value!r:.100} as Python")


_Rule = Callable[[str], None]

# The fields that hold a mapping rather than a record.
_KEY_RULES: dict[str, _Rule] = {
    "tensor_values": _check_name,
    "sym_int_values": _check_name,
    "sym_bool_values": _check_name,
    "sym_float_values": _check_name,
    "custom_obj_values": _check_name,
    "as_string_to_argument": _check_plain,
    "opset_version": _check_plain,
    "treespec_namedtuple_fields": _check_plain,
    "range_constraints": _check_size_expression,
}

_TEXT_RULES: dict[str, _Rule] = {
    "target": _check_operator,
    "as_operator": _check_operator,
    "expr_str": _check_size_expression,
    "guards_code": _check_guard,
    "name": _check_optional_name,
    "as_name": _check_name,
    "user_input_name": _check_name,
    "forward_arg_names": _check_name,
    "field_names": _check_name,
    "type": _check_name,
    "verifiers": _check_optional_name,
    "parameter_name": check_attribute_path,
    "buffer_name": check_attribute_path,
    "tensor_constant_name": check_attribute_path,
    "fqn": _check_module_path,
    "as_string": _check_plain,
    "as_strings": _check_plain,
    "torch_version": _check_plain,
    "as_float": _check_float,
    "as_floats": _check_float,
    "as_float_lists": _check_float,
    "real": _check_float,
    "imag": _check_float,
}
