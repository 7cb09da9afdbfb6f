"""One engine against many versions of a library, each compared with the same earlier one."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from kmatrix.contract.cache import Memo, code_version
from kmatrix.contract.drift import only_new, silent_changes
from kmatrix.contract.entry import EnginePackage, Folder, judged
from kmatrix.contract.judge import Judge, merged
from kmatrix.contract.layout import Package, find_package
from kmatrix.contract.library.surface import Surface
from kmatrix.contract.library.things import Enum, Missing, Thing, Unknown, known, place_of
from kmatrix.contract.listed import Listing, find_listed
from kmatrix.contract.model import Finding
from kmatrix.contract.quiet import quietly
from kmatrix.contract.uses import Usage, step, symbol
from kmatrix.errors import InputError
from kmatrix.store import Store, digest

_ABSENT = ("missing-module", "missing-name")


class Reading:
    """One version's findings, and what it has to say where a finding is absent."""

    def __init__(
        self, usage: Usage, judge: Judge, earlier: "Reading | None", *, inside: bool = True
    ) -> None:
        self._judge = judge
        self._paths = {symbol(use.path): use.path for use in usage.uses}
        with quietly():
            self.everything = judged(usage, judge, has_earlier=True, inside=inside).findings
            new = []
            if earlier:
                new = only_new(self.everything, earlier.everything, same_engine=True)
                new += silent_changes(usage.uses, earlier._judge, judge)
        self.failures = [finding for finding in merged(new) if finding.fails]

    @property
    def unparsed(self) -> dict[str, str]:
        """Why each file that the check came to could not be read."""
        found = self._judge.library.unreadable
        return {each.file: f"{each.file}:{each.line} {each.reason}" for each in found}

    def doubt(self, finding: Finding) -> str:
        """Why this version would not show another version's finding even if it had the fault."""
        things, name = self._things(finding), finding.symbol
        files = [link.rpartition(":")[0] for link in finding.chain]
        if unread := next(filter(None, map(self.unparsed.get, files)), None):
            return unread
        if isinstance(things, Missing):
            return "" if finding.kind == "broken-library" else f"`{name}` is missing"
        if not known(things):
            return next(f"`{name}`: {each.reason}" for each in things if isinstance(each, Unknown))
        if finding.kind == "enum-mismatch":
            enums = [thing for thing in things if isinstance(thing, Enum)]
            is_read = any(enum.members and None not in enum.members.values() for enum in enums)
            return "" if is_read else f"the value of `{name}` cannot be read"
        if finding.kind in (*_ABSENT, "broken-library"):
            return ""
        if self._judge.signatures(self._path(name)) is None:
            return f"the signature of `{name}` cannot be read"
        site = finding.symbol, finding.file, finding.line
        other = (f for f in self.everything if (f.symbol, f.file, f.line) == site and f.fails)
        return next((f.message for f in other if f.kind != finding.kind), "")

    def files_of(self, finding: Finding) -> Iterator[str]:
        """Where this version defines what a finding is about."""
        things = self._things(finding)
        if not isinstance(things, Missing) and (place := place_of(things)):
            yield place.file

    def sought_in_cpp(self, finding: Finding) -> bool:
        """Whether a header that this tree lacks, such as a submodule's, could bind the name."""
        return finding.symbol.rpartition(".")[2] in self._judge.library.native.unbound

    def _things(self, finding: Finding) -> list[Thing] | Missing:
        is_member = finding.kind == "enum-mismatch"
        name = finding.symbol.rpartition(".")[0] if is_member else finding.symbol
        with quietly():
            return self._judge.library.resolve(self._path(name))

    def _path(self, name: str) -> str:
        if name in self._paths:
            return self._paths[name]
        parts, size = name.split("."), 1
        while size < len(parts) and self._judge.library.module(".".join(parts[: size + 1])):
            size += 1
        return reduce(step, parts[size:], ".".join(parts[:size]))


class Series:
    """Reads the engine and the earlier library once. Their folders must stay as they are."""

    def __init__(
        self,
        engine: Folder,
        earlier: Path | Listing,
        store: Store,
        *,
        library_name: str | None = None,
        engine_name: str | None = None,
    ) -> None:
        package = _find(earlier, library_name, engine_name or "")
        found = EnginePackage.find(engine, engine_name, package.name)
        found = found._replace(key=found.identity())
        self.library, self.engine = package.name, found.package.name
        self.key = digest([code_version(), self.library, self.engine, found.key])
        self._memo = Memo(store, "library", package.name)
        with quietly():
            self._usage = found.usage(package, self._memo, store)
        self.earlier = Reading(self._usage, self._judge(package), None)

    @property
    def uses(self) -> int:
        return len({(use.file, use.line) for use in self._usage.uses})

    def read(self, library: Path | Listing, *, inside: bool = True) -> Reading:
        """The folder must stay as it is while the reading is in use.

        Without `inside`, the library is not checked against itself, which is most of the work.
        """
        package = _find(library, self.library)
        return Reading(self._usage, self._judge(package), self.earlier, inside=inside)

    def save(self) -> None:
        self._memo.save()

    def _judge(self, package: Package) -> Judge:
        return Judge(Surface(package, self._memo))


def _find(library: Path | Listing, name: str | None, other: str = "") -> Package:
    if not isinstance(library, Path):
        return find_listed(library, name, other=other)
    try:
        return find_package(library, name, role="library", other=other)
    except InputError as error:  # the folder is our own, and tells the user nothing
        raise InputError(error.message.partition(": ")[2], hint=error.hint) from error
