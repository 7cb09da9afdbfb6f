"""Where a library keeps what it compiles, as its recipe's `caches` declare."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe import library


@dataclass(frozen=True)
class Caches:
    folders: dict[str, Path]  # by the cache's name
    declared: dict[str, dict[str, Any]]

    @classmethod
    def current(cls, job: dict[str, Any]) -> "Caches":
        """Those that this environment names, and those inside the package."""
        folders = {}
        for name, cache in job["caches"].items():
            if cache["folder"]:
                folders[name] = library.locations(job["module"])[0] / cache["folder"]
            elif chosen := os.environ.get(cache["variable"]):
                folders[name] = Path(chosen.partition(":")[0])
        return cls(folders, job["caches"])

    @classmethod
    def moved_to(cls, root: Path, job: dict[str, Any], *, unset_only: bool = False) -> "Caches":
        """Point this process's caches below `root`. One inside the package cannot move."""
        for name, cache in job["caches"].items():
            if cache["variable"] and not (unset_only and os.environ.get(cache["variable"])):
                (root / name).mkdir(parents=True, exist_ok=True)
                os.environ[cache["variable"]] = str(root / name)
        return cls.current(job)

    def compiled(self) -> set[Path]:
        return {
            path
            for name, folder in self.folders.items()
            for path in folder.glob(self.declared[name]["files"])
        }
