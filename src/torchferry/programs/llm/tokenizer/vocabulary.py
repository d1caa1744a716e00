"""A tokenizer's tokens, merges and options, as C."""

import re
from collections.abc import Iterable
from dataclasses import asdict
from enum import IntFlag
from typing import Any

from torchferry.programs.llm.tokenizer import c_tables, unicode
from torchferry.programs.llm.tokenizer.pipeline import MARK, Json, Pipeline, refuse
from torchferry.programs.llm.tokenizer.unicode import Kind

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)) - set(_VISIBLE))
_BYTE_OF = {chr(b): b for b in _VISIBLE} | {chr(256 + n): b for n, b in enumerate(_HIDDEN)}
"""Byte-level vocabularies spell each byte with a visible character."""
_FALLBACK = re.compile("<0x([0-9A-Fa-f]{2})>")


class Trait(IntFlag):
    SPECIAL = 1
    BYTE = 2
    LSTRIP = 4
    RSTRIP = 8
    SINGLE_WORD = 16
    SKIPPED = 32
    CONTROL = 64


def size(document: Json) -> int:
    added = (token["id"] for token in document["added_tokens"])
    return int(max([*document["model"]["vocab"].values(), *added], default=-1)) + 1


def tables(backend: Any, document: Json, pipeline: Pipeline, controls: Iterable[int]) -> str:
    """`backend` is a `tokenizers.Tokenizer`, and `document` its JSON."""
    model, added = document["model"], document["added_tokens"]
    spellings = [backend.id_to_token(number) or "" for number in range(size(document))]
    tokens = list(map(_from_fallback if pipeline.has_fallback else _from_byte_level, spellings))
    options = asdict(pipeline)
    decoding = {name: options.pop(name) for name in ("strips_space", "has_fallback")}
    decoding["longest_token"] = max(map(len, tokens), default=0)
    fields = {
        **options,
        "opening": c_tables.column(pipeline.opening),
        "closing": c_tables.column(pipeline.closing),
        "tokens": c_tables.lists(tokens),
        "traits": c_tables.column(_traits(spellings, added, pipeline, controls)),
        "kinds": unicode.kinds(_kinds_in_use(added, pipeline)),
        **(unicode.composition() if pipeline.composes else {}),
        **_trie(added, backend.normalizer),
        **_symbols(model, pipeline),
        **_merges(model, len(tokens)),
        "words": c_tables.column(_words(model["vocab"], tokens) if model["ignore_merges"] else ()),
    }
    return c_tables.structure("tf_decoding", "tf_text_decoding", decoding) + c_tables.structure(
        "tf_tokenizer", "tf_text", fields
    )


def _from_byte_level(spelling: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, spelling))
    except KeyError:
        return spelling.encode()


def _from_fallback(spelling: str) -> bytes:
    byte = _FALLBACK.fullmatch(spelling)
    return bytes.fromhex(byte[1]) if byte else spelling.replace(MARK, " ").encode()


def _traits(
    spellings: list[str], added: list[Json], pipeline: Pipeline, controls: Iterable[int]
) -> list[int]:
    # Decoding skips by spelling, and so keeps a special token that normalising has changed.
    skipped = {token["content"] for token in added if token["special"]}
    traits = [Trait.SKIPPED if spelling in skipped else 0 for spelling in spellings]
    for number, spelling in enumerate(spellings if pipeline.has_fallback else ()):
        if _FALLBACK.fullmatch(spelling):
            traits[number] |= Trait.BYTE
    for token in added:
        for trait in Trait:
            if token.get(str(trait.name).lower()):
                traits[token["id"]] |= trait
    for number in controls:
        traits[number] |= Trait.CONTROL
    return traits


def _kinds_in_use(added: list[Json], pipeline: Pipeline) -> Kind:
    kinds = Kind.SPACE if pipeline.has_fallback else Kind.SPACE | Kind.LETTER | Kind.NUMBER
    if pipeline.digits != "TF_DIGITS_STAY":
        kinds |= Kind.DIGIT
    if any(token["single_word"] for token in added):
        kinds |= Kind.WORD
    return kinds


def _trie(added: list[Json], normalizer: Any) -> c_tables.Fields:
    edges: list[dict[int, int]] = [{}, {}]
    ids: dict[int, int] = {}
    for token in added:
        node, text = int(token["normalized"]), token["content"]
        if token["normalized"] and normalizer:
            text = normalizer.normalize_str(text)
        for character in text:
            node = edges[node].setdefault(ord(character), len(edges))
            if node == len(edges):
                edges.append({})
        if ids.setdefault(node, token["id"]) != token["id"]:
            refuse(f"two added tokens that are both normalised to {text!r}")
    return {
        "trie": c_tables.maps(edges),
        "trie_ids": c_tables.optional(map(ids.get, range(len(edges)))),
    }


def _symbols(model: Json, pipeline: Pipeline) -> c_tables.Fields:
    """What a word is made of before any merge."""
    vocabulary, unknown = model["vocab"], model["unk_token"]
    if pipeline.has_fallback:
        spellings = [f"<0x{byte:02X}>" for byte in range(256)]
        characters = {ord(text): number for text, number in vocabulary.items() if len(text) == 1}
    else:
        spellings, characters = sorted(_BYTE_OF, key=_BYTE_OF.__getitem__), {}
    byte_ids = list(map(vocabulary.get, spellings))
    if unknown is not None and unknown not in vocabulary and None in byte_ids:
        refuse(f"the unk_token {unknown!r}, which is not in its vocabulary")
    return {
        "unknown": vocabulary.get(unknown, "TF_ABSENT"),
        "fuses_unknown": model["fuse_unk"],
        "byte_ids": c_tables.optional(byte_ids),
        "characters": c_tables.maps([characters]),
    }


def _merges(model: Json, count: int) -> c_tables.Fields:
    vocabulary = model["vocab"]
    ranks: list[dict[int, int]] = [{} for _ in range(count)]
    for rank, (left, right) in enumerate(model["merges"]):
        ranks[vocabulary[left]][vocabulary[right]] = rank
    merged = (vocabulary[left + right] for left, right in model["merges"])
    return {"ranks": c_tables.maps(ranks), "merged": c_tables.column(merged)}


def _words(vocabulary: dict[str, int], tokens: list[bytes]) -> list[int]:
    ids = (number for text, number in vocabulary.items() if _BYTE_OF.keys() >= set(text))
    return sorted(ids, key=tokens.__getitem__)
