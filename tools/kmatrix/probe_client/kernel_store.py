"""Keep compiled kernels on the host, and answer a probe's requests for them.

The probe computes the keys, and an entry's content is its business: see docker/probe/compilers.
"""

import base64
import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass, field

from kmatrix.errors import KmatrixError
from kmatrix.host.log import Log
from kmatrix.store import Store, write_atomic

MARKER = b"KMATRIX-KERNELS "  # starts each request among the probe's output

_FOLDER = "kernels"
_REQUEST = re.compile(rb"(get|put) ([0-9a-f]{64}) ?")
_EVENTS = ("started", "compiled", "reused", "dropped")
_CHECKSUM_BYTES = 32
_MAX_ENTRY_BYTES = 256 << 20


def is_on() -> bool:
    """Return whether the user lets probes read and write the store."""
    return os.environ.get("KMATRIX_KERNEL_STORE") != "0"


def is_offered(check: str) -> bool:
    """Return whether a check's compiles on the simulated GPU go through the probe's pool."""
    return check in ("serve", "fill") and is_on()


@dataclass(frozen=True)
class KernelStore:
    """Serves one run of the probe. An entry is one file, which is written in one step."""

    store: Store
    log: Log
    events: Counter[str] = field(default_factory=Counter)

    @property
    def counts(self) -> dict[str, int]:
        """How many kernels the run has compiled, and how many it has taken from the store."""
        return {event: self.events[event] for event in ("compiled", "reused")}

    def reply(self, request: bytes) -> bytes:
        """Carry out `get KEY`, `put KEY BASE64` or `count EVENT`. Only a hit's reply has text."""
        asked = _REQUEST.match(request)
        if not asked:
            self._count(request.removeprefix(b"count ").strip().decode(errors="replace"))
            return b""
        verb, key = asked[1].decode(), asked[2].decode()
        try:
            if verb == "get":
                return base64.b64encode(self._get(key))
            self._put(key, base64.b64decode(request[asked.end() :]))
        except (OSError, ValueError, KmatrixError) as error:  # it only costs time
            self.log.write(f"the kernel store cannot {verb} {key}: {error}")
        return b""

    def _get(self, key: str) -> bytes:
        try:
            stored = self.store.shared(_FOLDER, key[:2], key).read_bytes()
        except FileNotFoundError:
            return b""
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(key, content):
            raise ValueError("it is damaged, and will be compiled again")
        return content

    def _put(self, key: str, content: bytes) -> None:
        if len(content) > _MAX_ENTRY_BYTES:
            raise ValueError(f"it has more than {_MAX_ENTRY_BYTES >> 20} MiB")
        path = self.store.shared(_FOLDER, key[:2], key)
        self.store.folder(_FOLDER, key[:2])
        write_atomic(path, _checksum(key, content) + content, keep_identity=False)

    def _count(self, event: str) -> None:
        if event not in _EVENTS:
            return
        self.events[event] += 1
        started, compiled, reused, dropped = (self.events[each] for each in _EVENTS)
        text = f"{compiled + reused} of {started - dropped + reused} kernels done"
        self.log.reporter.tally(self.log.name, f"{text}, {reused} from the store")


def _checksum(key: str, content: bytes) -> bytes:
    """Hash an entry with its key, so that a file under the wrong name counts as damaged too."""
    return hashlib.sha256(key.encode() + content).digest()
