"""Allow-lists for the strings of a .pt2 file that torch evaluates, or pastes into Python."""

import ast
import re
import unicodedata
from collections.abc import Callable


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


def check_name(text: str) -> None:
    if not text.isidentifier() or _is_special(text):
        raise _refusal("name", text)


def check_plain(text: str) -> None:
    if not is_plain(text):
        raise _refusal("text", text)


def is_plain(text: str) -> bool:
    return _PLAIN.fullmatch(text) is not None


def check_attribute_path(text: str) -> None:
    if not is_plain(text) or any(_is_special(part) for part in text.split(".")):
        raise _refusal("name", text)


def check_key(key: object) -> None:
    if not isinstance(key, int) and not (isinstance(key, str) and is_plain(key)):
        raise _refusal("dictionary key", key)


def check_size_expression(text: str) -> None:
    """`text` goes to sympy.sympify, which is eval, and which evaluates string arguments too."""
    _check_formula("size expression", text, _is_size)


def check_guard(text: str) -> None:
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
            return is_plain(text)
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
