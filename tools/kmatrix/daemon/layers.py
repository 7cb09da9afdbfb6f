"""Images' configs and compressed layers as files, read from one `docker save`."""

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

from kmatrix.daemon.client import Daemon, Image, talking
from kmatrix.daemon.tars import read_tar
from kmatrix.errors import MachineError
from kmatrix.store import file_digest

_CHUNK = 1 << 20
_ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"


@dataclass(frozen=True)
class Saved:
    digest: str
    size: int
    compression: Literal["gzip", "zstd"]


def save(
    daemon: Daemon, images: Mapping[str, Image], folder: Path, known: Mapping[str, str]
) -> dict[str, Saved]:
    """Write each file into `folder`, named by its hash. `images` are by their config's digest.

    Layers are by the digest of their uncompressed bytes. Those in `known`, which gives their
    compressed digests, are left out.
    """
    # Without this, `docker save` of an image that lacks a blob succeeds and leaves its layers out.
    for image in images.values():
        daemon.require(image.id)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        unwanted = {each.removeprefix("sha256:") for each in (*known, *known.values())}
        files = _spool(daemon, images.values(), Path(name), unwanted)
        by_digest = {f"sha256:{path.name}": path for path in files.values()}
        try:
            for entry in json.loads(files["manifest.json"].read_bytes()):
                image = images[f"sha256:{files[entry['Config']].name}"]
                pairs = zip(image.layers, entry["Layers"], strict=True)
                by_digest |= {
                    diff_id: files[member] for diff_id, member in pairs if member in files
                }
            wanted = {each for image in images.values() for each in image.layers} - set(known)
            found = {digest: by_digest[digest] for digest in (*images, *wanted)}
        except (KeyError, ValueError) as error:
            raise MachineError(f"Docker's export of an image lacks {error}") from error
        for config in images:
            found[config].replace(folder / found[config].name)
        return {diff_id: _packed(found[diff_id], folder) for diff_id in sorted(wanted)}


def _spool(
    daemon: Daemon, images: Collection[Image], scratch: Path, unwanted: Collection[str]
) -> dict[str, Path]:
    """Each member, in a file named by its hash. The list of them comes last in the stream."""
    api, files = daemon.api, {}
    url, names = f"{api.base_url}/v{api.api_version}/images/get", [image.id for image in images]
    with (
        talking("export an image"),
        api.get(url, params={"names": names}, stream=True, timeout=None) as response,
    ):
        if not response.ok:
            raise MachineError(f"Docker failed to export an image: {response.text.strip()}")
        try:
            with read_tar(response.iter_content(_CHUNK)) as archive:
                for member in archive:
                    if member.isfile() and PurePosixPath(member.name).name not in unwanted:
                        path = _extracted(archive, member, scratch)
                        if path.name in unwanted:
                            path.unlink()
                        else:
                            files[member.name] = path
        except tarfile.TarError as error:
            raise MachineError(f"Docker's export of an image broke off: {error}") from error
    return files


def _extracted(archive: tarfile.TarFile, member: tarfile.TarInfo, scratch: Path) -> Path:
    source, hashed = archive.extractfile(member), hashlib.sha256()
    assert source
    with (scratch / "member").open("wb") as file:
        while chunk := source.read(_CHUNK):
            hashed.update(chunk)
            file.write(chunk)
    return (scratch / "member").replace(scratch / hashed.hexdigest())


def _packed(path: Path, folder: Path) -> Saved:
    """The containerd store gives layers as a registry had them, and the classic one unpacked."""
    with path.open("rb") as file:
        start, name = file.read(4), path.name
        if not start.startswith((_ZSTD, _GZIP)):
            file.seek(0)
            packed = path.with_name("packed")
            with packed.open("wb") as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) as target:
                shutil.copyfileobj(file, target, _CHUNK)
            path.unlink()
            path, name = packed, file_digest(packed)
    size = path.replace(folder / name).stat().st_size
    return Saved(f"sha256:{name}", size, "zstd" if start == _ZSTD else "gzip")
