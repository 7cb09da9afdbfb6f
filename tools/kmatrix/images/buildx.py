"""Compile wheels on a buildx builder other than the daemon's own.

Such a builder cannot see the daemon's images, so it gets them through a registry.
"""

import re
from dataclasses import dataclass, field

from kmatrix.daemon import Daemon, Image, dial, transfer
from kmatrix.daemon.command import docker_command
from kmatrix.errors import InputError, MachineError, UnreachableError
from kmatrix.host import process
from kmatrix.once import Once
from kmatrix.registry import Repository
from kmatrix.registry.images import push_image
from kmatrix.store import Store

_RUNNING = ("Status", "running")


@dataclass(frozen=True)
class BuildxBuilder:
    """A running buildx builder, and the repository that it pulls its base images from."""

    name: str
    repository: Repository
    cpus: frozenset[str]  # that it can build for
    at_once: int = 1  # how many cells share it
    once: Once = field(default_factory=Once)

    @classmethod
    def find(cls, name: str, repository: str | None, at_once: int) -> "BuildxBuilder | None":
        """Return the named builder, after starting it if need be. None means the daemon's own."""
        docker = docker_command()
        if not process.run([docker, "buildx", "version"], timeout=60).ok:
            raise MachineError("--builder needs buildx", hint="install Docker's docker-buildx")
        facts = _inspect(docker, name)
        if ("Driver", "docker") in facts:
            if name not in ("default", dial.context_name()):
                hint = f"DOCKER_CONTEXT={name} builds and verifies there"
                raise InputError(f"the builder {name!r} is another Docker daemon's", hint=hint)
            return None
        if not repository:
            hint = "set `repository` in the matrix, or KMATRIX_REPOSITORY"
            raise InputError(f"the builder {name!r} gets its bases through a registry", hint=hint)
        if _RUNNING not in facts and ("Driver", "remote") not in facts:
            facts = _inspect(docker, name, "--bootstrap")
        if _RUNNING not in facts:
            cause = next((value for key, value in facts if key == "Error"), "it is not running")
            raise MachineError(f"the builder {name!r} cannot be reached: {cause}")
        platforms = " ".join(value for key, value in facts if key == "Platforms")
        cpus = frozenset(re.findall(r"linux/(\w+)", platforms))
        return cls(name, Repository.open(repository, push=True), cpus, at_once)

    def share(
        self, daemon: Daemon, image: Image, config: str, store: Store, say: transfer.LineHandler
    ) -> str:
        """Push an image unless the repository has it, and return its name there, by digest."""
        if image.cpu not in self.cpus:
            raise UnreachableError(f"the builder {self.name!r} does not build for {image.cpu}")
        repository = self.repository
        tag = f"parent-{config.removeprefix('sha256:')[:12]}"

        def push_if_missing() -> str:
            there = repository.find(tag)
            if there and repository.image(there, image.cpu).config.digest == config:
                return repository.at(there.digest)
            return repository.at(push_image(daemon, image, repository, tag, {}, store, say))

        return self.once(config, push_if_missing)


def _inspect(docker: str, name: str, *flags: str) -> list[tuple[str, str]]:
    """Return the KEY: VALUE lines of `buildx inspect`. A key comes again for each node."""
    done = process.run([docker, "buildx", "inspect", *flags, "--", name], timeout=600)
    if re.search(r"no builder .* found|invalid name", done.stderr):
        raise InputError(f"there is no builder {name!r}", hint="`docker buildx ls` lists them")
    complaint = [] if done.ok else [("Error", done.stderr.rpartition("\n")[2])]
    return re.findall(r"(?m)^(\w+): +(.*)$", done.text) + complaint
