"""Connect to the Docker daemon, and inspect and tag its images."""

import os
import re
import tarfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import docker
import docker.errors
import requests
import urllib3.exceptions
from docker.utils.socket import SocketError
from packaging.version import Version

from kmatrix.daemon import content, dial
from kmatrix.errors import InputError, MachineError, UnreachableError
from kmatrix.host import process

_SECONDS = 600  # removing or starting a large image is slow on some storage drivers
_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_OLDEST_API, _NEWEST_API = "1.41", "1.51"  # Docker 20.10 and 28; 1.53 has no BuildCache in df
_CONTAINERD_SETTINGS = Path("/etc/containerd/config.toml")
# How Docker's versions and stores say that a registry has no such image.
ABSENT = re.compile(
    r"(manifest|name) unknown|(manifest for|artifact|repository) \S+ not found|: not found\b"
)


@dataclass(frozen=True)
class Image:
    """A local image, as `docker inspect` describes it."""

    id: str
    cpu: str
    user: str
    workdir: str
    labels: dict[str, str]
    tags: tuple[str, ...]
    digests: tuple[str, ...]  # NAME@sha256:HEX
    layers: tuple[str, ...]
    is_config: bool  # the id is the config's digest; in the containerd store it is a manifest's
    triggers: tuple[str, ...] = ()  # its ONBUILD instructions

    @property
    def is_complete(self) -> bool:
        """Whether the daemon has every layer's blob, which it needs to build on or save the image.

        A pull into the containerd store skips the blob of a layer that is already unpacked, for
        example from an image that compressed it differently (moby/moby#49473). The image runs,
        but Docker then reports no architecture, layers, labels or user for it.
        """
        return self.is_config or bool(self.cpu or self.layers)


# How a call fails, and how a stream does when the daemon goes away in the middle of it.
_FAULTS = (docker.errors.DockerException, requests.RequestException, ConnectionError)
_STREAM_FAULTS = (SocketError, tarfile.ReadError, urllib3.exceptions.HTTPError)


@contextmanager
def docker_errors(action: str) -> Iterator[None]:
    """Turn the SDK's exceptions into a MachineError: "Docker failed to `action`"."""
    try:
        yield
    except (*_FAULTS, *_STREAM_FAULTS) as error:
        cause = getattr(error, "explanation", None) or error
        raise MachineError(f"Docker failed to {action}: {cause}") from error


def _api_version(version: dict[str, Any]) -> str:
    """Return the API version to use, given the daemon's reply to `docker version`.

    It is not simply the daemon's newest, which may have dropped fields that we read.
    """
    if any("Podman" in part["Name"] for part in version.get("Components", ())):
        raise MachineError("this socket is Podman's, which has no BuildKit", hint="use Docker")
    if "ApiVersion" not in version:
        raise MachineError("this socket is not Docker's", hint="check DOCKER_HOST")
    if Version(version["ApiVersion"]) < Version(_OLDEST_API):
        raise MachineError(f"Docker {version['Version']} is too old", hint="use 20.10 or later")
    known = min(version["ApiVersion"], _NEWEST_API, key=Version)
    return str(max(known, version.get("MinAPIVersion", known), key=Version))


def _containerd_root() -> Path:
    """Return the folder in which the system's containerd keeps its data."""
    with suppress(OSError, ValueError):
        root = tomllib.loads(_CONTAINERD_SETTINGS.read_text()).get("root")
        if root:
            return Path(root)
    return Path("/var/lib/containerd")


