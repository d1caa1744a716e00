"""A kind of package is one folder and one row."""

from pathlib import Path

import pytest

from torchferry import packages
from torchferry.errors import UsageError

_MODULE = """
from torchferry.packages.folder import write_folder
from torchferry.packages.render import Templates

def check(name, version, targets):
    assert name and version

def write(bundle, targets, out, version):
    text = Templates(__package__).render("index", name=bundle.name, targets=targets)
    return [write_folder(out / bundle.name, {"index": text})]
"""


def test_a_made_up_kind_is_written_from_its_own_templates(monkeypatch, tmp_path):
    (tmp_path / "crate/templates").mkdir(parents=True)
    (tmp_path / "crate/__init__.py").write_text(_MODULE)
    (tmp_path / "crate/templates/index.jinja").write_text(
        "{{ name }}: {{ targets | map(attribute='name') | join(' ') }}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    row = packages.Kind(
        module="crate",
        usual_targets=("linux-arm64",),
        all_targets=("windows",),
        is_compiled_on_install=True,
        has_file_per_target=False,
    )
    with pytest.raises(UsageError, match="unknown package kind 'crate'"):
        packages.choose_targets("crate", None)
    monkeypatch.setitem(packages.KINDS, "crate", row)
    bundle = packages.Bundle("net", {}, None, lambda target: Path())
    for asked, meant in (None, "linux-arm64"), ("all", "windows-x86_64 windows-arm64"):
        targets = packages.choose_targets("crate", asked)
        (folder,) = packages.write_package("crate", bundle, targets, tmp_path / "out", "1")
        assert (folder / "index").read_text() == f"net: {meant}"
