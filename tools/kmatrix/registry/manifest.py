"""OCI descriptors, manifests and artifacts as values."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kmatrix.errors import MachineError
from kmatrix.registry.reference import DIGEST
from kmatrix.store import file_digest

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
INDEXES = (OCI_INDEX, "application/vnd.docker.distribution.manifest.list.v2+json")
MANIFESTS = (OCI_MANIFEST, "application/vnd.docker.distribution.manifest.v2+json", *INDEXES)
IMAGE_CONFIG = "application/vnd.oci.image.config.v1+json"
GZIP = "application/vnd.oci.image.layer.v1.tar+gzip"
LAYER_TYPES = {"gzip": GZIP, "zstd": "application/vnd.oci.image.layer.v1.tar+zstd"}
_AS_OCI = {"application/vnd.docker.image.rootfs.diff.tar.gzip": GZIP}
TITLE = "org.opencontainers.image.title"
_BAD_ENTRY = "a manifest has an entry with no sha256 digest or no size"


def digest_of(content: bytes) -> str:
    """Return the digest of some bytes, as sha256:HEX."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Descriptor:
    """A pointer to a blob or a manifest: its type, digest and size."""

    media_type: str
    digest: str
    size: int
    annotations: Mapping[str, str] = field(default_factory=dict)
    artifact_type: str = ""
    platform: str = ""  # linux/amd64

    @classmethod
    def of(cls, content: bytes | Path, media_type: str) -> "Descriptor":
        """Hash some bytes or a file, and return their descriptor."""
        if isinstance(content, Path):
            return cls(media_type, f"sha256:{file_digest(content)}", content.stat().st_size)
        return cls(media_type, digest_of(content), len(content))

    @classmethod
    def from_json(cls, value: Any) -> "Descriptor":
        """Read a manifest's entry. Raise MachineError if it has no valid digest and size."""
        match value:
            case {"digest": str(digest), "size": int(size)} if DIGEST.fullmatch(digest):
                platform = _strings(value.get("platform"))
                parts = [platform[key] for key in ("os", "architecture") if key in platform]
                return cls(
                    media_type=str(value.get("mediaType", "")),
                    digest=digest,
                    size=size,
                    annotations=_strings(value.get("annotations")),
                    artifact_type=str(value.get("artifactType", "")),
                    platform="/".join(parts),
                )
        raise MachineError(_BAD_ENTRY)

    def to_json(self) -> dict[str, Any]:
        """Return the descriptor as a manifest's entry, without the fields that are empty."""
        entry: dict[str, Any] = {
            "mediaType": self.media_type,
            "digest": self.digest,
            "size": self.size,
        }
        if self.annotations:
            entry["annotations"] = dict(self.annotations)
        if self.artifact_type:
            entry["artifactType"] = self.artifact_type
        if self.platform:
            parts = self.platform.split("/")
            entry["platform"] = dict(zip(("os", "architecture"), parts, strict=False))
        return entry


@dataclass(frozen=True)
class Manifest:
    """The manifest of an image, an artifact or an index.

    It keeps the exact bytes, because the digest is their hash.
    """

    raw: bytes
    media_type: str

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> "Manifest":
        """Serialize a manifest so that equal values always get the same digest."""
        raw = json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
        return cls(raw, value["mediaType"])

    @cached_property
    def digest(self) -> str:
        return digest_of(self.raw)

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self.media_type, self.digest, len(self.raw))

    @cached_property
    def content(self) -> dict[str, Any]:
        """The parsed JSON. Reading it raises MachineError if the bytes are no JSON object."""
        return json_object(self.raw, f"the manifest {self.digest}")

    @property
    def is_index(self) -> bool:
        return self.media_type in INDEXES or "manifests" in self.content

    @property
    def config(self) -> Descriptor:
        return Descriptor.from_json(self.content.get("config"))

    @property
    def layers(self) -> tuple[Descriptor, ...]:
        return self._descriptors("layers")

    @property
    def children(self) -> tuple[Descriptor, ...]:
        """The manifests that an index lists."""
        return self._descriptors("manifests")

    @property
    def subject(self) -> Descriptor | None:
        """The manifest that this artifact is about, if any."""
        subject = self.content.get("subject")
        return Descriptor.from_json(subject) if subject else None

    @property
    def annotations(self) -> dict[str, str]:
        return _strings(self.content.get("annotations"))

    @property
    def artifact_type(self) -> str:
        return str(self.content.get("artifactType", ""))

    def child(self, cpu: str) -> Descriptor | None:
        """Return an index's image for a CPU, or else its first image that names no platform."""
        images = [entry for entry in self.children if _is_image(entry)]
        for platform in (f"linux/{cpu}", ""):
            for image in images:
                if image.platform == platform:
                    return image
        return None

    def _descriptors(self, key: str) -> tuple[Descriptor, ...]:
        entries = self.content.get(key) or []
        if not isinstance(entries, list):
            raise MachineError(_BAD_ENTRY)
        return tuple(Descriptor.from_json(entry) for entry in entries)


@dataclass(frozen=True)
class Layer:
    """One file of an artifact, in memory or on disk."""

    content: bytes | Path
    media_type: str
    title: str = ""  # the file that `oras pull` writes

    @cached_property
    def descriptor(self) -> Descriptor:
        plain = Descriptor.of(self.content, self.media_type)
        titled = {TITLE: self.title} if self.title else {}
        return Descriptor(self.media_type, plain.digest, plain.size, titled)


# OCI's placeholder, for an artifact's config and for its layers if it has none.
EMPTY = Layer(b"{}", "application/vnd.oci.empty.v1+json")


@dataclass(frozen=True)
class Artifact:
    """A set of files that is stored in a registry and is not an image.

    The same files always give the same manifest.
    """

    artifact_type: str
    layers: Sequence[Layer]
    subject: Descriptor | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def manifest(self) -> Manifest:
        value = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": self.artifact_type,
            "config": EMPTY.descriptor.to_json(),
            "layers": [layer.descriptor.to_json() for layer in self.layers or [EMPTY]],
            "subject": self.subject and self.subject.to_json(),
            "annotations": dict(self.annotations),
        }
        return Manifest.from_json({key: part for key, part in value.items() if part})


def image_manifest(config: Descriptor, layers: Sequence[Descriptor]) -> Manifest:
    """Return the OCI manifest of an image with this config and these layers."""
    plain = [
        Descriptor(_AS_OCI.get(layer.media_type, layer.media_type), layer.digest, layer.size)
        for layer in layers
    ]
    return Manifest.from_json(
        {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": replace(config, media_type=IMAGE_CONFIG).to_json(),
            "layers": [layer.to_json() for layer in plain],
        }
    )


def json_object(raw: bytes, what: str) -> dict[str, Any]:
    """Parse a JSON object. The error for anything else names `what` and quotes nothing."""
    try:
        value = json.loads(raw)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise MachineError(f"{what} is not a JSON object")
    return value


def _is_image(entry: Descriptor) -> bool:
    """Return whether an index's entry is an image, and not an attestation or an artifact."""
    if "vnd.docker.reference.type" in entry.annotations:
        return False
    return not entry.artifact_type or entry.artifact_type.endswith("image.config.v1+json")


def _strings(value: Any) -> dict[str, str]:
    """Return the members of a JSON object whose values are strings."""
    if not isinstance(value, dict):
        return {}
    return {key: text for key, text in value.items() if isinstance(text, str)}
