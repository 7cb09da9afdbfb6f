"""Prune BuildKit's cache of our builds, which holds layers even after their images are gone."""

from datetime import datetime
from typing import Any

from kmatrix.daemon.client import Daemon, docker_errors

_CONTEXT = "source.local"
# BuildKit removes ten entries a round, and in each it compiles the filter anew for every entry.
# One filter that names them all would cost the cube of their number.
_AT_ONCE = 10


def prune(daemon: Daemon, *, dry_run: bool) -> int:
    """Remove cached build contexts and our own steps, and return the bytes that this frees."""
    with docker_errors("prune its build cache"):
        entries = daemon.api.df().get("BuildCache") or []
        contexts = [entry for entry in entries if entry["Type"] == _CONTEXT]
        steps = [
            entry
            for entry in entries
            if entry["Type"] != _CONTEXT and "kmatrix" in entry["Description"]
        ]
        if dry_run:
            return sum(entry["Size"] for entry in (*contexts, *steps) if not entry["InUse"])
        # Newest first, since a step stays as long as one that was built on it.
        steps.sort(key=lambda step: datetime.fromisoformat(step["CreatedAt"]), reverse=True)
        ids = [step["ID"] for step in steps]
        filters: list[Any] = [{"type": _CONTEXT}]
        for start in range(0, len(ids), _AT_ONCE):
            filters.append({"id": "|".join(ids[start : start + _AT_ONCE])})
        results = [daemon.api.prune_builds(filters=selected, all=True) for selected in filters]
        return sum(result["SpaceReclaimed"] for result in results)
