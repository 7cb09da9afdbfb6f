"""Test a version by whether the pin's reverts and patches still apply to it."""

import re
from pathlib import Path

from kmatrix.bisect.journal import StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.run import NothingToFind, Tracked
from kmatrix.errors import BuildError


class PatchTest:
    def __init__(self, versions: VersionRange, scratch: Path) -> None:
        self._versions = versions
        self._checkout = versions.checkout(scratch)

    def ends(self) -> Tracked:
        good, bad = self._versions.points[0], self._versions.points[-1]
        if (old := self.at(good)).state == "bad":
            raise NothingToFind(f"{short(good)} fails too: {old.reasons[0]}")
        if not (failures := self.at(bad).reasons):
            raise NothingToFind(f"the patches apply to {short(bad)}")
        files = re.findall(r"patch failed: (\S+):\d+", failures[0])
        return Tracked(failures, ["patches", self._versions.changes], files)

    def at(self, point: str) -> StepResult:
        try:
            self._checkout(point)
        except BuildError as error:
            return StepResult("bad", (error.message,))
        return StepResult("good")