@dataclass(frozen=True, eq=False)
class Daemon:
    """A connection to a Docker daemon, with its `docker info`."""

    api: docker.APIClient
    info: dict[str, Any]

    @classmethod
    def connect(cls) -> "Daemon":
        """Connect to the daemon that the docker command would use."""
        try:
            version = dial.client(_OLDEST_API).version(api_version=False)
            api = dial.client(_api_version(version))
            info = api.info()
        except (docker.errors.DockerException, requests.RequestException) as error:
            hint = "start Docker, or point DOCKER_HOST at it"
            if "Permission" in str(error):
                hint = "join the `docker` group, or use rootless Docker"
            elif os.environ.get("DOCKER_HOST", "").startswith("ssh://"):
                hint = "`docker version` shows what ssh says"
            message = f"the Docker daemon cannot be reached: {error}"
            raise MachineError(message, hint=hint) from error
        api.timeout = _SECONDS
        return cls(api, info)

    @property
    def version(self) -> str:
        """The version of Docker that it runs."""
        return str(self.info["ServerVersion"])

    @property
    def cpu(self) -> str:
        """Its CPU architecture as images name it, such as amd64."""
        return _ARCHES.get(self.info["Architecture"], str(self.info["Architecture"]))

    @property
    def _has_containerd_store(self) -> bool:
        return "containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def data_folder(self) -> Path | None:
        """The folder that holds the images, or None if it is not on this machine."""
        folder = Path(self.info["DockerRootDir"])
        address = (self.info.get("Containerd") or {}).get("Address")
        # The system's containerd keeps them in a place of its own, whatever `data-root` says.
        if self._has_containerd_store and address == "/run/containerd/containerd.sock":
            folder = _containerd_root()
        is_local = self.api.base_url == "http+docker://localhost"
        return folder if is_local and folder.parent.is_dir() else None

    @property
    def has_bridge(self) -> bool:
        """Whether it has a bridge network. If not, a step has the host's network or none."""
        with docker_errors("list networks"):
            networks = self.api.networks(names=["bridge"])
        return any(network["Name"] == "bridge" for network in networks)

    def image(self, name: str) -> Image | None:
        """Return the local image with this name or id, or None if there is none."""
        with docker_errors(f"inspect {name}"):
            try:
                found = self.api.inspect_image(name)
            except docker.errors.NotFound:
                return None
        config = found.get("Config") or {}
        return Image(
            id=found["Id"],
            cpu=found.get("Architecture", ""),
            user=config.get("User") or "",
            workdir=config.get("WorkingDir") or "",
            labels=config.get("Labels") or {},
            tags=tuple(found.get("RepoTags") or ()),
            digests=tuple(found.get("RepoDigests") or ()),
            layers=tuple(found["RootFS"].get("Layers") or ()),
            is_config=not self._has_containerd_store,
            triggers=tuple(config.get("OnBuild") or ()),
        )

    def require(self, name: str) -> Image:
        """Return an image that must be there, with all its layers."""
        image = self.image(name)
        if not image:
            raise MachineError(f"the image {name} was removed while we used it", hint="run again")
        if not image.is_complete:
            names = " ".join(image.tags) if name == image.id and image.tags else name
            raise MachineError(
                f"Docker's containerd store lacks layer blobs of {names}, "
                "since a pull skips the layers that another image has unpacked",
                hint=f"`docker rmi {names}` and run again: kmatrix's own pull fetches those too",
            )
        return image

    def history(self, image: Image) -> list[str]:
        """Return the instructions that made an image, the newest first."""
        with docker_errors(f"read the history of {image.id}"):
            return [step["CreatedBy"] for step in self.api.history(image.id) or ()]

    def tags(self, pattern: str) -> list[str]:
        """Return the local tags that match a glob such as `kmatrix:*`."""
        with docker_errors("list images"):
            images = self.api.images(filters={"reference": pattern})
        names = (tag for image in images for tag in image.get("RepoTags") or ())
        return sorted(tag for tag in names if fnmatchcase(tag, pattern))

    def tag(self, image: Image, name: str) -> None:
        """Point REPOSITORY:TAG at an image, moving it from any other."""
        if name not in image.tags:
            with docker_errors(f"tag {name}"):
                repository, _, tag = name.rpartition(":")
                process.abandonable(lambda: self.api.tag(image.id, repository, tag, force=True))

    def untag(self, name: str) -> bool:
        """Remove a tag, and with its last tag the image. Return False if it is in use."""
        with docker_errors(f"remove {name}"):
            try:
                self.api.remove_image(name)
            except docker.errors.APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return bool(error.status_code == 404)
        return True

    def registry_digest(self, name: str) -> str:
        """Return the digest that a name points to in its registry now, without a pull."""
        try:
            found = process.abandonable(lambda: self.api.inspect_distribution(name))
            return str(found["Descriptor"]["digest"])
        except docker.errors.APIError as error:
            cause = " ".join(str(error.explanation).split())
            if ABSENT.search(cause):
                raise InputError(f"the registry has no image {name}") from error
            raise UnreachableError(f"{name} cannot be reached: {cause}") from error
        except requests.ConnectionError as error:  # to the daemon: the registry may be fine
            raise MachineError(f"Docker failed to look up {name}: {error}") from error
        except (docker.errors.DockerException, requests.RequestException) as error:
            raise UnreachableError(f"{name} cannot be reached: {error}") from error

    def config_digest(self, image: Image) -> str:
        """Return the digest of the image's config. Unlike its id, it is the same in every store."""
        if image.is_config:
            return image.id
        with docker_errors(f"read the manifest of {image.id}"):
            return content.config_digest(self.api, image.id, image.cpu)
