"""A checkpoint's tokenizer, as its tokenizer.json defines it.

A tokenizer class of transformers takes the vocabulary from that file, and puts steps of its own in
place of the file's. The model was trained with the file's.
"""

from typing import Any

from torchferry.importers.hub import files

_STAGES = ("normalizer", "pre_tokenizer", "model", "decoder")
_MARK = "\u2581"
# None starts with a space or holds a special token, where the mark's place is a setting.
_PROBES = ("a b  12345 it's X'LL\n\n\tc.\r\n", "caf\xe9 cafe\u0301 \ufb01 \u212b \u4f60\u597d  ")


def _words(backend: Any, text: str) -> list[str]:
    text = backend.normalizer.normalize_str(text) if backend.normalizer else text
    pieces = backend.pre_tokenizer.pre_tokenize_str(text) if backend.pre_tokenizer else [(text, 0)]
    return [word for word, _ in pieces]


def _differs_only_in_first_mark(loaded: Any, filed: Any) -> bool:
    """transformers moves SentencePiece's leading mark on purpose, as tokenizer_config.json says."""
    if not all(getattr(one.model, "byte_fallback", False) for one in (loaded, filed)):
        return False
    return all(
        len({"\0".join(_words(one, text)).lstrip(_MARK) for one in (loaded, filed)}) == 1
        for text in _PROBES
    )


def read_tokenizer(location: str) -> Any:
    """None if the checkpoint has none."""
    from tokenizers import Tokenizer

    tokenizer = files.read_tokenizer(location)
    loaded = getattr(tokenizer, "backend_tokenizer", None)
    path = files.find(location, "tokenizer.json")
    if loaded is None or path is None:
        return tokenizer
    filed = Tokenizer.from_file(str(path))
    if not _differs_only_in_first_mark(loaded, filed):
        for stage in _STAGES:
            setattr(loaded, stage, getattr(filed, stage))
    return tokenizer
