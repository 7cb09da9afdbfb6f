"""What a repository holds, by fingerprint and by key. What never changes is fetched once."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.artifacts import Logged
from kmatrix.errors import MachineError
from kmatrix.once import Once
from kmatrix.records.summary import CellSummary, own_labels, read_record
from kmatrix.registry import Descriptor, Manifest, Repository
from kmatrix.registry.manifest import TITLE


@dataclass(frozen=True)
class PublishedImage:
    """An image in the repository."""

    manifest: Manifest
    config: dict[str, Any]

    @property
    def id(self) -> str:
        return self.manifest.config.digest

    @property
    def layers(self) -> dict[str, Descriptor]:
        """By the digest of their uncompressed bytes, which is how an image's config names them."""
        return dict(zip(diff_ids(self.config), self.manifest.layers, strict=False))

    @property
    def labels(self) -> dict[str, str]:
        return own_labels((self.config.get("config") or {}).get("Labels") or {})

    def describe(self, card: CellSummary) -> CellSummary:
        lines = (self.config.get("config") or {}).get("Env") or ()
        variables = {name: value for name, _, value in (line.partition("=") for line in lines)}
        return replace(
            card,
            image=self.id,
            setback=None,
            labels=self.labels,
            manifest=self.manifest.digest,
            size=sum(layer.size for layer in self.manifest.layers),
            require_cuda=variables.get("NVIDIA_REQUIRE_CUDA", ""),
        )


def diff_ids(config: dict[str, Any]) -> list[str]:
    return list((config.get("rootfs") or {}).get("diff_ids") or ())


class PublishedRepository:
    def __init__(self, repo: Repository) -> None:
        self.repo = repo
        self._once = Once()
        self._tags: set[str] | None = None
        self.written: list[str] = []  # by us, in order

    @classmethod
    def open(cls, name: str) -> "PublishedRepository":
        return cls(Repository.open(name))

    @property
    def tags(self) -> set[str]:
        """As they were at the last `look`, and those that we wrote since."""
        return self.refresh_tags() if self._tags is None else self._tags

    def refresh_tags(self) -> set[str]:
        """A registry's list may lag behind its tags: Quay's comes from a cache."""
        self._tags = {*self.repo.tags(), *self.written}
        return self._tags

    def note(self, tag: str) -> None:
        self.tags.add(tag)
        if tag not in self.written:
            self.written.append(tag)

    def image(self, fingerprint: str) -> PublishedImage | None:
        return self.at(tags.image(fingerprint))

    def base(self, key: str) -> PublishedImage | None:
        return self.at(tags.base(key))

    def at(self, tag: str) -> PublishedImage | None:
        there = self.repo.head(tag)
        return self._once(there.digest, partial(self._published, there.digest)) if there else None

    def _published(self, digest: str) -> PublishedImage:
        manifest = self.repo.manifest(digest)
        return PublishedImage(manifest, self.repo.config(manifest))

    def records(self, fingerprint: str) -> list[Logged]:
        """Of any image with this fingerprint. What this release cannot read is passed over."""
        found = []
        for _, files in self._artifacts(f"record-{fingerprint}-", artifacts.RECORD):
            if record := read_record(artifacts.decoded(files.get("record.json", b""))):
                found.append(Logged(record, files.get("log.txt", b"").decode(errors="replace")))
        return found

    def cards(self, fingerprint: str) -> list[CellSummary]:
        """Each with its records. Once an image is published, a card of another one is void."""
        stored = self._artifacts(f"card-{fingerprint}-", artifacts.CARD)
        read = (
            CellSummary.from_json(artifacts.decoded(files.get("card.json", b"")))
            for _, files in stored
        )
        image = self.image(fingerprint) if tags.image(fingerprint) in self.tags else None
        records = self.records(fingerprint)
        return [
            completed(image.describe(card) if image else replace(card, manifest=None), records)
            for card in read
            if card and (not image or card.image == image.id)
        ]

    def referrers(self, fingerprint: str, image: str) -> list[Descriptor]:
        """Our artifacts whose subject is this manifest."""
        ours = tags.by_fingerprint(self.tags).get(fingerprint, ())
        found = (self._manifest(tag) for tag in ours if tag != tags.image(fingerprint))
        return [
            replace(each.descriptor, artifact_type=each.artifact_type, annotations=each.annotations)
            for each in found
            if each and each.subject and each.subject.digest == image
        ]

    def fetch_wheel(self, key: str, folder: Path) -> None:
        manifest = self.repo.manifest(tags.wheel(key))
        name = next((layer.annotations.get(TITLE, "") for layer in manifest.layers), "")
        if not name.endswith(".whl") or Path(name).name != name:
            raise MachineError(f"{self.repo.at(tags.wheel(key))} holds no wheel")
        self.repo.download(manifest.layers[0], folder / name)

    def _manifest(self, tag: str) -> Manifest | None:
        return self._once(("manifest", tag), partial(self.repo.find, tag))

    def _artifacts(self, prefix: str, kind: str) -> list[tuple[Manifest, dict[str, bytes]]]:
        found = (self._manifest(tag) for tag in sorted(self.tags) if tag.startswith(prefix))
        return [
            (each, self._once(each.digest, partial(self._files, each)))
            for each in found
            if each and each.artifact_type == kind
        ]

    def _files(self, manifest: Manifest) -> dict[str, bytes]:
        return {each.annotations.get(TITLE, ""): self.repo.blob(each) for each in manifest.layers}


def completed(card: CellSummary, found: list[Logged]) -> CellSummary:
    """With the records that decide its status, and their logs."""
    card = card.with_records([*card.records, *(each.record for each in found)])
    logs = {e.record.check: e.log for e in found if e.log and e.record in card.records}
    return replace(card, logs=card.logs | logs)
