"""Send the probe and a job to a container or a local Python, and read the probe's answers.

The probe is docker/probe. It prints each answer as a marked line of JSON, and exits when its input
closes. While it runs an engine, it also asks for the entries of the kernel store.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kmatrix.errors import BuildError, InputError, MachineError
from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Log
from kmatrix.probe_client import kernel_store
from kmatrix.resources import Files, below, shipped
from kmatrix.store import Store

_RESULT_MARKER = b"KMATRIX-RESULT "
# Chooses the files to copy. It gets the path that is being copied, and a file's name starting with
# that path's last part: ("/site/vllm", "vllm/envs.py").
Wanted = Callable[[str, str], bool]


@dataclass(frozen=True)
class Setup:
    """What a job gets beside its recipe and its GPU."""

    probe: Files | None = None  # those of the probe's own files that it may use; by default all
    files: Files = field(default_factory=dict)  # more, by their paths beside the probe's folder
    more_gpus: Sequence[Gpu] = ()  # for an engine's other ranks
    read_only: bool = False  # in a container, only /tmp and /dev/shm can be written


_USUAL = Setup()


@dataclass(frozen=True)
class Launch:
    """Everything that an `Environment` needs to start the probe."""

    flags: Sequence[str]  # Python's
    arguments: Sequence[str]  # the probe's
    files: Mapping[str, bytes]  # by relative path; the probe is the folder `probe`
    timeout: float
    gpus: Sequence[Gpu]
    read_only: bool = False


class Channel(Protocol):
    """The input and output of a running probe, which also ends if kmatrix is killed."""

    def send(self, line: bytes) -> None:
        """Write a line to its input."""

    def read(self) -> bytes | None:
        """Return the next line of its output, or None at the end. Raises TimeoutError."""

    def fetch(self, folder: str, target: Path) -> None:
        """Copy the plain files below one of its folders to `target`."""


class Environment(Protocol):
    """A place where the probe can run: an image, or a Python of this host."""

    @property
    def probe_settings(self) -> dict[str, Any]:
        """The entries that it adds to every job. They are not part of any record's key."""

    @property
    def store(self) -> Store:
        """The store that keeps the kernels which are compiled there."""

    @property
    def notes(self) -> Sequence[str]:
        """What every result from this place must say."""

    def gpus(self) -> list[Gpu]:
        """Return the GPUs that the probe can be given. Raises UnreachableError if not known."""

    def start(self, launch: Launch, log: Log) -> AbstractContextManager[Channel]:
        """Run the probe for the length of a `with` block, with its standard error in `log`."""

    def copy_out(self, paths: Sequence[str], target: Path, wanted: Wanted) -> None:
        """Copy the wanted files of each path into `target`, below that path's last part."""


@dataclass(frozen=True)
class Probe:
    """A running probe."""

    channel: Channel
    log: Log
    kernels: kernel_store.KernelStore | None = None

    def answer(self) -> dict[str, Any]:
        """Wait for the probe's next answer, and return it.

        Raises BuildError if none comes, MachineError if it reports a fault of the machine, and
        InputError if it reports a mistake of the user's.
        """
        try:
            answer = dict(json.loads(self._read_marked_line()))
        except TimeoutError as error:
            raise self._no_result(str(error)) from error
        except (ValueError, TypeError) as error:
            last_line = self.log.path.read_text("utf-8").strip().rpartition("\n")[2]
            raise self._no_result(last_line or "it printed nothing") from error
        if fault := answer.get("fault"):
            raise MachineError(str(fault), hint=f"see {self.log.path}")
        if mistake := answer.get("mistake"):
            raise InputError(str(mistake))
        if self.kernels and isinstance(answer.get("data"), dict):
            answer["data"]["kernel_store"] = self.kernels.counts
        return answer

    def _read_marked_line(self) -> bytes:
        """Return the next marked line without its marker, or b"" if the output ends first."""
        for line in iter(self.channel.read, None):
            if line.startswith(_RESULT_MARKER):
                return line.removeprefix(_RESULT_MARKER)
            if self.kernels and line.startswith(kernel_store.MARKER):
                self.channel.send(self.kernels.reply(line.removeprefix(kernel_store.MARKER)))
        return b""

    def _no_result(self, cause: str) -> BuildError:
        return BuildError(f"the probe gave no result: {cause}", log=self.log.path)


def ask(
    environment: Environment,
    job: dict[str, Any],
    recipe: Files,
    log: Log,
    gpu: Gpu | None = None,
    setup: Setup = _USUAL,
) -> dict[str, Any]:
    """Run one job, and return the probe's answer."""
    with started(environment, job, recipe, log, gpu, setup) as running:
        return running.answer()


@contextmanager
def started(
    environment: Environment,
    job: dict[str, Any],
    recipe: Files,
    log: Log,
    gpu: Gpu | None = None,
    setup: Setup = _USUAL,
    *,
    rounds: bool = False,
) -> Iterator[Probe]:
    """Run the probe on a job and a recipe's files, for the length of a `with` block.

    With `rounds` it runs no check. It answers once the kernels are compiled, and then with a round
    of timings for each line that it is sent.
    """
    settings = environment.probe_settings
    files = below("probe", setup.probe or shipped("probe")) | below("recipe", recipe)
    files |= setup.files
    gpus = [gpu, *setup.more_gpus] if gpu else []
    gpu_entry = _describe_gpus(gpus, in_container=settings["disposable"]) if gpus else None
    has_store = (kernel_store.is_offered(job["check"]) or "reuse" in job) and not gpus
    entries = {"gpu": gpu_entry, "kernel_store": has_store}
    files["job.json"] = json.dumps(settings | job | entries).encode()
    launch = Launch(
        # -I and -S let the supervisor start even where a .pth file or PYTHONPATH is broken. Timing
        # has no supervisor, and imports torch itself.
        flags=["-B"] if rounds else ["-I", "-S", "-B"],
        arguments=["--benchmark"] if rounds else [],
        files=files,
        timeout=job["timeout"] * 100,  # each case has its own limit; this is for the whole probe
        gpus=gpus,
        read_only=setup.read_only,
    )
    with environment.start(launch, log) as channel:
        kernels = kernel_store.KernelStore(environment.store, log) if has_store else None
        yield Probe(channel, log, kernels)


def _describe_gpus(gpus: Sequence[Gpu], *, in_container: bool) -> dict[str, Any]:
    """Return the job's `gpu` entry, with the variable that selects the GPUs if one is needed."""
    gpu = gpus[0]
    # An NVIDIA container is given only these GPUs. Anywhere else all are visible.
    sees_all = gpu.platform == "rocm" or not in_container
    return asdict(gpu) | {
        "variable": gpu.variable if sees_all else None,
        "indexes": ",".join(str(each.index) for each in gpus),
        "count": len(gpus),
    }
