"""Send one parcel. Each step only adds a tag, so a run may stop anywhere and start again."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from kmatrix.errors import MachineError
from kmatrix.host.log import Watcher
from kmatrix.pipeline import cards
from kmatrix.pipeline.publishing import artifacts, extras, tags
from kmatrix.pipeline.publishing.artifacts import Logged
from kmatrix.pipeline.publishing.cargo import Cargo, InFolder, Layers
from kmatrix.pipeline.publishing.history import History, Line
from kmatrix.pipeline.publishing.parcel import Parcel
from kmatrix.pipeline.publishing.rehearsal import Rehearsal
from kmatrix.pipeline.publishing.shelf import Published, Shelf, completed
from kmatrix.records.card import Card
from kmatrix.registry import Artifact, Descriptor, Manifest
from kmatrix.store import Store

_TURN = 3.0  # seconds that each rival for a key gives the one before it


@dataclass
class Sent:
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
class Sender:
    shelf: Shelf
    store: Store
    watcher: Watcher
    history: History = field(default_factory=lambda: History(()))
    with_sbom: bool = False
    signer: extras.Signer | None = None
    allow_older: bool = False

    @property
    def is_dry(self) -> bool:
        return isinstance(self.shelf.repo, Rehearsal)

    def put(self, content: Artifact | Manifest, tag: str) -> bool:
        if isinstance(content, Manifest):
            self.shelf.repo.put_manifest(content, tag)
        elif not self.shelf.repo.put_artifact(content, tag):
            return False
        self.shelf.note(tag)
        return True

    def base(self, parcel: Parcel, sent: Sent) -> None:
        if published := self._base(parcel):
            tag = tags.base(str(parcel.base_key))
            sent.status, sent.digest, sent.tags = "built", published.manifest.digest, [tag]
            sent.pushed = tag in self.shelf.written

    def cell(self, parcel: Parcel, card: Card, sent: Sent) -> None:
        fingerprint = sent.fingerprint = card.fingerprint
        key = fingerprint or tags.NO_FINGERPRINT
        card = replace(card, manifest=None, size=0, require_cuda="")
        if card.image:
            card = completed(card, [*self.shelf.records(key), *parcel.records])
        sent.status = card.status
        image = self.shelf.image(fingerprint) if fingerprint else None
        if not image and fingerprint and card.verdict.verified:
            image = self._image(parcel, card, sent)
        is_own = image and image.id == card.image
        sent.records += self.records(key, parcel.records, _subject(image) if is_own else None)
        if image and card.status != "unbuilt":
            if card.image and not is_own:
                sent.notes.append("another build was published first, and stands in for this one")
            card = completed(replace(image.describe(card), logs={}), self.shelf.records(key))
            sent.status, sent.digest = card.status, image.manifest.digest
            if not self.is_dry:
                cards.note_published(self.store, replace(card, repository=self.shelf.repo.name))
            if card.verdict.verified:
                self._finish(card, image, sent)
        if not card.verdict.verified:
            sent.notes += card.verdict.reason.splitlines()[:1]
        self._declare(card, image, parcel.since, sent)

    def records(self, fingerprint: str, found: list[Logged], subject: Descriptor | None) -> int:
        new = {tags.record(fingerprint, each.record): each for each in found}
        new = {tag: each for tag, each in new.items() if tag not in self.shelf.tags}
        return sum(self.put(artifacts.record(each, subject), tag) for tag, each in new.items())

    def _base(self, parcel: Parcel) -> Published | None:
        if not (key := parcel.base_key):
            return None
        if (there := self.shelf.base(key)) or not (cargo := parcel.base()):
            return there
        self.watcher.step(parcel.name, "pushing the base")
        return self._claim(tags.base(key), key, self._upload(parcel.name, key, cargo, {}))

    def _image(self, parcel: Parcel, card: Card, sent: Sent) -> Published:
        fingerprint = str(card.fingerprint)
        if not (cargo := parcel.image()):
            message = f"the image that was tested, {card.image}, is not here"
            raise MachineError(message, hint=f"run `kmatrix build {card.cell}`")
        if isinstance(cargo, InFolder):
            cargo.check(fingerprint)
        base = self._base(parcel)
        if parcel.wheel and (tag := tags.wheel(str(parcel.wheel_key))) not in self.shelf.tags:
            self.put(artifacts.wheel(parcel.wheel), tag)
        self.watcher.step(parcel.name, "pushing the image")
        manifest = self._upload(parcel.name, fingerprint, cargo, base.layers if base else {})
        own = {layer.digest for layer in manifest.layers}
        if own and base and any(layer.digest not in own for layer in base.manifest.layers):
            sent.notes.append("its base is not the published one, so it shares fewer layers")
        sent.records += self.records(fingerprint, parcel.records, manifest.descriptor)
        first = self._claim(tags.image(fingerprint), fingerprint, manifest)
        sent.pushed = first.id == card.image
        return first

    def _upload(self, name: str, key: str, cargo: Cargo, shared: Layers) -> Manifest:
        tag = tags.pushed(key, cargo.config)
        manifest = cargo.upload(self.shelf.repo, tag, shared, partial(self.watcher.line, name))
        self.shelf.note(tag)
        return manifest

    def _claim(self, tag: str, key: str, ours: Manifest) -> Published:
        """A registry cannot write a tag only if it is absent, so rivals take turns.

        Each has pushed under its own tag by now. So of any two, at least one sees the other.
        """
        self.shelf.look()
        own = tags.pushed(key, ours.config.digest)
        rivals = sorted({own, *(t for t in self.shelf.tags if t.startswith(f"pushed-{key}-"))})
        if rivals[1:] and tag not in self.shelf.tags and not self.is_dry:
            time.sleep(_TURN * (rivals.index(own) + 1))
        if not self.shelf.repo.head(tag):
            self.put(ours, tag)
        if not (first := self.shelf.at(tag)):
            raise MachineError(f"the registry took {self.shelf.repo.at(tag)} and does not have it")
        self.shelf.look()  # for the records of a rival that came first
        return first

    def _finish(self, card: Card, image: Published, sent: Sent) -> None:
        repo, tag = self.shelf.repo, str(card.tag)
        reference, sbom = repo.at(image.manifest.digest), tags.sbom(str(card.fingerprint))
        if not (there := repo.head(tag)):
            self.put(image.manifest, tag)
        if there and there.digest != image.manifest.digest:
            sent.notes.append(f"{tag} is on another image, and never moves")
        else:
            sent.tags.append(tag)
        if self.with_sbom and sbom not in self.shelf.tags:
            self.watcher.step(card.cell, "listing its packages")
            if self.is_dry:
                self.shelf.note(sbom)
            else:
                self.put(extras.sbom(reference, image.manifest.descriptor), sbom)
        if self.signer and (sent.pushed or not self.signer.has_signed(reference)):
            self.watcher.step(card.cell, "signing")
            if not self.is_dry:
                self.signer.sign(reference)
            self.shelf.note(f"{tags.referrers(image.manifest.digest)}.sig")

    def _declare(self, card: Card, image: Published | None, since: str | None, sent: Sent) -> None:
        """Say that the cell means this card. Neither no news nor old news displaces a verdict."""
        current, content = self.history.current.get(card.cell), artifacts.content(card)
        if card.status == "unbuilt" or (current and card.status == "skipped"):
            return
        if current and current.content == content:
            return
        created = min(since or card.created or cards.now(), cards.now())
        if current and (self.allow_older or (since and current.fingerprint == card.fingerprint)):
            created = max(cards.now(), _just_after(current.created))
        elif current and current.created >= created:
            sent.notes.append("the cell has been published anew since; --allow-older takes it back")
        if any(e.content == content and e.created >= created for e in self.history.lines):
            return
        card = replace(card, created=created)
        bare = artifacts.stripped(card)
        self.put(artifacts.card(bare, _subject(image)), tags.card(bare))
        self.history = History.of([*self.history.lines, Line.of(card)])


def _subject(image: Published | None) -> Descriptor | None:
    return image.manifest.descriptor if image else None


def _just_after(moment: str) -> str:
    """Another machine's clock may be ahead of ours."""
    later = datetime.fromisoformat(moment) + timedelta(microseconds=1)
    return later.isoformat(timespec="microseconds")
