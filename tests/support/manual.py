"""Code blocks of the manual, for tests to run as they are written."""

import re

from tests.support import ROOT


def example(page, language, mark):
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())
    (block,) = (block for block in blocks if mark in block)
    return block
