"""Find a cell's image in the daemon."""

from kmatrix.daemon import Image
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import REPOSITORY


def find_image(stages: StageRunner, resolved: ResolvedCell) -> Image | None:
    """Return the image with a cell's fingerprint, even if it was built under another name."""
    daemon, fingerprint = stages.daemon, resolved.fingerprint
    if own := daemon.image(resolved.cell.tag(fingerprint)):
        return own
    for tag in daemon.tags(f"{REPOSITORY}:*-{fingerprint}"):
        image = daemon.image(tag)
        if image and image.labels.get(FINGERPRINT) == fingerprint:
            return image
    return None
