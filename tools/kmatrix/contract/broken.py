"""Check the library against itself, as far as the engine reaches into it.

The engine reaches the top level of each module that gets imported, and each function or class that
it, or something already reached, refers to. An error there is a `broken-library` finding,
and a file there that cannot be read is an `unreadable` one.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from kmatrix.contract.judge import Judge
from kmatrix.contract.library.files import MODULE_BODY
from kmatrix.contract.model import Finding, Place, Unresolved
from kmatrix.contract.reach import Reach
from kmatrix.contract.unreadable import in_library
from kmatrix.contract.uses import Use

# Levels of doubt about whether the engine runs into an error at some place.
_SURE, _IN_BRANCH, _GUARDED = range(3)


class _Visit(NamedTuple):
    """A place in the library to examine, and how the engine gets there."""

    place: Place  # a definition, or a module's body
    entry: Use  # where the engine comes in
    doubt: int
    chain: tuple[str, ...]


class BrokenLibraryFinder:
    """Searches the part of the library that the engine reaches, breadth first.

    A large library always has an error in some branch that no engine takes. So an error under an
    `if` is only listed. Pass `branches_count` to make it fail, when old errors will be subtracted.
    """

    def __init__(self, judge: Judge, *, branches_count: bool) -> None:
        self._judge = judge
        self._library = judge.library
        self._branch_doubt = _SURE if branches_count else _IN_BRANCH
        # One queue for each level of doubt, so that a place is first visited by its surest route.
        self._queues: list[deque[_Visit]] = [deque(), deque(), deque()]
        self._reach = Reach(judge)

    def find(self, uses: list[Use]) -> Iterator[Finding]:
        """Yield each error once, at the surest, and then the first, use that leads to it."""
        for use in sorted(self._judge.applicable(uses), key=lambda use: (use.file, use.line)):
            for place in self._reach.places(use.path):
                doubt = _GUARDED if self._is_guarded(use, place) else _SURE
                self._queues[doubt].append(_Visit(place, use, doubt, (f"{use.file}:{use.line}",)))
        seen: set[Place] = set()
        for queue in self._queues:
            while queue:
                visit = queue.popleft()
                if visit.place not in seen:
                    seen.add(visit.place)
                    yield from self._examine(visit)

    def _is_guarded(self, use: Use, place: Place) -> bool:
        """Return whether a use leaves the code at `place` unrun, or survives its failure.

        A module's body runs on import. A function's body runs on a call, which is a separate use.
        """
        if place.line == MODULE_BODY:
            return use.kind != "import" or self._judge.is_guarded(use, "name")
        return use.kind != "call" or self._judge.is_guarded(use, "call")

    def _examine(self, visit: _Visit) -> Iterator[Finding]:
        """Yield the errors in one definition, and queue what it refers to."""
        file, line = visit.place
        usage, mentioned = self._library.file_at(file).uses(line)
        yield from _as_unreadable(self._library.unread.take(), visit, visit.doubt)
        for use in usage.uses:
            if self._doubt(visit, use.in_branch) == _SURE and self._judge.holds(use.when):
                yield from _as_unreadable(self._reach.unread(use), visit, _SURE)
        in_branch = {use.line for use in usage.uses if use.in_branch}
        for finding in self._judge.judge(usage.uses).findings:
            if not finding.guarded:
                yield _as_broken_library(
                    finding, visit, self._doubt(visit, finding.line in in_branch)
                )
        for use in usage.uses:
            fault = "call" if use.shape else "name"
            if use.kind != "spec" and not self._judge.is_guarded(use, fault):
                # Importing a function does not run it.
                self._follow(visit, use.path, use.line, use.in_branch, runs=use.kind == "call")
        if line != MODULE_BODY:
            # A function that is only named, such as a callback, may or may not be called.
            for path in mentioned:
                self._follow(visit, path, line, in_branch=True, runs=True)
        # What is left was met only through code that may not run.
        yield from _as_unreadable(self._library.unread.take(), visit, _GUARDED)

    def _doubt(self, visit: _Visit, in_branch: bool) -> int:
        return max(visit.doubt, self._branch_doubt if in_branch else _SURE)

    def _follow(self, visit: _Visit, path: str, line: int, in_branch: bool, *, runs: bool) -> None:
        """Queue the modules that `path` imports and, if it `runs`, the definition that it names."""
        doubt, chain = self._doubt(visit, in_branch), (*visit.chain, f"{visit.place.file}:{line}")
        for place in self._reach.places(path):
            if runs or place.line == MODULE_BODY:
                self._queues[doubt].append(_Visit(place, visit.entry, doubt, chain))


def _as_unreadable(entries: list[Unresolved], visit: _Visit, doubt: int) -> Iterator[Finding]:
    """Yield a finding for each unread file. It fails if an error in that file would have."""
    for entry in entries:
        chain = (*visit.chain, f"{entry.file}:{entry.line}")
        yield in_library(entry, visit.entry)._replace(guarded=doubt != _SURE, chain=chain)


def _as_broken_library(inner: Finding, visit: _Visit, doubt: int) -> Finding:
    """Restate a finding inside the library as one at the engine's use that leads to it."""
    where = " (in a branch that the engine may not take)" if doubt == _IN_BRANCH else ""
    return inner._replace(
        kind="broken-library",
        file=visit.entry.file,
        line=visit.entry.line,
        guarded=doubt != _SURE,
        message=f"in the library's own {inner.file}, {inner.message}{where}",
        library=Place(inner.file, inner.line),
        chain=(*visit.chain, f"{inner.file}:{inner.line}"),
        details=(inner.file, *inner.details),
    )
