"""Try the library as a user who is not root, as a pod with `runAsNonRoot` would."""

import os

from probe.job import Case
from probe.runner import Runner


def check(runner: Runner) -> list[Case]:
    """Import the library in an image that kmatrix did not build.

    Such an image promises nothing to other users, so a failure is only a note.
    """
    if os.getuid() != 0:
        return []  # the image's own user is not root, and every check runs as that user
    if not runner.drops_root:
        runner.notes.add("only root was tried: this image's Python is closed to other users")
        return []
    module = runner.job["module"]
    name = f"{module} as a user who is not root"
    case = runner.run(name, "probe.checks.imports:import_package", arch=runner.job["archs"][0])
    if case["status"] == "failed":
        runner.notes.add(f"a user who is not root cannot import {module}: {case['reason']}")
    return [{**case, "required": False}]
