"""An image on its way to a repository: from the daemon, or from the files of an export.

Its layers keep the digests that its published base gives them, whoever compressed them this time.
That is what lets a host that has one pin pull only the top layer of the next.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.catalog.artifacts import decoded
from kmatrix.catalog.published import diff_ids
from kmatrix.daemon import Daemon, Image
from kmatrix.errors import InputError, MachineError
from kmatrix.images.labels import FINGERPRINT
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.registry import Descriptor, Manifest, Repository, digest_of
from kmatrix.registry.images import push_image
from kmatrix.registry.manifest import GZIP, IMAGE_CONFIG, image_manifest
from kmatrix.store import Store

Layers = Mapping[str, Descriptor]  # by the digest of their uncompressed bytes
Say = Callable[[str], None]


@dataclass(frozen=True)
class DaemonImage:
    daemon: Daemon
    image: Image
    config: str
    store: Store  # has room for the layers if `docker push` fails

    def upload(self, repo: Repository, tag: str, shared: Layers, say: Say) -> Manifest:
        if isinstance(repo, DryRunRepository):
            return self._pretend(repo, tag)
        digest = push_image(self.daemon, self.image, repo, tag, shared, self.store, say)
        pushed = repo.image(digest, self.image.cpu)
        if pushed.config.digest != self.config:
            found = pushed.config.digest
            raise MachineError(f"Docker pushed the image {found}, not the tested {self.config}")
        pairs = zip(self.image.layers, pushed.layers, strict=True)
        layers = [shared.get(diff_id, own) for diff_id, own in pairs]
        if [each.digest for each in layers] != [each.digest for each in pushed.layers]:
            pushed = image_manifest(pushed.config, layers)
        if pushed.digest != digest:
            repo.put_manifest(pushed, tag)
        return pushed

    def _pretend(self, repo: DryRunRepository, tag: str) -> Manifest:
        repo.blobs[self.config] = json.dumps({"config": {"Labels": self.image.labels}}).encode()
        repo.put_manifest(
            manifest := image_manifest(Descriptor(IMAGE_CONFIG, self.config, 0), ()), tag
        )
        return manifest


@dataclass(frozen=True)
class ExportedImage:
    blobs: Path
    config: str
    layers: Layers  # those that the repository lacked when it was exported

    def path(self, digest: str) -> Path:
        return self.blobs / digest.removeprefix("sha256:")

    def check(self, fingerprint: str) -> None:
        labels = (self._settings()[1].get("config") or {}).get("Labels") or {}
        if labels.get(FINGERPRINT) != fingerprint:
            raise _damaged(self.path(self.config), f"it is not the image of {fingerprint}")

    def upload(self, repo: Repository, tag: str, shared: Layers, say: Say) -> Manifest:
        raw, settings = self._settings()
        layers = [shared.get(each) or self._send(repo, each, say) for each in diff_ids(settings)]
        manifest = image_manifest(repo.put_blob(raw, IMAGE_CONFIG), layers)
        repo.put_manifest(manifest, tag)
        return manifest

    def _settings(self) -> tuple[bytes, dict[str, Any]]:
        raw = self._file(self.config).read_bytes()
        if digest_of(raw) != self.config or not isinstance(settings := decoded(raw), dict):
            raise _damaged(self.path(self.config), "its digest is not the tested image's")
        return raw, settings

    def _send(self, repo: Repository, diff_id: str, say: Say) -> Descriptor:
        if not (layer := self.layers.get(diff_id)):
            message = (
                f"{self.blobs.parent} leaves out the base's layers, and {repo.name} lacks them"
            )
            raise InputError(message, hint="export again, with this repository or with none")
        path = self._file(layer.digest)
        if layer.media_type == GZIP and _unpacked_digest(path) != diff_id:
            raise _damaged(path, "it is not the tested image's layer")
        say(f"{layer.digest[:19]}: {layer.size / 1e6:.0f} MB")
        if (sent := repo.put_blob(path, layer.media_type)).digest != layer.digest:
            raise _damaged(path, "its digest has changed")
        return sent

    def _file(self, digest: str) -> Path:
        if not (path := self.path(digest)).is_file():
            raise _damaged(path, "there is no such file")
        return path


ImageSource = DaemonImage | ExportedImage


def _unpacked_digest(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return ""


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the export is damaged: {cause}", hint="export it again")
