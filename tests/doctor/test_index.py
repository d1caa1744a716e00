"""`doctor --package` and `-r`, against an index on the loopback address."""

import base64
import io
import json
import os
import socket
import threading
import time
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from torchferry.cli.app import run_command
from torchferry.doctor.index import client, placeholders, requirements, settings

LINUX = "manylinux_2_28_x86_64"
HTML, JSON = "text/html", "application/vnd.pypi.simple.v1+json"
SECRET = "s3cr3t"


def wheel(files=(), metadata=""):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in {**dict(files), "p-1.dist-info/METADATA": metadata}.items():
            archive.writestr(name, text)
    return data.getvalue()


def page(*files):
    """A file's name may be followed by its attributes."""
    parts = (file.partition(" ") for file in files)
    return "".join(f'<a href="/files/{name}" {more}>{name}</a>' for name, _, more in parts)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.seen.append(self.path)
        status, body, headers = server.routes.get(self.path, (404, "", {}))
        if server.login and self.headers["Authorization"] != server.login:
            status, body = 401, ""
        if status == "silent":
            server.over.wait()
            return
        self.send_response(200 if status == "slow" else status)
        for key, value in {"Content-Type": HTML, **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body.encode() if isinstance(body, str) else body)
            while status == "slow" and not server.over.is_set():
                self.wfile.write(b" ")
                time.sleep(0.01)

    def log_message(self, *_):
        pass


