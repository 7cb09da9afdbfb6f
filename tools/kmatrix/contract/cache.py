"""Results that depend only on a file's contents, kept between checks."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from kmatrix.store import Store, digest, write_atomic

# Entries that this check did not use are kept too, up to this many, for neighbouring commits.
_SPARE = 2000


@cache
def code_version() -> str:
    """A hash of this package, so that a change to it never meets an older version's results."""
    files = sorted(f for f in Path(__file__).parent.rglob("*") if f.suffix in (".py", ".toml"))
    return content_key(b"".join(file.read_bytes() for file in files))


def content_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=list)


class Memo:
    """One file of the store that holds many small values. Without a store, it only remembers."""

    def __init__(self, store: Store | None, *name: str) -> None:
        self._store = store
        self._file = f"{digest([code_version(), *name])[:32]}.json"
        stored = store.read_json("contract", self._file) if store else None
        self._stored: dict[str, Any] = stored if isinstance(stored, dict) else {}
        self._used: dict[str, Any] = {}
        self._changed = False

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        """The value as JSON gives it back, whether it was stored or has just been computed."""
        if key not in self._used:
            if key in self._stored:
                self._used[key] = self._stored.pop(key)
            else:
                self._used[key] = json.loads(_as_json(compute()))
                self._changed = True
        return self._used[key]

    @property
    def is_empty(self) -> bool:
        return not self._stored and not self._used

    def dumps(self) -> str:
        return _as_json(dict(list(self._stored.items())[-_SPARE:]) | self._used)

    def adopt(self, entries: dict[str, Any]) -> None:
        """Take what another memo dumped."""
        self._stored |= entries
        self._changed = True

    def save(self) -> None:
        """Of two checks that save at once the later wins, which costs the other only time."""
        if self._store and self._changed:
            write_atomic(self._store.folder("contract") / self._file, self.dumps())
            self._changed = False
