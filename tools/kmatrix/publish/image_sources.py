"""Upload an image from the daemon, or from the files of an export.

Its layers keep the digests that its published base gives them, whoever compressed them this time.
That is what lets a host that has one pin pull only the top layer of the next.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.catalog.artifacts import parse_json
from kmatrix.catalog.published import diff_ids
from kmatrix.daemon import Daemon, Image
from kmatrix.daemon.transfer import LineHandler
from kmatrix.errors import InputError, MachineError
from kmatrix.images.labels import FINGERPRINT
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.registry import Descriptor, Manifest, Repository, digest_of
from kmatrix.registry.images import push_image
from kmatrix.registry.manifest import GZIP, IMAGE_CONFIG, image_manifest
from kmatrix.store import Store

Layers = Mapping[str, Descriptor]  # by diff id, the digest of a layer's uncompressed bytes


@dataclass(frozen=True)
class DaemonImage:
    """An image in the local daemon."""

    daemon: Daemon
    image: Image
    config: str  # its config digest
    store: Store  # has room for the layers if `docker push` fails

    def upload(self, repo: Repository, tag: str, shared: Layers, on_line: LineHandler) -> Manifest:
        """Push the image to a tag, and return its manifest. `shared` has its base's layers."""
        if isinstance(repo, DryRunRepository):
            return self._simulate_upload(repo, tag)
        digest = push_image(self.daemon, self.image, repo, tag, shared, self.store, on_line)
        manifest = repo.image(digest, self.image.cpu)
        if manifest.config.digest != self.config:
            pushed = manifest.config.digest
            raise MachineError(f"Docker pushed the image {pushed}, not the tested {self.config}")
        pairs = zip(self.image.layers, manifest.layers, strict=True)
        layers = [shared.get(diff_id, own) for diff_id, own in pairs]
        if [layer.digest for layer in layers] != [layer.digest for layer in manifest.layers]:
            manifest = image_manifest(manifest.config, layers)
        if manifest.digest != digest:  # Docker pushed an index, or compressed a shared layer anew
            repo.put_manifest(manifest, tag)
        return manifest

    def _simulate_upload(self, repo: DryRunRepository, tag: str) -> Manifest:
        """Store a stand-in with the image's digest and labels, and with no layers."""
        repo.blobs[self.config] = json.dumps({"config": {"Labels": self.image.labels}}).encode()
        manifest = image_manifest(Descriptor(IMAGE_CONFIG, self.config, 0), ())
        repo.put_manifest(manifest, tag)
        return manifest


@dataclass(frozen=True)
class ExportedImage:
    """An image in an export's `blobs` folder. Its files are checked as they are uploaded."""

    blobs: Path
    config: str  # its config digest
    layers: Layers  # those that the repository lacked when it was exported

    def check_fingerprint(self, fingerprint: str) -> None:
        """Raise InputError unless the image is labelled with this fingerprint."""
        _, config = self._read_config()
        labels = (config.get("config") or {}).get("Labels") or {}
        if labels.get(FINGERPRINT) != fingerprint:
            raise _damaged(self._file(self.config), f"it is not the image of {fingerprint}")

    def upload(self, repo: Repository, tag: str, shared: Layers, on_line: LineHandler) -> Manifest:
        """Upload the image to a tag, and return its manifest. `shared` has its base's layers."""
        raw, config = self._read_config()
        layers = [
            shared.get(diff_id) or self._upload_layer(repo, diff_id, on_line)
            for diff_id in diff_ids(config)
        ]
        manifest = image_manifest(repo.put_blob(raw, IMAGE_CONFIG), layers)
        repo.put_manifest(manifest, tag)
        return manifest

    def _read_config(self) -> tuple[bytes, dict[str, Any]]:
        """Return the image's config, as bytes and parsed."""
        path = self._file(self.config)
        raw = path.read_bytes()
        config = parse_json(raw)
        if digest_of(raw) != self.config or not isinstance(config, dict):
            raise _damaged(path, "its digest is not the tested image's")
        return raw, config

    def _upload_layer(self, repo: Repository, diff_id: str, on_line: LineHandler) -> Descriptor:
        layer = self.layers.get(diff_id)
        if not layer:
            export = self.blobs.parent
            message = f"{export} leaves out the base's layers, and {repo.name} lacks them"
            raise InputError(message, hint="export again, with this repository or with none")
        path = self._file(layer.digest)
        if layer.media_type == GZIP and _uncompressed_digest(path) != diff_id:
            raise _damaged(path, "it is not the tested image's layer")
        on_line(f"{layer.digest[:19]}: {layer.size / 1e6:.0f} MB")
        uploaded = repo.put_blob(path, layer.media_type)
        if uploaded.digest != layer.digest:
            raise _damaged(path, "its digest has changed")
        return uploaded

    def _file(self, digest: str) -> Path:
        """Return the path of a blob. Raise InputError if it is missing."""
        path = self.blobs / digest.removeprefix("sha256:")
        if not path.is_file():
            raise _damaged(path, "there is no such file")
        return path


ImageSource = DaemonImage | ExportedImage


def _uncompressed_digest(path: Path) -> str:
    """Return the digest of a gzip file's content, or an empty string if it is damaged."""
    try:
        with gzip.open(path) as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return ""


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the export is damaged: {cause}", hint="export it again")
