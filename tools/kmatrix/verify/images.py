"""Set up the checks for a container image."""

from collections.abc import Sequence

from kmatrix.daemon import Image
from kmatrix.host.log import Activity
from kmatrix.images.probe import Container
from kmatrix.images.stages import StageRunner
from kmatrix.store import digest
from kmatrix.verify.requests import EngineSource
from kmatrix.verify.runner import CheckRunner
from kmatrix.verify.target import CheckTarget


def runner_for(
    stages: StageRunner,
    target: CheckTarget,
    image: Image,
    engines: Sequence[EngineSource],
    activity: Activity,
) -> CheckRunner:
    """Return a runner whose checks each start a container of the image."""
    return CheckRunner(
        environment=Container(stages, image, ours=bool(target.fingerprint)),
        target=target,
        image=stages.config_digest(image),
        store=stages.store,
        engines=engines,
        activity=activity,
        # A bump in a stack changes a layer further down.
        base=digest(image.layers[:-1]) if image.layers[:-1] and not target.is_stack else "",
    )
