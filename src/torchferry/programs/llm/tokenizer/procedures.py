"""The C that encodes, decodes and renders chats, over tables that `torchferry.text` writes."""

from pathlib import Path

from torchferry.runtime.extension import Argument, Procedure, sources_in

ROLES = ("system", "user", "assistant")
"""In the order of `tf_role`."""

TEXT_INPUTS = (
    Argument("text", "uint8", ["bytes"]),
    Argument("add_special", "int64"),
    Argument("parse_special", "int64"),
)
CHAT_INPUTS = (
    Argument("roles", "int64", ["messages"]),
    Argument("contents", "uint8", ["bytes"]),
    Argument("ends", "int64", ["messages"]),
    Argument("add_prompt", "int64"),
)
_IDS = Argument("ids", "int64", ["tokens"])
PROCEDURES = (
    Procedure("text.encode", TEXT_INPUTS, [_IDS]),
    Procedure("text.decode", [_IDS, Argument("skip_special", "int64")], [TEXT_INPUTS[0]]),
    Procedure("text.chat", CHAT_INPUTS, [_IDS]),
)


def c_sources() -> dict[str, str]:
    return sources_in(Path(__file__).with_name("c"))
