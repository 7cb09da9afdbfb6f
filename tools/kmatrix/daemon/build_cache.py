"""What BuildKit keeps of our builds, which holds layers even once their images are gone."""

from datetime import datetime
from typing import Any

from kmatrix.daemon.client import Daemon, talking

_CONTEXT = "source.local"
# BuildKit removes ten entries a round, and in each it compiles the filter anew for every entry.
# One filter that names them all would cost the cube of their number.
_AT_ONCE = 10


def prune(daemon: Daemon, *, dry_run: bool) -> int:
    """The bytes that this frees."""
    with talking("prune its build cache"):
        entries = daemon.api.df().get("BuildCache") or []
        contexts = [each for each in entries if each["Type"] == _CONTEXT]
        steps = [e for e in entries if e["Type"] != _CONTEXT and "kmatrix" in e["Description"]]
        if dry_run:
            return sum(each["Size"] for each in (*contexts, *steps) if not each["InUse"])
        # Newest first, since a step stays as long as one that was built on it.
        steps.sort(key=lambda each: datetime.fromisoformat(each["CreatedAt"]), reverse=True)
        ids = [each["ID"] for each in steps]
        filters: list[Any] = [{"type": _CONTEXT}]
        filters += [
            {"id": "|".join(ids[at : at + _AT_ONCE])} for at in range(0, len(ids), _AT_ONCE)
        ]
        pruned = (daemon.api.prune_builds(filters=each, all=True) for each in filters)
        return sum(each["SpaceReclaimed"] for each in pruned)
