"""Copy files into and out of one of BuildKit's cache mounts, which only a build can reach."""

import os
from pathlib import Path

from kmatrix.daemon import Build
from kmatrix.host.log import Activity
from kmatrix.images.stages import StageRunner
from kmatrix.matrix import dockerfile
from kmatrix.resources import shipped
from kmatrix.store import digest

_SCRIPT = "cache_mount.py"


def fill(stages: StageRunner, mount: str, parent: str, folder: Path, activity: Activity) -> None:
    """Move a folder's files into a mount, except those that it has. `parent` lends its Python."""
    with stages.store.scratch() as nothing:
        _run(stages, mount, parent, folder, nothing, "adding the published build cache", activity)


def copy_out(
    stages: StageRunner, mount: str, parent: str, folder: Path, activity: Activity
) -> None:
    """Copy a mount's plain files into a folder, with their times."""
    _run(stages, mount, parent, None, folder, "reading the build cache", activity)


def _run(
    stages: StageRunner,
    mount: str,
    parent: str,
    given: Path | None,
    output: Path,
    doing: str,
    activity: Activity,
) -> None:
    with stages.store.scratch() as scratch:
        context = scratch / f"kmatrix-{scratch.name}"  # see `StageRunner.context`
        (context / "steps").mkdir(parents=True)
        (context / "steps" / _SCRIPT).write_bytes(shipped("steps")[_SCRIPT])
        (context / "Dockerfile").write_text(dockerfile.render({}, cache_mount=mount))
        # A mount's content is in no key of BuildKit's, and --no-cache would empty the mount.
        (context / "nonce").write_text(os.urandom(8).hex())
        if given:
            given.rename(context / "given")
        cpu, arguments = stages.daemon.require(parent).cpu, {"PARENT": parent}
        build = Build(context, cpu, "cache-files", arguments=arguments, output=output)
        stages.build(build, doing, f"cache-{digest([mount, activity.name])[:12]}", activity)
