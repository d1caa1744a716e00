"""The C that encodes, decodes and renders chats, over the tables that this package writes."""

from pathlib import Path

from torchferry.runtime.modules import CModule, c_files
from torchferry.runtime.schema import Enum, Interface, Procedure, flag, tensor, text, texts

ROLES = ("system", "user", "assistant")

_DOC = """\
In a language model with a tokenizer. These use no state and cannot be cancelled. `measure` does the
whole work and gives the exact length, so give it the real data. A text has at most 2²⁸ bytes, and
may be empty or hold NUL. Invalid UTF-8, an id out of range and messages that the template refuses
give `TF_BAD_VALUE`. Working memory grows with the text, whatever `max_buffer_bytes` is.

The description's `text` holds `vocabulary` (without a padded table's extra ids), `roles`,
`has_chat` and `no_chat` (the reason, or null).
"""
_IDS = tensor("ids", "", "int64", "tokens")
ENCODE = Procedure(
    "text.encode",
    [
        text("text", ""),
        flag("add_special", "Adds the tokens around a text, such as BOS", default=True),
        flag("parse_special", "Reads a special token's spelling as that token", default=True),
    ],
    [_IDS],
    "Gives a text's ids.",
)
DECODE = Procedure(
    "text.decode",
    [_IDS, flag("skip_special", "Leaves out special tokens", default=False)],
    [text("text", "Bytes that form no character become U+FFFD")],
    "Gives the text of ids. A token may end inside a character, so do not decode them one by one.",
)
CHAT = Procedure(
    "text.chat",
    [
        tensor("roles", "At least one", "int64", "messages", enum=Enum("role", ROLES)),
        texts(text("contents", "The messages"), "ends", "messages"),
        flag("add_prompt", "Ends with the opening of the assistant's reply", default=True),
    ],
    [_IDS],
    "Gives the ids of a chat, with no BOS but what the template writes.",
)
INTERFACE = Interface("text", [ENCODE, DECODE, CHAT], _DOC)
_C = Path(__file__).with_name("c")
HEADERS = INTERFACE.c_module([_C / "text.h"])
MODULE = CModule("tokenizer", c_files(_C, without=["text.h"]), needs=[HEADERS])
