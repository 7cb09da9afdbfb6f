"""The layers of an image as plain values, and the ones that make a base.

An image is a root image with a list of layers on top, each built on the one before. Nothing here
talks to the daemon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kmatrix.matrix import keys
from kmatrix.matrix.schema import Base

BASES = "kmatrix-base"  # the local repository of every image that is not a finished cell

# The command in docker/steps/ that each target of the Dockerfile runs.
_COMMANDS = {
    "system": "online.sh system.sh",
    "suites": "online.sh suites.sh",
    "base": "online.sh base.sh",
    "resolved": "online.sh resolve.sh",
    "wheel": "wheel.sh",
    "image": "image.sh",
    "warm": "warm.sh",
    "combined": "online.sh combine.sh",
    "engine": "online.sh engine.sh",
    "packages": "online.sh packages.sh",
    "library": "library.sh",
    "stack": "stack.sh",
    "kernels": "kernels.sh",
}


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One target of docker/Dockerfile, with those of its inputs that are known in advance."""

    target: str
    key: str
    doing: str  # for progress and error messages: "building the wheel"
    job: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the lines of files in job/
    variables: Mapping[str, str] = field(default_factory=dict)  # only for the stage's script
    env: Mapping[str, str] = field(default_factory=dict)  # kept in the image
    path: Sequence[str] = ()  # put in front of the image's PATH
    entrypoint: Sequence[str] = ()  # if empty, the image keeps its parent's
    index: str | None = None  # a package index to search beside the host's
    compiles: bool = False  # whether its script needs to know how many compilers to run

    @property
    def command(self) -> str:
        """Return the script that the stage runs, with its arguments."""
        return _COMMANDS[self.target]

    @property
    def has_cache_mount(self) -> bool:
        """Return whether the stage runs a recipe, which gets a folder that outlasts the build."""
        return self.target in ("wheel", "image", "library")

    @property
    def online(self) -> bool:
        """Return whether the stage has a network."""
        return self.command.startswith("online.sh")


@dataclass(frozen=True, kw_only=True)
class ImageLayer:
    """A stage whose result is an image."""

    stage: Stage
    tag: str  # the local tag of that image, where it is kept to build further layers on

    @property
    def key(self) -> str:
        """Return the hash of all that goes into this layer and into those below it."""
        return self.stage.key

    @property
    def is_shared(self) -> bool:
        """Return whether it lies below every library, as a base's layers and an engine's do."""
        return self.stage.target in ("system", "suites", "base", "engine")


def system_tag(base: Base, root: str) -> str:
    """Return the local tag of a base's system layer. `root` is the root image's identity."""
    return f"{BASES}:system-{keys.system_key(base, root)}"


def base_tag(base: Base, root: str, packages: Sequence[str]) -> str:
    """Return the local tag of a finished base whose `pip` resolved to `packages`."""
    return f"{BASES}:base-{keys.base_key(base, root, packages)}"


def system_layers(base: Base, root: str) -> list[ImageLayer]:
    """Return the layer with a base's `apt`, `env` and `path`, or none if the root will do.

    It also gives the distribution's Python a virtual environment, so `pip` alone needs it too.
    """
    installs = bool(base.apt or base.pip)
    if not (installs or base.all_env or base.all_path):
        return []
    job = {"apt.txt": base.apt}
    if base.apt_suites:
        job["suites.txt"] = base.apt_suites
    stage = Stage(
        target="suites" if base.apt_suites else "system",
        key=keys.system_key(base, root),
        doing="installing the base's apt packages" if base.apt else "preparing the base",
        job=job,
        variables={"KMATRIX_EXTENDED": str(int(installs))},
        env=base.all_env,
        path=base.all_path,
    )
    return [ImageLayer(stage=stage, tag=system_tag(base, root))]


def base_layers(base: Base, root: str, packages: Sequence[str]) -> list[ImageLayer]:
    """Return the layers that turn a root image into the finished base. There may be none."""
    layers = system_layers(base, root)
    if base.pip or base.commands:
        commands = {f"run/{number:04}": [each] for number, each in enumerate(base.commands)}
        stage = Stage(
            target="base",
            key=keys.base_key(base, root, packages),
            doing="installing the base's pip packages"
            if base.pip
            else "running the base's commands",
            job=pip_job(base.pip, packages) | commands,
            index=base.index,
        )
        layers.append(ImageLayer(stage=stage, tag=base_tag(base, root, packages)))
    return layers


def pip_job(requirements: Sequence[str], locked: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return the job files that ask pip for `requirements`, at the versions in `locked`."""
    # A `NAME @ URL` line has no version to hold pip to, and its URL has lost any password.
    constraints = [package for package in locked if " @ " not in package]
    return {"requirements.txt": requirements, "constraints.txt": constraints}
