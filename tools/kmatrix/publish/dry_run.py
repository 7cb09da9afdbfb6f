"""Let `publish --dry-run` take the same steps as a real run, without writing anything."""

from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.registry import Artifact, Descriptor, Manifest, Repository


@dataclass(frozen=True)
class DryRunRepository(Repository):
    """A repository that reads from the real one, and keeps what is written in memory."""

    manifests: dict[str, Manifest] = field(default_factory=dict)  # by tag and by digest
    blobs: dict[str, bytes] = field(default_factory=dict)

    def head(self, ref: str) -> Descriptor | None:
        return self.manifests[ref].descriptor if ref in self.manifests else super().head(ref)

    def find(self, ref: str) -> Manifest | None:
        return self.manifests.get(ref) or super().find(ref)

    def blob(self, blob: Descriptor) -> bytes:
        return self.blobs.get(blob.digest) or super().blob(blob)

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> Descriptor:
        self.manifests[manifest.digest] = manifest
        if tag:
            self.manifests[tag] = manifest
        return manifest.descriptor

    def put_blob(self, content: bytes | Path, media_type: str) -> Descriptor:
        blob = Descriptor.of(content, media_type)
        if isinstance(content, bytes):  # files are layers and wheels, which no step reads back
            self.blobs[blob.digest] = content
        return blob

    def put_artifact(self, artifact: Artifact, tag: str) -> bool:
        existing = self.head(tag)
        if existing and existing.digest == artifact.manifest.digest:
            return False
        for layer in artifact.layers:
            self.put_blob(layer.content, layer.media_type)
        self.put_manifest(artifact.manifest, tag)
        return True
