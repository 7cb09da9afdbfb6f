"""Send one parcel. Each step only adds a tag, so a run may stop anywhere and start again."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.artifacts import Logged
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.catalog.published import PublishedImage, PublishedRepository, completed
from kmatrix.errors import MachineError
from kmatrix.host.log import ProgressReporter
from kmatrix.project import summaries
from kmatrix.publish import sbom_and_signing
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.publish.image_sources import ExportedImage, ImageSource, Layers
from kmatrix.publish.item import PublishItem
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Artifact, Descriptor, Manifest
from kmatrix.store import Store

_TURN = 3.0  # seconds that each rival for a key gives the one before it


@dataclass
class UploadResult:
    """What became of one parcel."""

    name: str
    status: str = "unbuilt"
    fingerprint: str | None = None
    digest: str | None = None  # of its manifest, if it is in the repository
    pushed: bool = False  # by this run
    records: int = 0  # that this run added
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    exit_status: int = 0


@dataclass
class Uploader:
    remote: PublishedRepository
    store: Store
    watcher: ProgressReporter
    history: PublishHistory = field(default_factory=lambda: PublishHistory(()))
    with_sbom: bool = False
    signer: sbom_and_signing.Signer | None = None
    allow_older: bool = False

    @property
    def is_dry(self) -> bool:
        return isinstance(self.remote.repo, DryRunRepository)

    def put(self, content: Artifact | Manifest, tag: str) -> bool:
        if isinstance(content, Manifest):
            self.remote.repo.put_manifest(content, tag)
        elif not self.remote.repo.put_artifact(content, tag):
            return False
        self.remote.note(tag)
        return True

    def base(self, item: PublishItem, sent: UploadResult) -> None:
        if published := self._base(item):
            tag = tags.base(str(item.base_key))
            sent.status, sent.digest, sent.tags = "built", published.manifest.digest, [tag]
            sent.pushed = tag in self.remote.written

    def cell(self, item: PublishItem, card: CellSummary, sent: UploadResult) -> None:
        fingerprint = sent.fingerprint = card.fingerprint
        key = fingerprint or tags.NO_FINGERPRINT
        card = replace(card, manifest=None, size=0, require_cuda="")
        if card.image:
            card = completed(card, [*self.remote.records(key), *item.records])
        sent.status = card.status
        image = self.remote.image(fingerprint) if fingerprint else None
        if not image and fingerprint and card.verdict.verified:
            image = self._image(item, card, sent)
        is_own = image and image.id == card.image
        sent.records += self.records(key, item.records, _subject(image) if is_own else None)
        if image and card.status != "unbuilt":
            if card.image and not is_own:
                sent.notes.append("another build was published first, and stands in for this one")
            card = completed(replace(image.describe(card), logs={}), self.remote.records(key))
            sent.status, sent.digest = card.status, image.manifest.digest
            if not self.is_dry:
                summaries.note_published(
                    self.store, replace(card, repository=self.remote.repo.name)
                )
            if card.verdict.verified:
                self._finish(card, image, sent)
        if not card.verdict.verified:
            sent.notes += card.verdict.reason.splitlines()[:1]
        self._declare(card, image, item.since, sent)

    def records(self, fingerprint: str, found: list[Logged], subject: Descriptor | None) -> int:
        new = {tags.record(fingerprint, each.record): each for each in found}
        new = {tag: each for tag, each in new.items() if tag not in self.remote.tags}
        return sum(self.put(artifacts.record(each, subject), tag) for tag, each in new.items())

    def _base(self, item: PublishItem) -> PublishedImage | None:
        if not (key := item.base_key):
            return None
        if (there := self.remote.base(key)) or not (cargo := item.base()):
            return there
        self.watcher.step(item.name, "pushing the base")
        return self._claim(tags.base(key), key, self._upload(item.name, key, cargo, {}))

    def _image(self, item: PublishItem, card: CellSummary, sent: UploadResult) -> PublishedImage:
        fingerprint = str(card.fingerprint)
        if not (cargo := item.image()):
            message = f"the image that was tested, {card.image}, is not here"
            raise MachineError(message, hint=f"run `kmatrix build {card.cell}`")
        if isinstance(cargo, ExportedImage):
            cargo.check(fingerprint)
        base = self._base(item)
        if item.wheel and (tag := tags.wheel(str(item.wheel_key))) not in self.remote.tags:
            self.put(artifacts.wheel(item.wheel), tag)
        self.watcher.step(item.name, "pushing the image")
        manifest = self._upload(item.name, fingerprint, cargo, base.layers if base else {})
        own = {layer.digest for layer in manifest.layers}
        if own and base and any(layer.digest not in own for layer in base.manifest.layers):
            sent.notes.append("its base is not the published one, so it shares fewer layers")
        sent.records += self.records(fingerprint, item.records, manifest.descriptor)
        first = self._claim(tags.image(fingerprint), fingerprint, manifest)
        sent.pushed = first.id == card.image
        return first

    def _upload(self, name: str, key: str, cargo: ImageSource, shared: Layers) -> Manifest:
        tag = tags.pushed(key, cargo.config)
        manifest = cargo.upload(self.remote.repo, tag, shared, partial(self.watcher.line, name))
        self.remote.note(tag)
        return manifest

    def _claim(self, tag: str, key: str, ours: Manifest) -> PublishedImage:
        """A registry cannot write a tag only if it is absent, so rivals take turns.

        Each has pushed under its own tag by now. So of any two, at least one sees the other.
        """
        self.remote.refresh_tags()
        own = tags.pushed(key, ours.config.digest)
        rivals = sorted({own, *(t for t in self.remote.tags if t.startswith(f"pushed-{key}-"))})
        if rivals[1:] and tag not in self.remote.tags and not self.is_dry:
            time.sleep(_TURN * (rivals.index(own) + 1))
        if not self.remote.repo.head(tag):
            self.put(ours, tag)
        if not (first := self.remote.at(tag)):
            raise MachineError(f"the registry took {self.remote.repo.at(tag)} and does not have it")
        self.remote.refresh_tags()  # for the records of a rival that came first
        return first

    def _finish(self, card: CellSummary, image: PublishedImage, sent: UploadResult) -> None:
        repo, tag = self.remote.repo, str(card.tag)
        reference, sbom = repo.at(image.manifest.digest), tags.sbom(str(card.fingerprint))
        if not (there := repo.head(tag)):
            self.put(image.manifest, tag)
        if there and there.digest != image.manifest.digest:
            sent.notes.append(f"{tag} is on another image, and never moves")
        else:
            sent.tags.append(tag)
        if self.with_sbom and sbom not in self.remote.tags:
            self.watcher.step(card.cell, "listing its packages")
            if self.is_dry:
                self.remote.note(sbom)
            else:
                self.put(sbom_and_signing.sbom(reference, image.manifest.descriptor), sbom)
        if self.signer and (sent.pushed or not self.signer.has_signed(reference)):
            self.watcher.step(card.cell, "signing")
            if not self.is_dry:
                self.signer.sign(reference)
            self.remote.note(f"{tags.referrers(image.manifest.digest)}.sig")

    def _declare(
        self, card: CellSummary, image: PublishedImage | None, since: str | None, sent: UploadResult
    ) -> None:
        """Say that the cell means this card. Neither no news nor old news displaces a verdict."""
        current, content = self.history.current.get(card.cell), artifacts.content(card)
        if card.status == "unbuilt" or (current and card.status == "skipped"):
            return
        if current and current.content == content:
            return
        created = min(since or card.created or summaries.now(), summaries.now())
        if current and (self.allow_older or (since and current.fingerprint == card.fingerprint)):
            created = max(summaries.now(), _just_after(current.created))
        elif current and current.created >= created:
            sent.notes.append("the cell has been published anew since; --allow-older takes it back")
        if any(e.content == content and e.created >= created for e in self.history.lines):
            return
        card = replace(card, created=created)
        bare = artifacts.stripped(card)
        self.put(artifacts.card(bare, _subject(image)), tags.card(bare))
        self.history = PublishHistory.of([*self.history.lines, HistoryEntry.of(card)])


def _subject(image: PublishedImage | None) -> Descriptor | None:
    return image.manifest.descriptor if image else None


def _just_after(moment: str) -> str:
    """Another machine's clock may be ahead of ours."""
    later = datetime.fromisoformat(moment) + timedelta(microseconds=1)
    return later.isoformat(timespec="microseconds")
