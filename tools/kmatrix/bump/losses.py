"""Let `bump` bisect a regression that fails no check, such as a case that is now skipped."""

from dataclasses import dataclass

from kmatrix.bisect.journal import StepResult
from kmatrix.bisect.ranges import VersionRange
from kmatrix.bisect.run import TrackedFailures
from kmatrix.bump.assess import Assessor
from kmatrix.compare.results import Side
from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell
from kmatrix.records.comparison import Comparison
from kmatrix.records.losses import Loss, check_of
from kmatrix.resources import hashes


@dataclass(frozen=True)
class LossTest:
    """A `VersionTest` for which a version is bad if it has lost what the candidate has lost."""

    versions: VersionRange
    assessor: Assessor
    cell: Cell
    ends: Comparison  # of the old pin with the candidate

    def test_ends(self) -> TrackedFailures:
        """Return the losses to look for. The bump has tested both ends already."""
        losses = tuple(map(str, self._tracked))
        fingerprints = [side["fingerprint"] for side in (self.ends.old, self.ends.new)]
        recipe = hashes(self.assessor.library.recipe.files)
        return TrackedFailures(losses, [fingerprints, recipe, losses])

    def test(self, point: str) -> StepResult:
        """Build one version, and compare it with the old pin."""
        trials = self.assessor.trials
        cell = trials.cell(self.cell, self.assessor.library, self.versions.version(point))
        try:
            result = Side.build(trials, cell).result
        except InputError as error:  # such as a submodule's commit that was never pushed
            return StepResult("unknown", (error.message,))
        tracked = {(loss.check, loss.subject) for loss in self._tracked}
        losses = _regressions(Comparison(self.ends.old, result, []))
        present = [loss for loss in losses if (loss.check, loss.subject) in tracked]
        if present:
            return StepResult("bad", tuple(map(str, present)))
        for name, _ in tracked:
            check = check_of(result, name)
            if check["status"] == "failed" or not check["cases"]:  # that could hide the loss
                return StepResult("unknown", (result["reason"] or f"{name} did not run",))
        return StepResult("good")

    @property
    def _tracked(self) -> list[Loss]:
        return _regressions(self.ends)


def needs_loss_test(comparison: Comparison) -> bool:
    """Return whether the new side has regressed with no new failure that a search could track."""
    return not comparison.new_failures and bool(_regressions(comparison))


def _regressions(comparison: Comparison) -> list[Loss]:
    return [loss for loss in comparison.losses if loss.is_regression]
