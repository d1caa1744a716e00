"""`--labels`: the same names, however the file was saved."""

import json

import pytest

from torchferry.cli import labels
from torchferry.errors import UsageError

NAMES = ["tench, Tinca tinca", "crème brûlée", "猫", "[CLS]"]


def read(tmp_path, data):
    (tmp_path / "labels").write_bytes(data)
    return labels.read(tmp_path / "labels")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_every_way_of_saving_reads_the_same(mark, encoding, tmp_path):
    texts = [json.dumps(NAMES), json.dumps(dict(reversed(list(enumerate(NAMES)))))]
    for ending in ("\n", "\r\n", "\r", " \n"):
        texts += [ending.join(NAMES) + ending * count for count in (0, 1, 3)]
    for text in texts:
        assert read(tmp_path, (mark + text).encode(encoding)) == NAMES


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"cat\n\ndog\n", "blank on line 2"),
        (b"\r\n", "no labels"),
        ("crème".encode("cp1252"), "save it as UTF-8"),
        ("cat".encode("utf-16-le"), "save it as UTF-8"),
        (b'{"1": "cat", "2": "dog"}', "must be a list of names"),
        (b'["cat", "do', "not valid JSON"),
        (b"{'cat',\n'dog'}", "must be a list of names"),
        (b"{0: 'cat', 0: 'dog', 1: 'bee'}", "each once"),
        (b'{"0": "cat", "0": "dog", "1": "bee"}', "each once"),
        (b'// exported\n["cat", "dog"]', "line 1 is no plain name"),
        (b'/* exported */ ["cat",\n"dog"]', "no plain name"),
        (b'```json\n["cat", "dog"]\n```', "no plain name"),
        (b'Here they are:\n["cat", "dog"]', "line 2 is no plain name"),
        (b"names = ['cat',\n'dog']", "no plain name"),
        (b"[cat,\ndog]", "no plain name"),
        (b"{0: cat\n1: dog}", "no plain name"),
        (b"0: cat\n1: dog", "no plain name"),
        (b"- cat\n- dog", "no plain name"),
        (b"cat,\ndog", "no plain name"),
        (b'"cat"\n"dog"', "no plain name"),
        (b'{"name": "cat"}\n{"name": "dog"}', "no plain name"),
        ("[\u201ccat\u201d,\n\u201cdog\u201d]".encode(), "no plain name"),
    ],
)
def test_what_could_be_misread_is_refused(data, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, data)


@pytest.mark.parametrize(
    "text",
    [
        "{1: 'dog',\n 0: \"cat\"}",
        "# exported\r\n['cat',  # the first\r\n 'dog',\r\n]",
        "('cat',\n'dog')",
        '{"dog": 1, "cat": 0}',
    ],
)
def test_python_and_inverted_dictionaries_are_read_in_the_order_of_the_classes(text, tmp_path):
    assert read(tmp_path, text.encode()) == ["cat", "dog"]


def test_names_with_punctuation_are_still_lines(tmp_path):
    names = [
        "[PAD]",
        "C#",
        "#tag",
        "3:1",
        "jack-o'-lantern",
        "-",
        "'",
        "{",
        ",",
        "cat (wild)",
        "0 a",
    ]
    assert read(tmp_path, "\n".join(names).encode()) == names
