"""Run BuildKit builds and explain their failures.

Builds go through the docker command, because the SDK cannot drive BuildKit.
"""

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

_SECONDS = 12 * 3600
# Patterns in a build's output that put the blame on the machine, each with its explanation.
_MACHINE_FAULTS = {
    FULL_DISK: "the disk is full",
    r"Killed signal terminated|exit code: 137|Cannot allocate memory": "it ran out of memory",
    r"connect to the (Docker daemon|docker API)|(code =|solve:) (Unavailable|Canceled)"
    r"|^(?!#).*(error reading from server|error during connect)"
    r"|context canceled": "the daemon went away",
}
_OFFLINE = re.compile(
    r"Temporary failure (resolving|in name)|Could not (resolve|connect)|Failed to fetch"
    r"|Max retries exceeded|Failed to establish a new connection|Read timed out"
    r"|CERTIFICATE_VERIFY_FAILED|failed to resolve source metadata"
    # After its last try at an index that hangs up or times out, pip says only that no version fits.
    r"|Retry\(total=0,.* after connection broken"
    # A 403 or a 404 is left out, since that is how an index says that it lacks a package.
    r"|\b(40[178]|429) Client Error|\b5\d\d Server Error|too many (408|429|5\d\d) error"
)
_STEP_EXITED = re.compile(r"(did not complete successfully|executor failed running .*): exit code")
_ERROR_LINE = re.compile(
    r"(?i:\b(error|fatal)\b ?:)|^\w*(Error|Exception|Exit)\b|^E: |: not found$"
    r"|undefined reference|cannot find -l|Check failed|what\(\):|^(Aborted|Segmentation fault)"
)


@dataclass(frozen=True)
class Build:
    """The arguments of one `docker build`."""

    context: Path
    cpu: str
    target: str | None = None
    dockerfile: Path | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    online: bool = False  # whether its steps have a network
    secret: Path | None = None  # a file that steps can mount as the secret `network`
    fresh: bool = False  # ignore the build cache
    tag: str | None = None
    output: Path | None = None  # a folder to write the stage's files to, in place of an image
    builder: str | None = None  # of buildx, if not the daemon's own

    def run(self, log: Log) -> str | None:
        """Build, and return the image's config digest if BuildKit printed it."""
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
                has_user_dockerfile=bool(self.dockerfile),
            )
        digests = re.findall(r"(?m)^#\d+ exporting config (sha256:[0-9a-f]{64})", "\n".join(tail))
        return digests[0] if digests else None

    def _command(self) -> list[str]:
        """Return the command line of this build."""
        command = [docker_command()]
        command += ["buildx", "build", f"--builder={self.builder}"] if self.builder else ["build"]
        # The host's network reaches what the host does, also on a daemon with no bridge.
        network = "host" if self.online else "none"
        dockerfile = self.dockerfile or self.context / "Dockerfile"
        command += ["--progress=plain", f"--network={network}", f"--platform=linux/{self.cpu}"]
        command.append(f"--file={dockerfile}")
        command += [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        command += [f"--label={name}={value}" for name, value in self.labels.items()]
        if self.target:
            command.append(f"--target={self.target}")
        if self.tag:
            command.append(f"--tag={self.tag}")
        if self.secret:
            command.append("--secret=" + csv_fields("id=network", f"src={self.secret}"))
        if self.output:
            command.append("--output=" + csv_fields("type=local", f"dest={self.output}"))
        if self.fresh:
            command.append("--no-cache")
        return [*command, str(self.context)]


def csv_fields(*fields: str) -> str:
    """Join fields as Docker's flags expect them: as CSV, so that a path may hold a comma."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()


def failure(
    lines: Iterable[str],
    log: Path,
    *,
    online: bool,
    builder: str | None = None,
    has_user_dockerfile: bool = False,
) -> KmatrixError:
    """Return the error for a failed build, given the last lines of its output.

    Only a BuildError counts against the cell. The other errors blame the machine or the network.
    """
    lines = list(lines)
    see_log = f"see {log}"
    for pattern, cause in _MACHINE_FAULTS.items():
        evidence = next((line for line in lines[-150:] if re.search(pattern, line)), None)
        if evidence:
            where = f" on the builder {builder!r}" if builder else ""
            message = f"the build{where} stopped because {cause}: {evidence[:300]}"
            return MachineError(message, hint=see_log)

    step_exited = any(_STEP_EXITED.search(line) for line in lines[-150:])
    docker_lines = [line for line in lines if line and not line.startswith("#")]
    # Between us and another builder much can go wrong, and only a step's own exit is a verdict.
    if builder and not step_exited:
        message = f"the builder {builder!r} failed: {_docker_reason(docker_lines)}"
        return MachineError(message, hint=see_log)

    output = _step_output(lines)
    offline = [line for line in output[-30:] + lines[-5:] if _OFFLINE.search(line)]
    if online and offline:
        message = f"the build cannot reach a mirror: {offline[0][:300]}"
        return UnreachableError(message, hint=see_log)
    # A local build also needs a step's exit, unless Docker has rejected the user's own Dockerfile.
    if not step_exited and not (has_user_dockerfile and docker_lines):
        return MachineError(f"Docker failed to build: {_docker_reason(docker_lines)}", hint=see_log)

    errors = list(dict.fromkeys(line[:400] for line in output if _ERROR_LINE.search(line)))
    if len(errors) > 4:
        errors = errors[:2] + errors[-2:]
    last_lines = output[-2:] or [line for line in lines if line.strip()][-1:]
    no_wheel = online and any("No matching distribution" in line for line in errors)
    hint = "only wheels are taken; a base's `run` can install an sdist" if no_wheel else ""
    return BuildError("\n".join(errors or last_lines), hint=hint, log=log)


def _docker_reason(docker_lines: list[str]) -> str:
    """Return the last error among Docker's own lines, or else the last of them."""
    errors = [line for line in docker_lines if line.startswith("ERROR")]
    candidates = errors or docker_lines or ["it did not say why"]
    return candidates[-1].removeprefix("ERROR: ")[:500]


def _step_output(lines: list[str]) -> list[str]:
    """Return what the steps printed, without BuildKit's prefix of step number and time."""
    matches = (re.match(r"#\d+ \d+\.\d+ (.*\S)", line) for line in lines)
    return [match[1].strip() for match in matches if match]


def pull(name: str, cpu: str, log: Log) -> None:
    """Pull a base's image by its locked digest, with hints that fit a base."""
    try:
        transfer.pull(Daemon.connect(), name, cpu, log.write)
    except AbsentError as error:
        hint = "`kmatrix lock --update` takes what its tag points to now"
        raise UnreachableError(f"the registry no longer has {name}", hint=hint) from error
    except InputError as error:
        raise InputError(error.message, hint="set the base's `cpu`") from error
