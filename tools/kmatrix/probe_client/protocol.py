"""Send docker/probe to a site, a container or a Python of this host's, and read its answers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from kmatrix.errors import BuildError, InputError, MachineError
from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Log
from kmatrix.resources import DOCKER, list_files

_MARKER = b"KMATRIX-RESULT "
Wanted = Callable[[str, str], bool]  # given a path, and a file's name from that path's last part


@dataclass(frozen=True)
class Launch:
    flags: Sequence[str]  # Python's
    arguments: Sequence[str]  # the probe's
    files: Mapping[str, bytes]
    timeout: float
    gpu: Gpu | None


class Channel(Protocol):
    """A running probe. It ends when its input closes, so also when we are killed."""

    def send(self, line: bytes) -> None: ...

    def read(self) -> bytes | None:
        """The next line of its output; None at the end, or TimeoutError."""

    def fetch(self, folder: str, target: Path) -> None:
        """Copy the plain files below one of its folders."""


class Environment(Protocol):
    @property
    def probe_settings(self) -> dict[str, Any]:
        """What the probe needs to know of this site. No record's key holds it."""

    def gpus(self) -> list[Gpu]:
        """Those that it can be given. UnreachableError if that cannot be known."""

    def start(self, launch: Launch, log: Log) -> AbstractContextManager[Channel]: ...

    def copy_out(self, paths: Sequence[str], target: Path, wanted: Wanted) -> None: ...


@dataclass(frozen=True)
class Probe:
    channel: Channel
    log: Log

    def answer(self) -> dict[str, Any]:
        """If it gives none, the reason is a BuildError."""
        try:
            line = self.channel.read()
            while line is not None and not line.startswith(_MARKER):
                line = self.channel.read()
            answer = dict(json.loads((line or b"").removeprefix(_MARKER)))
        except (TimeoutError, ValueError, TypeError) as error:
            last = self.log.path.read_text("utf-8").strip().rpartition("\n")[2]
            cause = error if isinstance(error, TimeoutError) else last or "it printed nothing"
            raise BuildError(f"the probe gave no result: {cause}", log=self.log.path) from error
        if fault := answer.get("fault"):
            raise MachineError(str(fault), hint=f"see {self.log.path}")
        if mistake := answer.get("mistake"):
            raise InputError(str(mistake))
        return answer


@contextmanager
def started(
    site: Environment,
    job: dict[str, Any],
    recipe: Path | None,
    log: Log,
    gpu: Gpu | None = None,
    *,
    rounds: bool = False,
) -> Iterator[Probe]:
    shipped = {f"probe/{name}": path for name, path in list_files(DOCKER / "probe").items()}
    shipped |= {f"recipe/{n}": path for n, path in (list_files(recipe) if recipe else {}).items()}
    files = {name: path.read_bytes() for name, path in shipped.items()}
    # An NVIDIA container is given one GPU. Anywhere else all are in sight, and a variable chooses.
    chosen = gpu and (gpu.platform == "rocm" or not site.probe_settings["disposable"])
    given = gpu and asdict(gpu) | {"variable": gpu.variable if chosen else None}
    files["job.json"] = json.dumps(site.probe_settings | job | {"gpu": given}).encode()
    # -I and -S: the supervisor must start even where a .pth file or PYTHONPATH is broken.
    flags, arguments = (["-B"], ["--benchmark"]) if rounds else (["-I", "-S", "-B"], [])
    limit = job["timeout"] * 100  # each case has its own; this one is for the supervisor
    with site.start(Launch(flags, arguments, files, limit, gpu), log) as channel:
        yield Probe(channel, log)


def ask(
    site: Environment, job: dict[str, Any], recipe: Path | None, log: Log, gpu: Gpu | None = None
) -> dict[str, Any]:
    with started(site, job, recipe, log, gpu) as probe:
        return probe.answer()
