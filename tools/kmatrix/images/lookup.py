"""Find a cell's image in the daemon."""

from kmatrix.daemon import Image
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import REPOSITORY


def find_image(stages: StageRunner, plan: ResolvedCell) -> Image | None:
    """Under this cell's name or another: a name is only an alias."""
    daemon, fingerprint = stages.daemon, plan.fingerprint
    if own := daemon.image(plan.cell.tag(fingerprint)):
        return own
    images = map(daemon.image, daemon.tags(f"{REPOSITORY}:*-{fingerprint}"))
    return next((i for i in images if i and i.labels.get(FINGERPRINT) == fingerprint), None)
