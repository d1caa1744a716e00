"""Follows the dependencies of a package's binaries, as a platform's loader would."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torchferry.doctor import bundles, search, system_libraries
from torchferry.doctor.binaries import Binary
from torchferry.doctor.inventory import Inventory
from torchferry.doctor.package import OverLimit
from torchferry.doctor.platforms import Platform, built_for
from torchferry.doctor.search import Request, file_name

MOST_STEPS = 1_000_000
Status = Literal["bundled", "system", "interpreter", "unreachable", "missing"]


@dataclass(frozen=True)
class Link:
    name: str
    status: Status
    binary: Binary | None = None
    """If it is unreachable, the copy that the loader does not find."""
    is_weak: bool = False
    tried: tuple[str, ...] = ()

    @property
    def is_broken(self) -> bool:
        return self.status in ("missing", "unreachable") and not self.is_weak


@dataclass(frozen=True)
class Load:
    """What comes into a process with one library or program."""

    root: Binary
    links: dict[Binary, list[Link]]
    """In the order of loading. It goes on through unreachable copies, to show what comes next."""

    @cached_property
    def outside(self) -> dict[str, Status]:
        """The libraries whose files we do not have."""
        links = (link for links in self.links.values() for link in links)
        return {link.name: link.status for link in links if link.binary is None}


class Loader:
    def __init__(
        self, inventory: Inventory, platform: Platform, binaries: Sequence[Binary]
    ) -> None:
        self._inventory, self._platform, self._binaries = inventory, platform, binaries
        self._steps = 0
        self._by_name: dict[str, list[Binary]] = defaultdict(list)
        for binary in binaries:
            self._by_name[self._key(binary.name)].append(binary)

    def loads(self) -> Iterator[Load]:
        """One for each binary that no other needs; then for any that those leave out."""
        needed = {self._key(file_name(n)) for b in self._binaries for n in b.facts.dependencies}
        reached: set[Binary] = set()
        for root in sorted(self._binaries, key=lambda binary: self._key(binary.name) in needed):
            if root not in reached:
                load = self._load(root)
                reached.update(load.links)
                yield load

    def _load(self, root: Binary) -> Load:
        program = root if root.facts.is_program else self._app_program(root)
        links: dict[Binary, list[Link]] = {root: []}
        loaded = {self._key(root.facts.own_name or root.name): root}
        pending: deque[tuple[Binary, ...]] = deque([(root,)])
        while pending:
            chain = pending.popleft()
            for name in dict.fromkeys(chain[0].facts.dependencies):
                self._count(len(chain) + sum(len(each.facts.search_paths) for each in chain))
                link = self._link(Request(name, chain, program), loaded)
                links[chain[0]].append(link)
                if link.binary and link.status == "bundled":
                    loaded.setdefault(self._key(link.binary.facts.own_name or name), link.binary)
                    if not name.startswith(("@loader_path", "$")):
                        loaded.setdefault(self._key(name), link.binary)
                if link.binary and link.binary not in links:
                    links[link.binary] = []
                    pending.append((link.binary, *chain))
        return Load(root, links)

    def _link(self, request: Request, loaded: dict[str, Binary]) -> Link:
        name, dependent = request.name, request.chain[0]
        is_weak = name in dependent.facts.weak_dependencies
        if self._key(name) in loaded and not search.is_absolute(name):
            return Link(name, "bundled", loaded[self._key(name)], is_weak)
        tried = []
        for path in search.candidates(request, self._platform, self._inventory.wheel is not None):
            found = self._at(path)
            if binary := next((each for each in found if self._platform.runs(each.facts)), None):
                return Link(name, "bundled", binary, is_weak)
            others = ", ".join(built_for(each.facts).name for each in found)
            tried.append(f"{path} (built for {others})" if found else path)
        if system_libraries.is_system_library(name, self._platform):
            return Link(name, "system", None, is_weak)
        copy = self._copy(name, dependent)
        if copy and self._host_finds(name, copy, request):
            return Link(name, "bundled", copy, is_weak)
        is_hosted = not self._inventory.is_in_app(dependent.path) and not dependent.facts.is_program
        if is_hosted and system_libraries.is_interpreter(name):
            return Link(name, "interpreter", None, is_weak)
        return Link(name, "unreachable" if copy else "missing", copy, is_weak, tuple(tried))

    def _host_finds(self, name: str, copy: Binary, request: Request) -> bool:
        """Whether whatever loads the package will have told the loader where the copy is."""
        inventory = self._inventory
        if search.is_absolute(name):
            return False
        if self._platform.os == "windows":
            return b"add_dll_directory" in inventory.loading_code
        if self._platform.os == "android":
            return inventory.bundles.slice_of(copy.path) is not None
        is_embedded = self._platform.os != "macos" or ".framework/" in name
        return name.startswith("@rpath/") and is_embedded and request.program is None

    def _at(self, path: str) -> list[Binary]:
        if self._platform.os == "windows":  # which ignores case
            folder, name = posixpath.split(path)
            alike = self._by_name.get(self._key(name), ())
            self._count(len(alike))
            path = next((each.path for each in alike if each.folder == folder), None) or (
                self._inventory.package.spelling_on_disk(path)
            )
        member = self._inventory.package.find(path)
        return self._inventory.binaries.of(member) if member else []

    def _copy(self, name: str, dependent: Binary) -> Binary | None:
        """The nearest library of that file name. An app ships without what lies around it."""
        leaf = file_name(name)
        found = [*self._at(posixpath.join(dependent.folder, leaf)), *self._by_name[self._key(leaf)]]
        self._count(len(found))
        if ".app/" in dependent.path:
            app = f"{dependent.path.partition('.app/')[0]}.app/"
            found = [each for each in found if each.path.startswith(app)]
        return max(
            (each for each in found if each is not dependent and self._platform.runs(each.facts)),
            key=lambda each: len(
                posixpath.commonprefix([f"{each.folder}/", f"{dependent.folder}/"])
            ),
            default=None,
        )

    def _app_program(self, binary: Binary) -> Binary | None:
        app = bundles.enclosing(binary.path, *bundles.APPS)
        found = self._at(self._inventory.bundles.executable(app)) if app else []
        return next((each for each in found if self._platform.runs(each.facts)), None)

    def _key(self, name: str) -> str:
        return name.lower() if self._platform.os == "windows" else name

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            limit = f"has dependencies that take over the limit of {MOST_STEPS:,} steps to follow"
            raise OverLimit(self._inventory.package.own_label, limit)
