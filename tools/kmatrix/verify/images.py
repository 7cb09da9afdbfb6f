"""The ladder, in an image."""

from collections.abc import Sequence

from kmatrix.daemon import Image
from kmatrix.host.log import Activity
from kmatrix.images.probe import Container
from kmatrix.images.stages import StageRunner
from kmatrix.verify.requests import EngineSource
from kmatrix.verify.runner import CheckRunner
from kmatrix.verify.target import CheckTarget


def runner_for(
    stages: StageRunner,
    subject: CheckTarget,
    image: Image,
    engines: Sequence[EngineSource],
    activity: Activity,
) -> CheckRunner:
    site = Container(stages, image, ours=bool(subject.fingerprint))
    return CheckRunner(site, subject, stages.config_digest(image), stages.store, engines, activity)