class Index(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.seen, self.login, self.over = {}, [], None, threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.pip = {"index-url": f"http://{self.host}/simple"}

    def serve(self, path, body="", status=200, **headers):
        named = {key.replace("_", "-"): value for key, value in headers.items()}
        self.routes[path] = (status, body, named)


@pytest.fixture
def bare_index(monkeypatch, tmp_path):
    """Nothing of the machine's settings is left, and no other address can be reached."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    connect = socket.create_connection
    with Index() as server:

        def only_to_the_index(address, *rest, **named):
            assert address == server.server_address or pytest.fail(f"it tried {address}")
            return connect(address, *rest, **named)

        monkeypatch.setattr(socket, "create_connection", only_to_the_index)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", server.pip["index-url"])
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setattr("unearth.auth.KEYRING_DISABLED", True)
        monkeypatch.setenv("NO_PROXY", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def index(bare_index, monkeypatch):
    """Saves starting pip, which one test does."""
    monkeypatch.setattr(settings, "_ask_pip", lambda: bare_index.pip)
    return bare_index


@pytest.fixture
def ask(capsys):
    def run(*arguments):
        status = run_command(["doctor", "--json", *map(str, arguments)])
        output = capsys.readouterr()
        assert SECRET not in output.out + output.err
        report = json.loads(output.out)
        findings = [(f["rule"], f["severity"]) for f in report["findings"]]
        assert status == any(severity == "error" for _, severity in findings)
        cells = {
            (cell["target"], cell["python"]): (cell["status"], cell["version"])
            for package in report["packages"]
            for cell in package["cells"]
        }
        return cells, findings, " ".join(f["message"] for f in report["findings"])

    return run


def test_torch_xla_has_only_a_placeholder_for_python_3_9_3_10_and_windows(index, capsys):
    real = [f"torch_xla-{v}-cp38-cp38-{LINUX}.whl" for v in ("1.9", "1.13")]
    index.serve("/simple/torch-xla/", page("torch_xla-1.0-py3-none-any.whl", *real))
    index.serve("/files/torch_xla-1.0-py3-none-any.whl", wheel({"torch_xla/__init__.py": ""}))
    where = ["--target", "linux-x86_64,windows-x86_64", "--python", "3.8,3.9,3.10"]
    assert run_command(["doctor", "--package", "Torch_XLA", *where]) == 1
    output = capsys.readouterr().out
    assert output.splitlines()[:5] == [
        "torch-xla:",
        "  Python          3.8   3.9   3.10",
        "  linux-x86_64    1.13  1.0*  1.0*",
        "  windows-x86_64  1.0*  1.0*  1.0*",
        "  * a placeholder that holds no code",
    ]
    assert "[placeholder-release]" in output
    assert len(index.seen) == 2


def test_tags_and_required_pythons_choose_each_cell(index, ask):
    files = page(
        f"p-1-cp310-abi3-{LINUX}.whl",
        f'p-2-cp310-abi3-{LINUX}.whl data-requires-python="&gt;=3.12.1"',
        f"p-3rc1-cp310-abi3-{LINUX}.whl",
        "p-1-cp39-cp39-macosx_12_0_universal2.whl",
        "p-1-cp313-cp313-ios_13_0_arm64_iphonesimulator.whl",
        "p-4b1-cp316-cp316-android_24_arm64_v8a.whl",
        "p-9-cp39-cp39-musllinux_1_2_x86_64.whl",
        "p-9-pp39-pypy39_pp73-win_amd64.whl",
        "p-9-cp314-cp314t-win_amd64.whl",
        "other-9-py3-none-any.whl",
        "p-nonsense.whl",
    )
    index.serve("/simple/p/", files)
    cells, _, _ = ask("--package", "p")
    assert {place: version for place, (_, version) in cells.items() if version} == {
        **{("linux-x86_64", f"3.{minor}"): "1" for minor in (10, 11)},
        **{("linux-x86_64", f"3.{minor}"): "2" for minor in (12, 13, 14, 16)},
        **{(f"macos-{arch}", "3.9"): "1" for arch in ("arm64", "x86_64")},
        ("ios-sim-arm64", "3.13"): "1",
        ("android-arm64", "3.16"): "4b1",
    }
    cells, _, _ = ask("--package", "p", "--python", "3.14t")
    assert [place for place in cells if cells[place][1]] == [("windows-x86_64", "3.14t")]
    on_mac = ("--package", "p", "--target", "macos", "--python", "3.9", "--min-os")
    assert (ask(*on_mac, "12")[1], ask(*on_mac, "11")[1]) == ([], [("no-wheel", "error")])


def test_source_is_a_warning_on_the_desktop_and_an_error_on_a_phone(index, ask):
    index.serve("/simple/p/", page("p-2.tar.gz", f"p-1-py3-none-{LINUX}.whl"))
    found = {t: ask("--package", "p", "--target", t)[1] for t in ("linux-x86_64", "macos", "ios")}
    assert found == {
        "linux-x86_64": [("newer-source", "warning")],
        "macos": [("no-wheel", "warning")],
        "ios": [("no-wheel", "error")],
    }


@pytest.mark.parametrize("mark", ["data-yanked", 'data-yanked=""', 'data-yanked="bad"', True])
def test_a_yanked_file_serves_only_a_pin(index, ask, mark):
    good, bad = (f"p-{version}-py3-none-{LINUX}.whl" for version in (1, 2))
    if mark is True:
        files = [{"url": good, "yanked": False}, {"url": bad, "yanked": True}]
        index.serve("/simple/p/", json.dumps({"files": files}), Content_Type=JSON)
    else:
        index.serve("/simple/p/", page(good, f"{bad} {mark}"))
    cells, findings, _ = ask("--package", "p", "--target", "linux-x86_64")
    assert (set(cells.values()), findings) == ({("wheel", "1")}, [])
    cells, findings, _ = ask("--package", "p==2", "--target", "linux-x86_64")
    assert (set(cells.values()), findings) == ({("yanked", "2")}, [("yanked-release", "warning")])


def test_redirects_and_pages_are_followed(index, ask):
    first, second, third = (page(f"p-{minor}-cp3{minor}-none-{LINUX}.whl") for minor in (9, 10, 11))
    index.serve("/simple/p/", status=302, Location="/moved/p/")
    index.serve("/moved/p/", first, Link='<?page=2>; rel="next"')
    index.serve("/moved/p/?page=2", second + '<a rel="next" href="?page=3">more</a>')
    index.serve("/moved/p/?page=3", third)
    cells, findings, _ = ask(
        "--package", "p", "--target", "linux-x86_64", "--python", "3.9,3.10,3.11"
    )
    assert ([version for _, version in cells.values()], findings) == (["9", "10", "11"], [])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 503}, "answered 503"),
        ({"status": 403}, "answered 403"),
        ({"body": "{", "Content_Type": JSON}, "malformed"),
        ({"body": '{"files": [1]}', "Content_Type": JSON}, "malformed"),
        ({"Content_Type": "image/png"}, "no list of files"),
        ({"body": "short", "Content_Length": "99"}, "cannot be read"),
        ({"body": " " * 2000}, "limit of 1,000 bytes"),
        ({"Link": '<.>; rel="next"'}, "limit of 3 pages"),
        ({"Link": '<?absent>; rel="next"'}, "answered 404"),
        ({"Link": '<https://HOST/>; rel="next"'}, "another host"),
    ],
)
def test_a_failure_is_never_taken_for_an_absence(index, ask, monkeypatch, answer, cause):
    monkeypatch.setattr(client, "MOST_LISTING_BYTES", 1000)
    monkeypatch.setattr(client, "MOST_PAGES", 3)
    index.pip["index-url"] = f"http://me:{SECRET}@{index.host}/{SECRET}"
    if "Link" in answer:
        answer = {"Link": answer["Link"].replace("HOST", index.host)}
    index.serve(f"/{SECRET}/p/", **answer)
    cells, findings, messages = ask("--package", "p", "--debug")
    assert (cells, findings) == ({}, [("index-error", "error")])
    assert cause in messages and index.host in messages


@pytest.mark.parametrize("manner", ["silent", "slow"])
def test_an_index_that_times_out_is_waited_for_once(index, ask, manner):
    index.pip["timeout"] = "0.1"
    index.serve("/simple/p/", status=manner)
    _, findings, messages = ask("--package", "p", "--package", "q")
    assert findings == [("index-error", "error")] * 2
    assert messages.count("timed out") == 2
    assert "/simple/q/" not in index.seen


def test_an_unknown_name_and_a_failing_second_index(index, ask, tmp_path):
    assert ask("--package", "p")[1] == [("unknown-project", "error")]
    (tmp_path / "p-1-py3-none-any.whl").write_bytes(wheel({"p.py": "def f(): ..."}))
    index.pip |= {"extra-index-url": f"http://{index.host}/second", "find-links": str(tmp_path)}
    index.serve("/second/p/", status=500)
    cells, findings, _ = ask("--package", "p")
    assert (set(cells.values()), findings) == ({("wheel", "1")}, [("index-error", "warning")])


def test_pip_s_own_configuration_is_used_and_its_password_not_shown(
    bare_index, ask, monkeypatch, tmp_path
):
    index = bare_index
    index.login = "Basic " + base64.b64encode(f"me:{SECRET}@".encode()).decode()
    index.serve("/private/p/", page("p-1-py3-none-any.whl"))
    index.serve("/files/p-1-py3-none-any.whl", wheel())
    address = f"http://me:{SECRET}%40@{index.host}/private"
    unset = "extra-index-url =\nfind-links =\nproxy =\nno-index = no\ncert =\n"
    text = f"[global]\nindex-url = {index.pip['index-url']}\n{unset}"
    (tmp_path / "pip.conf").write_text(f"{text}[install]\nindex-url = {address}\n{unset}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL")
    assert ask("--package", "p")[1] == [("placeholder-release", "error")]
    monkeypatch.setenv("PIP_INDEX_URL", address.replace("%40", ""))
    assert "answered 401" in ask("--package", "p")[2]


def test_a_label_holds_no_part_of_a_badly_quoted_password():
    for user in (f"me:{SECRET}/x", f"{SECRET}#x", f"{SECRET}?x", f"me:x@{SECRET}", SECRET):
        assert SECRET not in client.label(f"https://{user}@host/simple?key={SECRET}")


def test_a_requirements_file_brings_its_index_markers_and_constraints(
    index, ask, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKEN", SECRET)
    tags = f"py3-none-{LINUX}.win_amd64.macosx_11_0_arm64"
    index.serve(f"/{SECRET}/p/", page(*(f"p-{version}-{tags}.whl" for version in (1, 2, 3))))
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/limits.txt").write_text("p<3\nunused==1\n")
    (tmp_path / "inner/base.txt").write_text("-c limits.txt\np; sys_platform=='linux'\n-r../r.txt")
    (tmp_path / "r.txt").write_text(
        f"--index-url=http://{index.host}/${{TOKEN}}\n-r inner\\base.txt\n"
        "P[extra]==1 ; platform_machine == 'AMD64' \\\n  --hash=sha256:00\n"
        f"q @ http://me:{SECRET}@{index.host}/q.whl\n-e .\n"
    )
    where = ("--target", "linux-x86_64,windows-x86_64,macos-arm64", "--python", "3.12")
    cells, findings, _ = ask("-r", tmp_path / "r.txt", *where)
    assert list(cells.values()) == [("wheel", "2"), ("wheel", "1"), ("not-required", None)]
    assert findings == [("requirement-skipped", "note")] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    text = "a==1\n\n# café \\\n\tB >= 2 , < 3  # why\nc \\ \n  ==4".replace("\n", newline)
    (tmp_path / "r.txt").write_bytes(text.encode(encoding))
    wanted = requirements.RequirementSet(settings.Settings())
    wanted.add_file(tmp_path / "r.txt")
    assert list(map(str, wanted.requirements)) == ["a==1", "B<3,>=2", "c==4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb=1", "line 2: 'b=1' is no requirement"),
        (f"a\nme:{SECRET}", "line 2: it is no requirement"),
        (f"--indx-url http://me:{SECRET}@host", "line 1: pip has no such option"),
        ("-r absent.txt", "absent.txt"),
        ("# nothing", "names no project"),
        ("a\0", "save it as UTF-8"),
        pytest.param("#" * (requirements.MOST_BYTES + 1), "over the limit", id="long"),
    ],
)
def test_a_bad_file_is_wrong_usage(index, tmp_path, capsys, text, message):
    (tmp_path / "r.txt").write_text(text)
    assert run_command(["doctor", "--debug", "-r", str(tmp_path / "r.txt")]) == 2
    complaint = capsys.readouterr().err
    assert message in complaint and SECRET not in complaint


@pytest.mark.parametrize(
    ("files", "metadata", "expected"),
    [
        ({"p.py": '"""Reserved."""\n__version__ = "1"\nraise ImportError("no")'}, "", True),
        ({"p.py": "from q import *"}, "", False),
        ({"p.py": "def f(): pass"}, "", False),
        ({"p.py": "TABLE = 3"}, "", False),
        ({"p/data.json": "{}"}, "", False),
        ({}, "Requires-Dist: q\n", False),
        ({}, "Requires-Dist: q; extra == 'test'\n", True),
    ],
)
def test_what_counts_as_a_placeholder(files, metadata, expected):
    assert placeholders.is_placeholder(wheel(files, metadata)) == expected


def test_a_placeholder_may_import_what_it_warns_with():
    code = "from warnings import warn\n__all__ = []\nwarn('install it from elsewhere')\n"
    assert placeholders.is_placeholder(wheel({"p/__init__.py": code}))
    assert not placeholders.is_placeholder(wheel({"p/__init__.py": "from .sys import run"}))


def test_source_may_be_in_any_archive_that_pip_unpacks(index, ask):
    index.serve("/simple/p/", page("p-1.zip", "p-2.tar.bz2"))
    assert set(ask("--package", "p")[0].values()) == {("source", "2")}
