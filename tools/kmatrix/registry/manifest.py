"""Manifests, kept as their bytes since the digest is of those, and the artifacts that we write."""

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


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Descriptor:
    media_type: str
    digest: str
    size: int
    annotations: Mapping[str, str] = field(default_factory=dict)
    artifact_type: str = ""
    platform: str = ""  # linux/amd64

    @classmethod
    def of(cls, content: bytes | Path, media_type: str) -> "Descriptor":
        if isinstance(content, Path):
            return cls(media_type, f"sha256:{file_digest(content)}", content.stat().st_size)
        return cls(media_type, digest_of(content), len(content))

    @classmethod
    def from_json(cls, value: Any) -> "Descriptor":
        match value:
            case {"digest": str(digest), "size": int(size)} if DIGEST.fullmatch(digest):
                platform = _strings(value.get("platform"))
                return cls(
                    str(value.get("mediaType", "")),
                    digest,
                    size,
                    _strings(value.get("annotations")),
                    str(value.get("artifactType", "")),
                    "/".join(platform[key] for key in ("os", "architecture") if key in platform),
                )
        raise MachineError("a manifest has an entry with no sha256 digest or no size")

    def to_json(self) -> dict[str, Any]:
        optional = {
            "annotations": dict(self.annotations),
            "artifactType": self.artifact_type,
            "platform": self.platform
            and dict(zip(("os", "architecture"), self.platform.split("/"), strict=False)),
        }
        required = {"mediaType": self.media_type, "digest": self.digest, "size": self.size}
        return required | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class Manifest:
    """An image, an artifact or an index."""

    raw: bytes
    media_type: str

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> "Manifest":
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
        return self._descriptors("manifests")

    @property
    def subject(self) -> Descriptor | None:
        return Descriptor.from_json(found) if (found := self.content.get("subject")) else None

    @property
    def annotations(self) -> dict[str, str]:
        return _strings(self.content.get("annotations"))

    @property
    def artifact_type(self) -> str:
        return str(self.content.get("artifactType", ""))

    def child(self, cpu: str) -> Descriptor | None:
        """An index's entry for a CPU. Attestations and artifacts sit beside the images."""
        images = [
            each
            for each in self.children
            if "vnd.docker.reference.type" not in each.annotations
            and (not each.artifact_type or each.artifact_type.endswith("image.config.v1+json"))
        ]
        named = [each for each in images if each.platform == f"linux/{cpu}"]
        return next(iter(named or [each for each in images if not each.platform]), None)

    def _descriptors(self, key: str) -> tuple[Descriptor, ...]:
        found = self.content.get(key) or []
        return tuple(map(Descriptor.from_json, found if isinstance(found, list) else [None]))


@dataclass(frozen=True)
class Layer:
    content: bytes | Path
    media_type: str
    title: str = ""  # the file that `oras pull` writes

    @cached_property
    def descriptor(self) -> Descriptor:
        plain = Descriptor.of(self.content, self.media_type)
        titled = {TITLE: self.title} if self.title else {}
        return Descriptor(self.media_type, plain.digest, plain.size, titled)


EMPTY = Layer(b"{}", "application/vnd.oci.empty.v1+json")


@dataclass(frozen=True)
class Artifact:
    """Files that are not an image. The same files always give the same manifest."""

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
        return Manifest.from_json({key: each for key, each in value.items() if each})


def image_manifest(config: Descriptor, layers: Sequence[Descriptor]) -> Manifest:
    """Return the OCI manifest of an image with this config and these layers."""
    plain = (Descriptor(_AS_OCI.get(e.media_type, e.media_type), e.digest, e.size) for e in layers)
    return Manifest.from_json(
        {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": replace(config, media_type=IMAGE_CONFIG).to_json(),
            "layers": [layer.to_json() for layer in plain],
        }
    )


def json_object(raw: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(raw)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise MachineError(f"{what} is not a JSON object")
    return value


def _strings(value: Any) -> dict[str, str]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {key: each for key, each in pairs if isinstance(each, str)}
