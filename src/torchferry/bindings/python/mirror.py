"""The source of abi.py. It is no template, so that loading a library does not import Jinja."""

from torchferry.runtime.abi import Abi, Field


def source(abi: Abi) -> str:
    def ctype(field: Field) -> str:
        if field.pointers == 1 and field.type == "char":
            return "ctypes.c_char_p"
        if field.pointers or field.type in abi.callbacks:
            return "ctypes.c_void_p"
        if field.type == "void":
            return "None"
        name = (
            field.type if field.type in abi.structs else f"ctypes.c_{field.type.removesuffix('_t')}"
        )
        return f"{name} * {field.length}" if field.length else name

    lines = ["import ctypes", "", *(f"{name} = {value}" for name, value in abi.constants.items())]
    lines.append(f"DTYPE_CODES = {abi.dtypes}")
    for struct, fields in abi.structs.items():
        members = {field.name: ctype(field) for field in fields}
        for one in abi.functions if struct == "tf_api" else ():
            types = ", ".join(map(ctype, (one.result, *one.parameters)))
            members[one.name] = f"ctypes.CFUNCTYPE({types})"  # a call through it releases the GIL
        rows = (f'        ("{name}", {kind}),' for name, kind in members.items())
        lines += ["", "", f"class {struct}(ctypes.Structure):", "    _fields_ = (", *rows, "    )"]
    return "\n".join(lines)
