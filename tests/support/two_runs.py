"""A pytest plug-in that lets two runs, without the optional tools and with them, share the tests.

The first notes each test that passed without missing anything, and the second runs all the others.
"""

import shutil
import sys
from pathlib import Path

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from tests.support import ROOT
from torchferry.errors import MissingEmulatorError

_OURS = tuple(str(ROOT / name) for name in ("src", "tests", "benchmarks"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="a skipped test fails")
    parser.addoption("--note-passed", type=Path, help="list here the tests that lacked no tool")
    parser.addoption("--except-passed", type=Path, help="leave out the tests of such a list")


def pytest_configure(config):
    if config.getoption("--note-passed"):
        config.pluginmanager.register(_Notes(config))


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("--except-passed"):
        passed = set(path.read_text("utf-8").splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and (reason := _what_is_missing(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] + 1, reason)
    return _fail_if_skipped(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def _what_is_missing(error):
    """torchferry looks for emulators and models by itself, so a test need not do so first."""
    if isinstance(error, MissingEmulatorError):
        return str(error)
    if isinstance(error, LocalEntryNotFoundError):
        return "needs to download a model from the Hugging Face hub"
    return _what_is_missing(error.__cause__) if error.__cause__ else None


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips is given, and this was skipped: {report.longrepr}"
    return report


class _Notes:
    """A test that carries on without a tool, as `torchferry build` does, may have covered less."""

    def __init__(self, config):
        self._path = None if hasattr(config, "workerinput") else config.getoption("--note-passed")
        self._has_missed = False
        self._partial_files = set()
        self._whole = {}
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        which, initialize = shutil.which, MissingEmulatorError.__init__

        def noting_which(*args, **kwargs):
            found = which(*args, **kwargs)
            self._has_missed |= not found and sys._getframe(1).f_code.co_filename.startswith(_OURS)
            return found

        def noting_error(error, *args):
            self._has_missed = True
            initialize(error, *args)

        patch.setattr(shutil, "which", noting_which)
        patch.setattr(MissingEmulatorError, "__init__", noting_error)

    def pytest_collectstart(self):
        self._has_missed = False

    def pytest_collectreport(self, report):
        if self._has_missed:
            self._partial_files.add(report.nodeid)

    def pytest_runtest_logstart(self):
        self._has_missed = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        file = item.nodeid.partition("::")[0]
        if self._has_missed and report.when == "setup" and report.passed:
            self._partial_files.add(file)  # its other tests may share the fixture
        report.is_whole = report.passed and not self._has_missed and file not in self._partial_files
        return report

    def pytest_runtest_logreport(self, report):
        is_whole = getattr(report, "is_whole", False)  # a crashed worker's report has none
        self._whole[report.nodeid] = self._whole.get(report.nodeid, True) and is_whole

    def pytest_sessionfinish(self):
        if self._path:
            lines = [f"{test}\n" for test, is_whole in self._whole.items() if is_whole]
            self._path.write_text("".join(lines), "utf-8")
