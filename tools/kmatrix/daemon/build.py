"""BuildKit and pulls, through the docker command: the SDK has no BuildKit."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.daemon import transfer
from kmatrix.daemon.client import Daemon
from kmatrix.daemon.command import build_env, docker_command
from kmatrix.errors import (
    AbsentError,
    BuildError,
    InputError,
    KmatrixError,
    MachineError,
    UnreachableError,
)
from kmatrix.host import process
from kmatrix.host.log import Log
from kmatrix.host.machine import FULL_DISK, is_full

__all__ = ["Build", "csv_fields", "docker_command", "failure", "pull"]

_SECONDS = 12 * 3600
_MACHINE = {
    FULL_DISK: "the disk is full",
    r"Killed signal terminated|exit code: 137|Cannot allocate memory": "it ran out of memory",
    r"connect to the (Docker daemon|docker API)|(code =|solve:) (Unavailable|Canceled)"
    r"|^(?!#).*(error reading from server|error during connect)"
    r"|context canceled": "the daemon went away",
}
_OFFLINE = re.compile(
    r"Temporary failure (resolving|in name)|Could not (resolve|connect)|Failed to fetch"
    r"|Max retries exceeded|Failed to establish a new connection|Read timed out"
    r"|too many 5\d\d error|CERTIFICATE_VERIFY_FAILED|failed to resolve source metadata"
)
_STEP_EXITED = re.compile(r"(did not complete successfully|executor failed running .*): exit code")
_COMPLAINT = re.compile(
    r"(?i:\b(error|fatal)\b ?:)|^\w*(Error|Exception|Exit)\b|^E: |: not found$"
    r"|undefined reference|cannot find -l|Check failed|what\(\):|^(Aborted|Segmentation fault)"
)


@dataclass(frozen=True)
class Build:
    context: Path
    cpu: str
    target: str | None = None
    dockerfile: Path | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    online: bool = False
    secret: Path | None = None
    fresh: bool = False
    tag: str | None = None
    output: Path | None = None
    builder: str | None = None  # of buildx, if not the daemon's own

    def run(self, log: Log) -> str | None:
        """Build, and return the image's config digest if BuildKit said it."""
        tail: deque[str] = deque(maxlen=3000)

        def on_line(line: str) -> None:
            tail.append(line)
            log.write(line)

        if process.stream(self._command(), on_line, timeout=_SECONDS, env=build_env()) != 0:
            if self.output and is_full(self.output):  # Docker says only that it was cancelled
                message = f"the build stopped because the disk is full at {self.output}"
                raise MachineError(message, hint="`kmatrix clean` frees what we use")
            raise failure(
                list(tail),
                log.path,
                online=self.online,
                builder=self.builder,
                theirs=bool(self.dockerfile),
            )
        said = re.findall(r"(?m)^#\d+ exporting config (sha256:[0-9a-f]{64})", "\n".join(tail))
        return said[0] if said else None

    def _command(self) -> list[str]:
        # The host's network reaches what the host does, also on a daemon with no bridge.
        options = [("progress", "plain"), ("network", "host" if self.online else "none")]
        options += [("platform", f"linux/{self.cpu}")]
        options += [("file", str(self.dockerfile or self.context / "Dockerfile"))]
        options += [("build-arg", f"{name}={value}") for name, value in self.arguments.items()]
        options += [("label", f"{name}={value}") for name, value in self.labels.items()]
        options += [(k, v) for k, v in (("target", self.target), ("tag", self.tag)) if v]
        if self.secret:
            options.append(("secret", csv_fields("id=network", f"src={self.secret}")))
        if self.output:
            options.append(("output", csv_fields("type=local", f"dest={self.output}")))
        flags = [f"--{name}={value}" for name, value in options] + ["--no-cache"] * self.fresh
        command = ["buildx", "build", f"--builder={self.builder}"] if self.builder else ["build"]
        return [docker_command(), *command, *flags, str(self.context)]


def csv_fields(*fields: str) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()


def failure(
    lines: Iterable[str],
    log: Path,
    *,
    online: bool,
    builder: str | None = None,
    theirs: bool = False,
) -> KmatrixError:
    """Tell a fault of the machine from one of the build, and find the lines that say why."""
    lines = list(lines)
    for pattern, cause in _MACHINE.items():
        if sign := next((line for line in lines[-150:] if re.search(pattern, line)), None):
            where = f" on the builder {builder!r}" if builder else ""
            return MachineError(
                f"the build{where} stopped because {cause}: {sign[:300]}", hint=f"see {log}"
            )
    exited = any(_STEP_EXITED.search(line) for line in lines[-150:])
    summary = [line for line in lines if line and not line.startswith("#")]
    why = (
        [line for line in summary if line.startswith("ERROR")] or ["it did not say why", *summary]
    )[-1]
    why = why.removeprefix("ERROR: ")[:500]
    # Between us and another builder much can go wrong, and only a step's own exit is a verdict.
    if builder and not exited:
        return MachineError(f"the builder {builder!r} failed: {why}", hint=f"see {log}")
    said = [
        match[1].strip() for line in lines if (match := re.match(r"#\d+ \d+\.\d+ (.*\S)", line))
    ]
    if online and (down := [line for line in said[-30:] + lines[-5:] if _OFFLINE.search(line)]):
        return UnreachableError(
            f"the build cannot reach a mirror: {down[0][:300]}", hint=f"see {log}"
        )
    # So it is here too, unless Docker has found a mistake in the user's own Dockerfile.
    if not exited and not (theirs and summary):
        return MachineError(f"Docker failed to build: {why}", hint=f"see {log}")
    complaints = list(dict.fromkeys(line[:400] for line in said if _COMPLAINT.search(line)))
    if len(complaints) > 4:
        complaints[2:-2] = []
    last = said[-2:] or [line for line in lines if line.strip()][-1:]
    no_wheel = online and any("No matching distribution" in line for line in complaints)
    hint = "only wheels are taken; a base's `run` can install an sdist" if no_wheel else ""
    return BuildError("\n".join(complaints or last), hint=hint, log=log)


def pull(name: str, cpu: str, log: Log) -> None:
    """A base's image, by the digest that the lock has."""
    try:
        transfer.pull(Daemon.connect(), name, cpu, log.write)
    except AbsentError as error:
        hint = "`kmatrix lock --update` takes what its tag points to now"
        raise UnreachableError(f"the registry no longer has {name}", hint=hint) from error
    except InputError as error:
        raise InputError(error.message, hint="set the base's `cpu`") from error
