"""An image as a site for the probe."""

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
from kmatrix.resources import DOCKER, hash_files
from kmatrix.store import digest

HANDSHAKE_SECONDS = 60  # see docker/probe/handshake.py


def local_gpus(daemon: Daemon) -> list[gpus.Gpu]:
    if not daemon.data_folder:
        raise UnreachableError("the daemon is on another machine, whose GPUs are not known")
    return gpus.detect()


@dataclass(frozen=True)
class Container:
    stages: StageRunner
    image: Image
    ours: bool = True

    @property
    def probe_settings(self) -> dict[str, Any]:
        facts = {"jobs": self.stages.threads, "workdir": self.image.workdir}
        return facts | {"ours": self.ours, "disposable": True, "handshake": HANDSHAKE_SECONDS}

    def gpus(self) -> list[gpus.Gpu]:
        return local_gpus(self.stages.daemon)

    @contextmanager
    def start(self, launch: protocol.Launch, log: Log) -> Iterator[protocol.Channel]:
        command = ["python3", *launch.flags, "/kmatrix/probe", *launch.arguments]
        files = {f"/kmatrix/{name}": content for name, content in launch.files.items()}
        daemon, image = self.stages.daemon, self.image.id
        with container.run(
            daemon, image, command, files, log, launch.timeout, launch.gpu
        ) as running:
            running.send(b"")
            yield running

    def copy_out(self, paths: Sequence[str], target: Path, wanted: protocol.Wanted) -> None:
        container.copy_out(self.stages.daemon, self.image.id, paths, target, wanted)


def inventory(stages: StageRunner, tag: str, activity: Activity) -> Inventory:
    image = stages.daemon.require(tag)
    name = digest([image.id, hash_files(DOCKER / "probe")])[:24]
    with stages.store.lock("inventory", name):
        if not (facts := stages.store.read_json("inventories", f"{name}.json")):
            job = {"check": "inventory", "archs": [], "owns": [], "timeout": 300}
            with activity.logged(
                "looking into the base", stages.log_path(f"inventory-{name}")
            ) as log:
                answer = protocol.ask(Container(stages, image), job, None, log)
            if not (facts := answer["data"]):
                cause = answer["cases"][0]["reason"]
                raise BuildError(f"the base's Python does not work: {cause}", log=log.path)
            stages.store.write_json("inventories", f"{name}.json", value=facts)
    return Inventory(facts)
