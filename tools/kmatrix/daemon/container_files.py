"""Copy files out of a container, as Python inside it would see them: through any links."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import docker.errors

from kmatrix.daemon.client import Daemon
from kmatrix.daemon.tars import read_tar
from kmatrix.host import process


@dataclass(frozen=True)
class ContainerFiles:
    """Copies the files whose names `wanted` accepts, never to outside `target`."""

    daemon: Daemon
    container: str
    target: Path
    wanted: Callable[[str], bool]

    def copy(self, path: str, name: str, links: tuple[str, ...] = ()) -> None:
        """Copy a file or a folder of the container to `name` in the target.

        `links` are the links that led here. One that leads back to any of them is not followed.
        """
        api = self.daemon.api
        chunks, about = process.abandonable(lambda: api.get_archive(self.container, path))
        later = []  # the places and the names of the links below `path`
        with read_tar(chunks) as archive:
            for member in archive:
                process.check_interrupt()
                inner = member.name.lstrip("/").partition("/")[2]
                if ".." in inner.split("/"):
                    continue
                copied = posixpath.normpath(posixpath.join(name, inner))
                if member.issym() or member.islnk():
                    later.append((posixpath.join(path, inner).rstrip("/"), copied))
                elif self.wanted(copied) and (file := archive.extractfile(member)):
                    self._place(copied).write_bytes(file.read())
        real = about["linkTarget"]
        if not real:
            for place, copied in later:
                # A name with a dot is no package, so it is worth a request only if it is wanted.
                if self.wanted(copied) or "." not in posixpath.basename(copied):
                    self.copy(place, copied, links)
        elif not any(PurePosixPath(link).is_relative_to(real) for link in (*links, path)):
            try:
                self.copy(real, name, (*links, path))
            except docker.errors.NotFound:
                self._place(name).symlink_to("a file that the image lacks")  # for readers to report

    def _place(self, name: str) -> Path:
        path = self.target / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
