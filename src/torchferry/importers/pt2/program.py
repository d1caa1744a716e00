"""The JSON of an exported program, reduced to what is known to be only data.

Every string must stand in a field that has a rule, and pass it. So a field that a newer torch
adds is refused until someone has looked at what the loader does with it.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import has_kernel, schema_of
from torchferry.importers.pt2.allow_lists import (
    NeedsTrust,
    check_attribute_path,
    check_guard,
    check_key,
    check_name,
    check_plain,
    check_size_expression,
    is_plain,
)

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
        check_name(field)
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
        kept["nn_module_stack"] = modules if is_plain(modules) else _ROOT_MODULE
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
            check_name(str(keyword))
    return json.dumps([int(protocol), tree])


def _vet_tree(node: dict[str, Any], protocol: int) -> dict[str, Any]:
    kind, context = node["type"], node["context"]
    children = [_vet_tree(child, protocol) for child in node["children_spec"]]
    vetted = {"type": kind, "context": context, "children_spec": children}
    if kind is None and context is None:
        return vetted
    if not isinstance(context, str):
        raise NeedsTrust(f"its {kind!r:.100} of inputs or outputs makes torch import a module")
    check_plain(kind)
    if kind == "collections.namedtuple":
        check_plain(context)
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
        check_name(text)


def _check_float(text: str) -> None:
    if text not in ("Infinity", "-Infinity", "NaN"):
        raise NeedsTrust(f"it has the text {text!r:.100} where a number is expected")


def _check_module_path(text: str) -> None:
    # A slice of a ModuleList appears as "layers.slice(None, 2, None)._modules.0".
    check_attribute_path(re.sub(r"\bslice\((None|[-0-9, ])*\)", "slice", text))


_Rule = Callable[[str], None]

# The fields that hold a mapping rather than a record.
_KEY_RULES: dict[str, _Rule] = {
    "tensor_values": check_name,
    "sym_int_values": check_name,
    "sym_bool_values": check_name,
    "sym_float_values": check_name,
    "custom_obj_values": check_name,
    "as_string_to_argument": check_plain,
    "opset_version": check_plain,
    "treespec_namedtuple_fields": check_plain,
    "range_constraints": check_size_expression,
}

_TEXT_RULES: dict[str, _Rule] = {
    "target": _check_operator,
    "as_operator": _check_operator,
    "expr_str": check_size_expression,
    "guards_code": check_guard,
    "name": _check_optional_name,
    "as_name": check_name,
    "user_input_name": check_name,
    "forward_arg_names": check_name,
    "field_names": check_name,
    "type": check_name,
    "verifiers": _check_optional_name,
    "parameter_name": check_attribute_path,
    "buffer_name": check_attribute_path,
    "tensor_constant_name": check_attribute_path,
    "fqn": _check_module_path,
    "as_string": check_plain,
    "as_strings": check_plain,
    "torch_version": check_plain,
    "as_float": _check_float,
    "as_floats": _check_float,
    "as_float_lists": _check_float,
    "real": _check_float,
    "imag": _check_float,
}
