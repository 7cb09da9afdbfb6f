"""Save images' configs and compressed layers as files, from one `docker save`."""

import gzip
import hashlib
import json
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from kmatrix.daemon.client import Daemon, Image, docker_errors
from kmatrix.daemon.tars import read_tar
from kmatrix.errors import MachineError
from kmatrix.store import file_digest

_CHUNK = 1 << 20
_ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"


@dataclass(frozen=True)
class SavedLayer:
    """A compressed layer in a file that is named by its digest."""

    digest: str
    size: int
    compression: Literal["gzip", "zstd"]


def save(
    daemon: Daemon, images: Mapping[str, Image], folder: Path, known: Mapping[str, str]
) -> dict[str, SavedLayer]:
    """Write the configs and layers of images into `folder`, each named by its hash.

    `images` is keyed by config digest. The result is keyed by diff id, which is the digest of a
    layer's uncompressed bytes. `known` maps the diff ids of layers to leave out to their compressed
    digests.
    """
    # Without this, `docker save` of an image that lacks a blob succeeds and leaves its layers out.
    for image in images.values():
        daemon.require(image.id)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        unwanted = {digest.removeprefix("sha256:") for digest in (*known, *known.values())}
        files = _spool(daemon, images.values(), Path(name), unwanted)
        by_digest = {f"sha256:{path.name}": path for path in files.values()}
        try:
            for entry in json.loads(files["manifest.json"].read_bytes()):
                image = images[f"sha256:{files[entry['Config']].name}"]
                for diff_id, member in zip(image.layers, entry["Layers"], strict=True):
                    if member in files:
                        by_digest[diff_id] = files[member]
            wanted = {layer for image in images.values() for layer in image.layers} - set(known)
            found = {digest: by_digest[digest] for digest in (*images, *wanted)}
        except (KeyError, ValueError) as error:
            raise MachineError(f"Docker's export of an image lacks {error}") from error
        for config in images:
            found[config].replace(folder / found[config].name)
        return {diff_id: _compress_into(found[diff_id], folder) for diff_id in sorted(wanted)}


def _spool(
    daemon: Daemon, images: Collection[Image], scratch: Path, unwanted: Collection[str]
) -> dict[str, Path]:
    """Extract the images' export, and return the path of each member by its name.

    Members go to disk first, because the manifest that says what they are comes last in the stream.
    """
    api = daemon.api
    url = f"{api.base_url}/v{api.api_version}/images/get"
    names = [image.id for image in images]
    files = {}
    with (
        docker_errors("export an image"),
        api.get(url, params={"names": names}, stream=True, timeout=None) as response,
    ):
        if not response.ok:
            raise MachineError(f"Docker failed to export an image: {response.text.strip()}")
        try:
            with read_tar(response.iter_content(_CHUNK)) as archive:
                for member in archive:
                    if not member.isfile() or PurePosixPath(member.name).name in unwanted:
                        continue
                    path = _extract(archive, member, scratch)
                    if path.name in unwanted:  # older daemons do not name a member by its hash
                        path.unlink()
                    else:
                        files[member.name] = path
        except tarfile.TarError as error:
            raise MachineError(f"Docker's export of an image broke off: {error}") from error
    return files


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, scratch: Path) -> Path:
    """Write a member to a file that is named by its hash, and return the path."""
    hashed = hashlib.sha256()
    source = archive.extractfile(member)
    assert source
    with (scratch / "member").open("wb") as file:
        while chunk := source.read(_CHUNK):
            hashed.update(chunk)
            file.write(chunk)
    return (scratch / "member").replace(scratch / hashed.hexdigest())


def _compress_into(path: Path, folder: Path) -> SavedLayer:
    """Move a layer into `folder`, compressing it first if it is not compressed.

    The containerd store exports layers as a registry had them, and the classic store uncompressed.
    """
    with path.open("rb") as file:
        magic = file.read(4)
        name = path.name
        if not magic.startswith((_ZSTD, _GZIP)):
            file.seek(0)
            packed = path.with_name("packed")
            with packed.open("wb") as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) as target:
                shutil.copyfileobj(file, target, _CHUNK)
            path.unlink()
            path, name = packed, file_digest(packed)
    size = path.replace(folder / name).stat().st_size
    return SavedLayer(f"sha256:{name}", size, "zstd" if magic == _ZSTD else "gzip")
