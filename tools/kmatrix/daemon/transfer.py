"""Push and pull images with the docker command, which has the user's credentials."""

import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kmatrix.daemon.client import ABSENT, Daemon, Image
from kmatrix.daemon.command import build_env, docker_command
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

LineHandler = Callable[[str], None]  # gets each line of progress

_SECONDS = 12 * 3600
_MACHINE = re.compile(r"no space left|(connect to|connecting to) the [Dd]ocker|error during conn")
_DENIED = re.compile(
    r"(?i)\bunauthorized\b|(\b|_)denied\b|\bforbidden\b|no basic auth credentials"
    r"|insufficient_scope|authentication required|authorization failed|error getting credentials"
    r"|not allowed to|not authorized|token has expired"  # the containerd store gives no error code
)
_FELL_BACK = re.compile(r"connection reset by peer|HTTP request to an HTTPS server")
# The classic store tries a layer five times, and waits 5 s longer after each failure.
_SECOND_FAILURE = re.compile(r"(\w+): Retrying in 10 seconds")
_NO_CPU = re.compile(r"no matching manifest|no match for platform|the specified platform")


def push(daemon: Daemon, image: Image, name: str, on_line: LineHandler) -> str:
    """Push an image to REPOSITORY:TAG and return its digest, which may be that of an index.

    `docker push` needs a local tag of that name. Afterwards the local tags are put back as they
    were.
    """
    before = daemon.image(name)
    was_tagged = before is not None and before.id == image.id
    daemon.tag(daemon.require(image.id), name)

    def handle(line: str) -> None:
        on_line(line)
        # Each try may last until the registry's time limit, and the caller has another way.
        retried = _SECOND_FAILURE.match(line)
        if retried:
            raise DownError(f"{name} cannot be pushed: the layer {retried[1]} failed twice")

    try:
        ok, lines = _run(["docker", "push", name], handle)
    finally:
        # Removing an image's last tag would remove the image.
        if not was_tagged and len(daemon.require(image.id).tags) > 1:
            daemon.untag(name)
        displaced = daemon.image(before.id) if before and not was_tagged else None
        if displaced:
            daemon.tag(displaced, name)
    digests = re.findall(r"(?m)^\S+: digest: (sha256:[0-9a-f]{64}) ", "\n".join(lines))
    if not (ok and digests):
        raise failure(name, "pushed", lines[-1])
    return str(digests[-1])


def pull(daemon: Daemon, name: str, cpu: str, on_line: LineHandler) -> Image:
    """Pull an image, and then any layer blobs that the containerd store has skipped.

    If those cannot be had the image still runs, so it is returned. `Daemon.require` refuses it.
    """
    ok, lines = _run(["docker", "pull", f"--platform=linux/{cpu}", name], on_line)
    if not ok and _NO_CPU.search(lines[-1]):
        raise InputError(f"{name} has no image for {cpu}")
    if not ok:
        raise failure(name, "pulled", lines[-1])
    image = daemon.image(name)
    if image and not image.is_complete:
        on_line("Docker skipped layers that it had unpacked before; fetching their blobs")
        try:
            _fetch_skipped_blobs(daemon, f"{name.partition('@')[0]}@{image.id}", cpu, on_line)
        except MachineError as error:
            on_line(error.message)
        image = daemon.image(name)
    return image or daemon.require(name)


def _fetch_skipped_blobs(daemon: Daemon, name: str, cpu: str, on_line: LineHandler) -> None:
    """Build an image that is only `FROM name`, and remove it.

    A second pull would skip the same blobs. BuildKit shares the daemon's store, and downloads just
    the blobs that it lacks from the registry in `name`. They then stay with the pulled image.
    """
    tag = f"kmatrix-fetch:{os.urandom(6).hex()}"
    command = [docker_command(), "build", "--progress=plain", f"--platform=linux/{cpu}"]
    with tempfile.TemporaryDirectory(prefix="kmatrix-") as context:
        Path(context, "Dockerfile").write_text(f"FROM {name}\n", encoding="utf-8")
        try:
            # Offline, in case the image has ONBUILD steps.
            _run([*command, "--network=none", f"--tag={tag}", context], on_line, build_env())
        finally:
            daemon.untag(tag)


def failure(name: str, verb: str, line: str) -> KmatrixError:
    """Return the error for Docker's last line. `verb` is "pushed" or "pulled"."""
    cause = line.removeprefix("Error response from daemon: ")
    message = f"{name} cannot be {verb}: {cause}"
    # The repository's path is left out of the search, since it may well hold the word "denied".
    path = re.sub(r"^[^/]*(?=/)|[:@][^/]*$", "", name)
    without_name = cause.replace(path, "")
    if _MACHINE.search(cause):
        return MachineError(message)
    if _DENIED.search(without_name):
        return DeniedError(message, hint="`docker login` to its registry, or check the name")
    if ABSENT.search(cause):
        return AbsentError(message)
    hint = "or it wants a login: when denied, Docker 20.10 tries plain HTTP, and reports only that"
    return DownError(message, hint=hint if _FELL_BACK.search(cause) else "")


def _run(
    command: Sequence[str], on_line: LineHandler, env: Mapping[str, str] | None = None
) -> tuple[bool, list[str]]:
    """Run a docker command, and return whether it succeeded and its last lines."""
    lines: deque[str] = deque([""], maxlen=1000)

    def handle(line: str) -> None:
        # URLs lose their query, which is where a registry's storage puts its signature.
        line = re.sub(r"(https?://[^\s\"?]*)\?[^\s\"]*", r"\1", without_credentials(line))
        if line:
            lines.append(line)
            on_line(line)

    return process.stream(command, handle, timeout=_SECONDS, env=env) == 0, list(lines)
