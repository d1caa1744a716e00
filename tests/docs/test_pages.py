"""The manual agrees with the code, and every reference to it resolves."""

import re

from conformance import reference
from tests.support import ROOT
from torchferry.cli.app import app

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("examples/*/README.md"), *MANUAL]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def resolves(path, anchor):
    if not anchor or not path.is_file():
        return path.exists() and not anchor
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose(path)))
    return anchor in (re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings)


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_generated_parts_are_current():
    texts = {page.name: page.read_text("utf-8") for page in MANUAL}
    stale = [name for name, text in texts.items() if reference.refreshed(text) != text]
    assert stale == [], "run make docs"


def test_every_command_has_its_options_listed():
    page = (ROOT / "docs/reference/command-line.md").read_text("utf-8")
    commands = {one.name or one.callback.__name__ for one in app.registered_commands}
    assert set(re.findall(r"generated: options (\w+)", page)) == {"shared", *commands}


def test_links_and_anchors_resolve():
    broken = [(page.name, *link) for page in PAGES for link in links(page) if not resolves(*link)]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_pages_that_the_source_names_exist():
    files = [path for path in (ROOT / "src").rglob("*.*") if path.is_file()]
    named = {
        (path.name, page.decode(), anchor.decode())
        for path in files
        if path.suffix != ".pyc"
        for page, anchor in re.findall(rb"(docs/[\w/-]+\.md)#?([\w-]*)", path.read_bytes())
    }
    assert [one for one in named if not resolves(ROOT / one[1], one[2])] == []


def test_every_rule_has_a_summary():
    page = (ROOT / "docs/reference/doctor-rules.md").read_text("utf-8")
    summaries = re.findall(r"(?m)^\| `[\w-]+` \|(.*)\|$", page)
    assert summaries and all(one.strip() for one in summaries)
