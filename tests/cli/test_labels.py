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
    ],
)
def test_what_could_be_misread_is_refused(data, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, data)
