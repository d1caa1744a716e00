"""Compares a compiled tokenizer with the real one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from torchferry.errors import MismatchError
from torchferry.programs.llm.tokenizer import template_inference
from torchferry.programs.llm.tokenizer.sample_texts import AWKWARD
from torchferry.programs.llm.tokenizer.template import Message, Template

Run = Callable[[str, Sequence[Any]], Sequence[Any]]
"""As a session's `run_flat`: from a procedure's name and inputs to its outputs."""

_MOST_ADDED = 40


@dataclass(frozen=True)
class Compiled:
    """The three procedures, over Python's own types."""

    run: Run

    def encode(self, text: str, add_special: bool = True, parse_special: bool = True) -> list[int]:
        data = np.frombuffer(text.encode(), np.uint8)
        return self._call("text.encode", data, add_special, parse_special)

    def decode(self, ids: Sequence[int], skip_special: bool = False) -> str:
        return bytes(self._call("text.decode", ids, skip_special)).decode()

    def chat(self, messages: Sequence[Message], add_prompt: bool = True) -> list[int]:
        contents = [content.encode() for _, content in messages]
        roles, ends = [role for role, _ in messages], list(accumulate(map(len, contents)))
        data = np.frombuffer(b"".join(contents), np.uint8)
        return self._call("text.chat", roles, data, ends, add_prompt)

    def _call(self, name: str, *inputs: Any) -> list[int]:
        arrays = [x if isinstance(x, np.ndarray) else np.array(x, np.int64) for x in inputs]
        return list(np.asarray(self.run(name, arrays)[0]).tolist())


def _expect(doing: str, got: object, expected: object) -> None:
    if got != expected:
        raise MismatchError(
            f"the compiled tokenizer differs from the real one in {doing[:300]}: "
            f"expected {repr(expected)[:300]}, got {repr(got)[:300]}"
        )


def check_text(tokenizer: Any, compiled: Compiled, vocabulary: int) -> None:
    generator = random.Random(0)
    added = [token.content for token in tokenizer.added_tokens_decoder.values()]
    added = generator.sample(added, min(len(added), _MOST_ADDED))
    texts = [*AWKWARD, "".join(added), *(f"{t}a {t} b\n{t}{t}  {t[:-1]} {t}" for t in added)]
    sequences = [generator.choices(range(vocabulary), k=200)]
    for text in texts:
        for add, parse in ((False, False), (True, True)):
            ids = tokenizer.encode(
                text, add_special_tokens=add, split_special_tokens=not parse, verbose=False
            )
            _expect(f"encoding {text!r}", compiled.encode(text, add, parse), ids)
            sequences.append(ids)
    for ids in sequences:
        for skip in (False, True):
            expected = tokenizer.decode(
                ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False
            )
            _expect(f"decoding {ids}", compiled.decode(ids, skip), expected)


def check_chat(tokenizer: Any, compiled: Compiled, template: Template) -> None:
    controls = template_inference.control_tokens(tokenizer, template).values()
    ordinary = [text for text in AWKWARD if not any(control in text for control in controls)]
    for chat in template_inference.random_chats(template, ordinary, 20):
        if template.render(*chat) is not None:
            text = template_inference.jinja_render(tokenizer, *chat)
            ids = tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=False, verbose=False
            )
            _expect(f"the chat {text!r}", compiled.chat(*chat), ids)
