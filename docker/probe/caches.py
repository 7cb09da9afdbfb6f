"""Find the folders where a library keeps what it compiles, as its recipe's `caches` declare."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe import library
from probe.job import Job


@dataclass(frozen=True)
class Caches:
    """A library's caches of compiled kernels. Both fields are keyed by a cache's name."""

    folders: dict[str, Path]
    declared: dict[str, dict[str, Any]]  # the recipe's entries

    @classmethod
    def current(cls, job: Job) -> "Caches":
        """Return the caches inside the package, and those whose variable is set."""
        folders = {}
        for name, cache in job["caches"].items():
            if cache["folder"]:
                folders[name] = library.locations(job["module"])[0] / cache["folder"]
            elif search_path := os.environ.get(cache["variable"]):
                folders[name] = Path(search_path.partition(":")[0])
        return cls(folders, job["caches"])

    @classmethod
    def redirect(cls, root: Path, job: Job, *, unset_only: bool = False) -> "Caches":
        """Point each cache's variable at a folder below `root`, and return the caches.

        A cache inside the package has no variable, and stays where it is.
        """
        for name, cache in job["caches"].items():
            variable = cache["variable"]
            if not variable or (unset_only and os.environ.get(variable)):
                continue
            (root / name).mkdir(parents=True, exist_ok=True)
            os.environ[variable] = str(root / name)
        return cls.current(job)

    def compiled(self) -> set[Path]:
        """Return one file for each kernel that the caches hold now."""
        return {
            path
            for name, folder in self.folders.items()
            for path in folder.glob(self.declared[name]["files"])
        }
