"""Unicode as the `tokenizers` library knows it, found by asking it.

Its patterns, its Digits step, its added tokens and its normaliser each bring their own version of
Unicode, and none need be Python's. It is an optional dependency, and so is imported late.
"""

from collections.abc import Iterable
from enum import IntFlag
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

from torchferry.programs.llm.tokenizer import c_tables

_CODE_POINTS = 0x110000
_SYLLABLES = range(0xAC00, 0xD7A4)
_LAST_MARK = "\u0345"
"""It has the highest combining class to itself, so every other mark moves in front of it."""


class Kind(IntFlag):
    LETTER = 1
    NUMBER = 2
    SPACE = 4
    DIGIT = 8
    WORD = 16


_PATTERNS = {Kind.LETTER: r"\p{L}+", Kind.NUMBER: r"\p{N}+", Kind.SPACE: r"\s+"}


@cache
def characters() -> str:
    """All but NUL, and the planes and blocks that are empty or private."""
    blocks = range(1, 0xD800), range(0xF900, 0x40000), range(0xE0000, 0xE1000)
    return "".join(map(chr, chain(*blocks)))


@cache
def members(kind: Kind) -> str:
    from tokenizers import Regex, pre_tokenizers

    text = characters()
    if kind == Kind.WORD:
        return _word_characters(text)
    if kind == Kind.DIGIT:
        # Runs of other characters and of digits take turns, and the text starts with the former.
        return "".join(run for run, _ in pre_tokenizers.Digits().pre_tokenize_str(text)[1::2])
    split = pre_tokenizers.Split(Regex(_PATTERNS[kind]), "removed", invert=True)
    return "".join(run for run, _ in split.pre_tokenize_str(text))


def _word_characters(text: str) -> str:
    """Those that keep a `single_word` token from matching after them."""
    from tokenizers import AddedToken, Tokenizer, models

    tokenizer = Tokenizer(models.BPE())
    tokenizer.add_tokens([AddedToken("\0", single_word=True, normalized=False)])
    offsets = tokenizer.encode("\0 ".join(text) + "\0").offsets
    others = {start // 3 for start, _ in offsets}
    return "".join(character for index, character in enumerate(text) if index not in others)


def kinds(wanted: Kind) -> str:
    table = np.zeros(_CODE_POINTS, np.uint8)
    for kind in wanted:
        table[list(map(ord, members(kind)))] |= int(kind)
    return c_tables.ranges(table)


def _each(normalizer: Any, texts: Iterable[str]) -> list[str]:
    """In one call: nothing composes or is reordered across a NUL."""
    return str(normalizer.normalize_str("\0".join(texts))).split("\0")


def _combining(nfd: Any, simple: list[str]) -> str:
    """Only the order of the classes matters, and decomposing shows it."""
    probed = _each(nfd, (_LAST_MARK + character for character in simple))
    marks = nfd.normalize_str("".join(pair[0] for pair in probed if pair[1] == _LAST_MARK))
    swapped = _each(nfd, (second + first for first, second in pairwise(marks)))
    rises = [pair[0] == first for pair, first in zip(swapped, marks, strict=False)]
    table = np.zeros(_CODE_POINTS, np.uint8)
    table[list(map(ord, marks))] = np.cumsum([True, *rises])
    return c_tables.ranges(table)


@cache
def composition() -> c_tables.Fields:
    """The tables of form NFC."""
    from tokenizers import normalizers

    nfc, nfd, text = normalizers.NFC(), normalizers.NFD(), characters()
    forms = dict(zip(text, _each(nfd, text), strict=True))
    parts = {c: form for c, form in forms.items() if form != c and ord(c) not in _SYLLABLES}
    wholes = _each(nfc, parts.values())
    heads = _each(nfc, (form[:-1] for form in parts.values()))
    by_second: dict[int, dict[int, int]] = {}
    for (character, form), whole, head in zip(parts.items(), wholes, heads, strict=True):
        if whole == character:
            by_second.setdefault(ord(form[-1]), {})[ord(head)] = ord(character)
    groups = {second: group for group, second in enumerate(by_second, 1)}
    return {
        "combining": _combining(nfd, [c for c, form in forms.items() if form == c]),
        "decomposed": c_tables.maps([{ord(c): row for row, c in enumerate(parts)}]),
        "decompositions": c_tables.lists([list(map(ord, form)) for form in parts.values()]),
        "composed": c_tables.maps([groups, *by_second.values()]),
    }
