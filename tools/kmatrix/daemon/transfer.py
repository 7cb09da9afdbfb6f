"""Images to and from registries, through the docker command, which has the logins."""

import re
from collections import deque
from collections.abc import Callable, Sequence

from kmatrix.daemon.client import ABSENT, Daemon, Image
from kmatrix.errors import (
    AbsentError,
    DeniedError,
    DownError,
    InputError,
    KmatrixError,
    MachineError,
)
from kmatrix.host import process
from kmatrix.matrix.source import without_credentials

Say = Callable[[str], None]

_SECONDS = 12 * 3600
_MACHINE = re.compile(r"no space left|(connect to|connecting to) the [Dd]ocker|error during conn")
_DENIED = re.compile(
    r"(?i)\bunauthorized\b|(\b|_)denied\b|\bforbidden\b|no basic auth credentials"
    r"|insufficient_scope|authentication required|authorization failed|error getting credentials"
    r"|not allowed to|not authorized|token has expired"  # the containerd store gives no error code
)
_FELL_BACK = re.compile(r"connection reset by peer|HTTP request to an HTTPS server")
_NO_CPU = re.compile(r"no matching manifest|no match for platform|the specified platform")


def push(daemon: Daemon, image: Image, name: str, say: Say) -> str:
    """Push to REPOSITORY:TAG and return its digest, which may be that of an index."""
    was_tagged = (before := daemon.image(name)) and before.id == image.id
    daemon.tag(daemon.require(image.id), name)
    try:
        ok, lines = _docker(["push", name], say)
    finally:
        # An image's last tag takes the image with it.
        if not was_tagged and len(daemon.require(image.id).tags) > 1:
            daemon.untag(name)
        if before and not was_tagged and daemon.image(before.id):
            daemon.tag(daemon.require(before.id), name)
    digests = re.findall(r"(?m)^\S+: digest: (sha256:[0-9a-f]{64}) ", "\n".join(lines))
    if not (ok and digests):
        raise failure(name, "pushed", lines[-1])
    return str(digests[-1])


def pull(daemon: Daemon, name: str, cpu: str, say: Say) -> Image:
    fetch(name, cpu, say)
    return daemon.require(name)


def fetch(name: str, cpu: str, say: Say) -> None:
    ok, lines = _docker(["pull", f"--platform=linux/{cpu}", name], say)
    if not ok and _NO_CPU.search(lines[-1]):
        raise InputError(f"{name} has no image for {cpu}")
    if not ok:
        raise failure(name, "pulled", lines[-1])


def failure(name: str, done: str, line: str) -> KmatrixError:
    cause = line.removeprefix("Error response from daemon: ")
    message = f"{name} cannot be {done}: {cause}"
    # A repository may well be named "denied".
    said = cause.replace(re.sub(r"^[^/]*(?=/)|[:@][^/]*$", "", name), "")
    if _MACHINE.search(cause):
        return MachineError(message)
    if _DENIED.search(said):
        return DeniedError(message, hint="`docker login` to its registry, or check the name")
    if ABSENT.search(cause):
        return AbsentError(message)
    hint = "or it wants a login: when denied, Docker 20.10 tries plain HTTP, and reports only that"
    return DownError(message, hint=hint if _FELL_BACK.search(cause) else "")


def _docker(arguments: Sequence[str], say: Say) -> tuple[bool, list[str]]:
    lines: deque[str] = deque([""], maxlen=1000)

    def on_line(line: str) -> None:
        # A URL's query is where a registry's storage puts its signature.
        if line := re.sub(r"(https?://[^\s\"?]*)\?[^\s\"]*", r"\1", without_credentials(line)):
            lines.append(line)
            say(line)

    return process.stream(["docker", *arguments], on_line, timeout=_SECONDS) == 0, list(lines)
