"""Test a version by whether the pin's reverts and patches still apply to it."""

import re
from pathlib import Path

from kmatrix.bisect.journal import StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.run import NothingToFind, TrackedFailures
from kmatrix.errors import BuildError


class PatchTest:
    """A `VersionTest` for which a version is bad if a revert or a patch does not apply to it."""

    def __init__(self, versions: VersionRange, scratch: Path) -> None:
        self._versions = versions
        self._checkout = versions.checkout(scratch)

    def test_ends(self) -> TrackedFailures:
        """Confirm that the patches apply to the good end, and not to the bad end."""
        versions = self._versions
        good = self.test(versions.good_end)
        if good.state == "bad":
            raise NothingToFind(f"{short(versions.good_end)} fails too: {good.reasons[0]}")
        bad = self.test(versions.bad_end)
        if bad.state == "good":
            raise NothingToFind(f"the patches apply to {short(versions.bad_end)}")
        files = re.findall(r"patch failed: (\S+):\d+", bad.reasons[0])
        return TrackedFailures(bad.reasons, key=["patches", versions.modifications], files=files)

    def test(self, point: str) -> StepResult:
        """Check a version out, with the pin's reverts and patches."""
        try:
            self._checkout(point)
        except BuildError as error:
            return StepResult("bad", (error.message,))
        return StepResult("good")
