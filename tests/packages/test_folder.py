"""A package's folder is rewritten without harm to what else is there."""

import os
import shutil
import tarfile
import zipfile

import pytest
import torch

import torchferry
from torchferry.errors import BuildError, UsageError
from torchferry.packages import folder as folders
from torchferry.packages.folder import MANIFEST, Symlink, write_folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_second_build_replaces_the_first_and_keeps_the_users_files(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "out" / "package"
    source.write_bytes(b"copied")
    write_folder(folder, {"a": "é\n", "old/deep/b": b"b", "kept/c": source})
    (folder / "kept" / "notes").write_bytes(b"mine")
    write_folder(folder, {"a": "new\n", "d": source})
    assert contents(folder) == {"a": b"new\n", "d": b"copied", "kept/notes": b"mine"}
    assert not (folder / "old").exists()


def test_a_file_of_the_users_is_never_overwritten(tmp_path):
    (tmp_path / "README.md").write_bytes(b"mine")
    with pytest.raises(UsageError, match=r"did not write(?s:.*)README\.md"):
        write_folder(tmp_path, {"a": "a", "README.md": "ours"})
    assert contents(tmp_path) == {"README.md": b"mine"}


def test_a_damaged_list_removes_nothing_outside_the_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(b"mine")
    folder = write_folder(tmp_path / "package", {"a": "a"})
    listed = (folder / MANIFEST).read_text().strip()
    (folder / MANIFEST).write_text(f"{listed}\r\n\n../outside\n{outside}\n")
    write_folder(folder, {"b": "b"})
    assert contents(tmp_path) == {"outside": b"mine", "package/b": b"b"}


def test_links_are_written_replaced_and_removed(tmp_path):
    for version in "AB":
        write_folder(tmp_path, {f"{version}/file": version, "current": Symlink(version)})
        assert (tmp_path / "current" / "file").read_text() == version
        assert str((tmp_path / "current").readlink()) == version
    write_folder(tmp_path, {})
    assert [path.name for path in tmp_path.iterdir()] == [MANIFEST]


def everything(folder):
    """With the list, and the times."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def assert_refused(out, name, build):
    before = everything(out)
    with pytest.raises(UsageError, match=rf"(?s)would lose.*{name}"):
        build()
    assert everything(out) == before


@pytest.mark.parametrize(
    ("name", "meddle"),
    [
        ("same", lambda path: path.write_text("SAME")),
        ("changed", lambda path: path.write_text("mine")),
        ("dropped", lambda path: path.write_text("mine")),
        ("changed", lambda path: (path.unlink(), path.symlink_to("same"))),
        ("dropped", lambda path: (path.unlink(), path.mkdir())),
        ("new", lambda path: path.write_text("where a folder is to go")),
    ],
)
def test_an_edit_stops_the_build_before_it_changes_anything(tmp_path, name, meddle):
    write_folder(tmp_path, {"a": "1", "same": "same", "changed": "1", "dropped": "1"})
    meddle(tmp_path / name)
    files = {"a": "2", "same": "same", "changed": "2", "new/file": "2"}
    assert_refused(tmp_path, name, lambda: write_folder(tmp_path, files))


def test_an_interrupted_build_is_not_taken_for_an_edit(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a": "1", "b": "1"})
    write = folders._write
    with monkeypatch.context() as patch, pytest.raises(BuildError):
        patch.setattr(folders, "_write", lambda p, c: write(p / "x" if p.name == "b" else p, c))
        write_folder(tmp_path, {"a": "2", "b": "2"})
    assert contents(tmp_path) == {"a": b"2", "b": b"1"}
    assert contents(write_folder(tmp_path, {"a": "3"})) == {"a": b"3"}


def test_a_folder_whose_list_has_no_checksums_loses_nothing(tmp_path):
    folder = write_folder(tmp_path / "p", {"same": "1", "deep/edited": "mine", "dropped": "1"})
    (folder / MANIFEST).write_text("deep/edited\ndropped\nsame\n")
    files = {"same": "1", "deep/edited": "2"}
    os.utime(folder / "deep/edited", (4e9, 4e9))
    assert_refused(tmp_path, "edited", lambda: write_folder(folder, files))

    os.utime(folder / "deep/edited", (1e9, 1e9))  # as copying the folder may leave it
    with pytest.warns(UserWarning, match=r"kept in .*p\.before"):
        write_folder(folder, files)
    assert contents(folder) == {"same": b"1", "deep/edited": b"2"}
    assert contents(tmp_path / "p.before") == {"deep/edited": b"mine", "dropped": b"1"}


@pytest.fixture(scope="module")
def builds():
    example = (torch.randn(1, 3),)
    return [torchferry.compile(torch.nn.Linear(3, 4), example, name="tiny") for _ in range(2)]


@pytest.mark.parametrize("kind", ["flutter", "r", "source", "xcframework"])
def test_each_kind_of_folder_is_rebuilt_until_it_is_edited(builds, kind, tmp_path):
    target = "macos-x86_64" if kind == "xcframework" else "host"
    for library in builds:
        folder, *_ = library.package(kind, target, tmp_path)
    edited = folder / ("DESCRIPTION" if kind == "r" else "README.md")
    edited.write_text(edited.read_text() + "URL: mine\n")
    assert_refused(tmp_path, edited.name, lambda: builds[0].package(kind, target, tmp_path))


@pytest.mark.parametrize("kind", ["r", "source"])
def test_a_tarball_of_the_users_is_not_replaced(builds, kind, tmp_path):
    folder, tarball = builds[0].package(kind, out=tmp_path)
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(folder, "mine")
    assert_refused(tmp_path, "tar.gz", lambda: builds[1].package(kind, out=tmp_path))


@pytest.mark.parametrize("edit", ["added", "changed", "repacked"])
def test_an_edited_wheel_is_not_replaced_nor_are_those_before_it(builds, edit, tmp_path):
    targets = "android-x86_64", "host"
    for library in builds:
        _, wheel = library.package("wheel", targets, tmp_path)
    first = shutil.copy(wheel, tmp_path / "first")
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(wheel, "w") as new:
        if edit == "added":
            new.writestr(zipfile.ZipInfo("tiny/mine.py"), "")
        for member in old.infolist():
            more = b"mine" * (edit == "changed" and member.filename == "tiny/README.md")
            new.writestr(member.filename if edit == "repacked" else member, old.read(member) + more)
    assert_refused(tmp_path, wheel.name, lambda: builds[0].package("wheel", targets, tmp_path))
