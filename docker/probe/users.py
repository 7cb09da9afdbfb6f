"""Try the library as a user who is not root, as a pod with `runAsNonRoot` would."""

import os

from probe import library
from probe.child import Context
from probe.runner import Case, Runner


def check(runner: Runner) -> list[Case]:
    """Import it in someone else's image. That promises nothing to other users, so this advises."""
    if os.getuid() != 0:
        return []  # the image's own user is not root, and every check runs as that user
    module = runner.job["module"]
    name = f"{module} as a user who is not root"
    if not runner.drops_root:
        runner.notes.add("only root was tried: this image's Python is closed to other users")
        return []
    case = runner.run(name, "probe.imports:package", arch=runner.job["archs"][0])
    if case["status"] == "failed":
        runner.notes.add(f"a user who is not root cannot import {module}: {case['reason']}")
    return [{**case, "required": False}]


def note_closed_caches(context: Context) -> None:
    """A cache inside the package cannot be moved, so whoever compiles must be able to write it."""
    packages = library.locations(context.job["module"])
    for cache in context.job.get("caches", {}).values():
        folders = [package / cache["folder"] for package in packages if cache["folder"]]
        for folder in folders:
            if folder.is_dir() and not os.access(folder, os.W_OK):
                context.note(f"a user who is not root cannot write to the cache {folder}")
