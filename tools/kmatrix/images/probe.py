"""Run the probe in a container of an image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.daemon import Daemon, Image, container
from kmatrix.errors import BuildError, UnreachableError
from kmatrix.host import gpus
from kmatrix.host.log import Activity, Log
from kmatrix.images.inventory import Inventory
from kmatrix.images.stages import StageRunner
from kmatrix.probe_client import protocol
from kmatrix.resources import hashes, shipped
from kmatrix.store import Store, digest

HANDSHAKE_SECONDS = 60  # see docker/probe/handshake.py


def local_gpus(daemon: Daemon) -> list[gpus.Gpu]:
    """Return the GPUs of the daemon's machine. Raise UnreachableError if that is not this one."""
    if not daemon.data_folder:
        raise UnreachableError("the daemon is on another machine, whose GPUs are not known")
    return gpus.detect()


@dataclass(frozen=True)
class Container:
    """An image as the probe's `Environment`. Each start of the probe gets a new container."""

    stages: StageRunner
    image: Image
    ours: bool = True  # whether kmatrix built the image

    @property
    def probe_settings(self) -> dict[str, Any]:
        """Return the entries that it adds to every job."""
        return {
            "jobs": self.stages.threads,
            "workdir": self.image.workdir,
            "ours": self.ours,
            "disposable": True,
            "handshake": HANDSHAKE_SECONDS,
        }

    @property
    def store(self) -> Store:
        """Return the store that keeps the kernels which its containers compile."""
        return self.stages.store

    @property
    def notes(self) -> list[str]:
        """Return nothing, since a container always gives a check what it should have."""
        return []

    def gpus(self) -> list[gpus.Gpu]:
        """Return the GPUs that a container can be given."""
        return local_gpus(self.stages.daemon)

    @contextmanager
    def start(self, launch: protocol.Launch, log: Log) -> Iterator[protocol.Channel]:
        """Run the probe for the length of a `with` block, with its standard error in `log`."""
        command = ["python3", *launch.flags, "/kmatrix/probe", *launch.arguments]
        files = {f"/kmatrix/{name}": content for name, content in launch.files.items()}
        daemon, image = self.stages.daemon, self.image.id
        # The probe's own folder is among them, because Docker cannot copy it in otherwise.
        writable = ["/kmatrix", "/tmp"] if launch.read_only else None
        with container.run(
            daemon, image, command, files, log, launch.timeout, launch.gpus, writable
        ) as running:
            running.send(b"")  # the handshake
            yield running

    def copy_out(self, paths: Sequence[str], target: Path, wanted: protocol.Wanted) -> None:
        """Copy the wanted files under each of the image's `paths` into `target`."""
        container.copy_out(self.stages.daemon, self.image.id, paths, target, wanted)


def inventory(stages: StageRunner, tag: str, activity: Activity) -> Inventory:
    """Return what an image's Python has installed. The store keeps the answer for next time."""
    image, store = stages.daemon.require(tag), stages.store
    name = digest([image.id, hashes(shipped("probe"))])[:24]
    with store.lock("inventory", name):
        store.shared("inventories", f"{name}.json")  # another machine may have looked already
        facts = store.read_json("inventories", f"{name}.json")
        if not facts:
            log_path = stages.log_path(f"inventory-{name}")
            with activity.logged("looking into the base", log_path) as log:
                facts = _ask_for_inventory(Container(stages, image), log)
            store.write_json("inventories", f"{name}.json", value=facts)
    return Inventory(facts)


def _ask_for_inventory(environment: Container, log: Log) -> dict[str, Any]:
    """Run the probe's inventory. Raise BuildError if the image's Python cannot complete it."""
    job = {"check": "inventory", "archs": [], "owns": [], "timeout": 300}
    answer = protocol.ask(environment, job, {}, log)
    if not answer["data"]:
        cause = answer["cases"][0]["reason"]
        raise BuildError(f"the base's Python does not work: {cause}", log=log.path)
    return dict(answer["data"])
