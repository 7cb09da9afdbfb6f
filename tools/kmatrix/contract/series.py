"""Check one engine against many versions of a library, for `kmatrix bisect`.

Each version is compared with the same earlier one.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from pathlib import Path

from kmatrix.contract.broken import BrokenLibraryFinder
from kmatrix.contract.cache import Memo, code_version
from kmatrix.contract.changes import only_new, silent_changes
from kmatrix.contract.entry import EnginePackage, Folder, run_checks
from kmatrix.contract.judge import Judge, deduplicated
from kmatrix.contract.layout import Package, find_package
from kmatrix.contract.library.objects import Enum, LibraryObject, Missing, Unknown, known, place_of
from kmatrix.contract.library.surface import ApiSurface
from kmatrix.contract.listed import FileListing, find_listed
from kmatrix.contract.model import UNREADABLE, Finding
from kmatrix.contract.quiet import quietly
from kmatrix.contract.uses import Usage, step, symbol
from kmatrix.errors import InputError
from kmatrix.store import Store, digest

_ABSENT = ("missing-module", "missing-name")


class VersionCheck:
    """The result of checking one version of the library.

    `everything` holds all of its findings, and `failures` those that fail and that the earlier
    version did not have. The failures for source that could not be read are in `unread` instead.
    """

    def __init__(
        self, usage: Usage, judge: Judge, earlier: "VersionCheck | None", *, inside: bool = True
    ) -> None:
        self._judge = judge
        self._uses = usage.uses
        self._inside = inside
        self._paths = {symbol(use.path): use.path for use in usage.uses}
        with quietly():
            self.everything = run_checks(usage, judge, has_earlier=True, inside=inside).findings
            new = []
            if earlier:
                new = only_new(self.everything, earlier.everything, same_engine=True)
                new += silent_changes(usage.uses, earlier._judge, judge)
        self.failures = [f for f in deduplicated(new) if f.fails and f.kind != UNREADABLE]

    @cached_property
    def unread(self) -> list[Finding]:
        """The failures for source that could not be read, including the library's own imports."""
        findings = self.everything
        if not self._inside:
            finder = BrokenLibraryFinder(self._judge, branches_count=True)
            with quietly():
                findings = [*findings, *finder.find(self._uses)]
        return [finding for finding in findings if finding.fails and finding.kind == UNREADABLE]

    @property
    def unparsed(self) -> dict[str, str]:
        """The files that the check needed and could not parse, each with a message."""
        return {
            entry.file: f"{entry.file}:{entry.line} {entry.reason}"
            for entry in self._judge.library.unread.entries
        }

    def doubt(self, finding: Finding) -> str:
        """Return why this version could hide another version's finding, or "" if it could not.

        A version in which the function cannot be read, for example, is not known to be good.
        """
        objects, name = self._objects(finding), finding.symbol
        unparsed = self.unparsed
        for link in finding.chain:
            file = link.rpartition(":")[0]
            if file in unparsed:
                return unparsed[file]
        if isinstance(objects, Missing):
            return "" if finding.kind == "broken-library" else f"`{name}` is missing"
        if not known(objects):
            return next(f"`{name}`: {obj.reason}" for obj in objects if isinstance(obj, Unknown))
        if finding.kind == "enum-mismatch":
            enums = [obj for obj in objects if isinstance(obj, Enum)]
            is_read = any(enum.members and None not in enum.members.values() for enum in enums)
            return "" if is_read else f"the value of `{name}` cannot be read"
        if finding.kind in (*_ABSENT, "broken-library"):
            return ""
        if self._judge.signatures(self._path(name)) is None:
            return f"the signature of `{name}` cannot be read"
        # Only the first mismatch of a call is reported, so one of another kind may hide this one.
        site = finding.symbol, finding.file, finding.line
        for other in self.everything:
            is_same_call = (other.symbol, other.file, other.line) == site
            if is_same_call and other.fails and other.kind != finding.kind:
                return other.message
        return ""

    def files_of(self, finding: Finding) -> Iterator[str]:
        """Yield the file in which this version defines a finding's symbol, if there is one."""
        objects = self._objects(finding)
        place = None if isinstance(objects, Missing) else place_of(objects)
        if place:
            yield place.file

    def sought_in_cpp(self, finding: Finding) -> bool:
        """Return whether the finding's name was looked for in the C++ source and not found.

        If so, a header that this tree lacks, such as a submodule's, could be what binds it.
        """
        return finding.symbol.rpartition(".")[2] in self._judge.library.native.unbound

    def _objects(self, finding: Finding) -> list[LibraryObject] | Missing:
        """Look up a finding's symbol. For an enum's member, look up the enum."""
        is_member = finding.kind == "enum-mismatch"
        name = finding.symbol.rpartition(".")[0] if is_member else finding.symbol
        with quietly():
            return self._judge.library.resolve(self._path(name))

    def _path(self, name: str) -> str:
        """Turn a dotted name into a path, whose module is the longest importable prefix."""
        if name in self._paths:
            return self._paths[name]
        parts, size = name.split("."), 1
        while size < len(parts) and self._judge.library.module(".".join(parts[: size + 1])):
            size += 1
        return reduce(step, parts[size:], ".".join(parts[:size]))


class Series:
    """Checks versions of a library against one engine and one earlier version.

    The engine and the earlier version are read once, on demand, so their folders must not change
    while the series is in use. `key` identifies the engine, the check's code and the Python.
    """

    def __init__(
        self,
        engine: Folder,
        earlier: Path | FileListing,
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
        self.earlier = VersionCheck(self._usage, self._judge(package), None)

    @property
    def uses(self) -> int:
        """The number of lines in the engine that use the library."""
        return len({(use.file, use.line) for use in self._usage.uses})

    def read(self, library: Path | FileListing, *, inside: bool = True) -> VersionCheck:
        """Check one version. Its folder must not change while the result is in use.

        Without `inside`, the library is not checked against itself, which is most of the work.
        """
        package = _find(library, self.library)
        return VersionCheck(self._usage, self._judge(package), self.earlier, inside=inside)

    def save(self) -> None:
        """Write what was parsed to the store's cache."""
        self._memo.save()

    def _judge(self, package: Package) -> Judge:
        return Judge(ApiSurface(package, self._memo))


def _find(library: Path | FileListing, name: str | None, other: str = "") -> Package:
    """Find the library's package in a folder or in a commit's listing."""
    if not isinstance(library, Path):
        return find_listed(library, name, other=other)
    try:
        return find_package(library, name, role="library", other=other)
    except InputError as error:  # drop the folder's name, which the user did not choose
        raise InputError(error.message.partition(": ")[2], hint=error.hint) from error
