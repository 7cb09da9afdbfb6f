"""Upload one cell or base. Each step only adds a tag, so a run can stop anywhere and resume."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from kmatrix.caches import published as caches
from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.artifacts import LoggedRecord
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.catalog.published import PublishedImage, PublishedRepository, with_logged_records
from kmatrix.errors import DeniedError, DownError, KmatrixError, MachineError
from kmatrix.host.log import ProgressReporter
from kmatrix.project import summaries
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.publish.image_sources import ExportedImage, ImageSource, Layers
from kmatrix.publish.item import PublishItem
from kmatrix.publish.sbom_and_signing import Signer, make_sbom
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Descriptor, Manifest, Repository
from kmatrix.store import Store

_TURN_SECONDS = 3.0  # how long each rival for a key waits for the one before it


@dataclass
class UploadResult:
    """The outcome for one cell or base. `publish --json` prints its fields by their names."""

    name: str
    status: str = "unbuilt"
    fingerprint: str | None = None
    digest: str | None = None  # of its manifest, if it is in the repository
    pushed: bool = False  # whether this run pushed it
    records: int = 0  # how many this run added
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    exit_status: int = 0


@dataclass(kw_only=True)
class Uploader:
    """Writes the caches, and the tags that never move. `reconcile` moves the others afterwards."""

    remote: PublishedRepository
    store: Store
    progress: ProgressReporter
    history: PublishHistory  # grows with each card that this run adds
    with_sbom: bool = False
    signer: Signer | None = None
    allow_older: bool = False

    @property
    def _repo(self) -> Repository:
        return self.remote.repo

    @property
    def _is_dry_run(self) -> bool:
        return isinstance(self._repo, DryRunRepository)

    def upload(self, item: PublishItem) -> UploadResult:
        """Upload one item. Its own faults go into the result, and the registry's are raised."""
        result = UploadResult(item.name)
        try:
            if item.card:
                self._upload_cell(item, item.card, result)
            else:
                self._upload_only_base(item, result)
        except (DeniedError, DownError):
            raise
        except KmatrixError as error:
            result.notes.append(f"not published: {error}")
            result.exit_status = error.exit_status
        finally:
            self.progress.done(item.name)
        return result

    def upload_records(
        self, fingerprint: str, records: list[LoggedRecord], subject: Descriptor | None
    ) -> int:
        """Upload the records that the repository lacks, and return how many those were."""
        by_tag = {tags.record(fingerprint, logged.record): logged for logged in records}
        added = 0
        for tag, logged in by_tag.items():
            if tag not in self.remote.tags:
                added += self.remote.put(artifacts.record(logged, subject), tag)
        return added

    def _upload_only_base(self, item: PublishItem, result: UploadResult) -> None:
        base = self._ensure_base(item)
        if base:
            tag = tags.base(str(item.base_key))
            result.status = "built"
            result.digest = base.manifest.digest
            result.tags = [tag]
            result.pushed = tag in self.remote.written

    def _upload_cell(self, item: PublishItem, card: CellSummary, result: UploadResult) -> None:
        """Upload a cell's image if it passed, and in any case its records and its card."""
        fingerprint = card.fingerprint
        key = fingerprint or tags.NO_FINGERPRINT
        # These come from the published image, whatever the store or an export says of them.
        card = replace(card, manifest=None, size=0, require_cuda="")
        if card.image:
            card = with_logged_records(card, [*self.remote.records(key), *item.records])
        result.fingerprint = fingerprint
        result.status = card.status

        image = self.remote.image(fingerprint) if fingerprint else None
        if not image and fingerprint and card.verdict.verified:
            image = self._upload_image(item, card, result)
        is_own = image is not None and image.id == card.image
        result.records += self.upload_records(
            key, item.records, _subject(image) if is_own else None
        )

        if image and card.status != "unbuilt":
            if card.image and not is_own:
                result.notes.append("another build was published first, and stands in for this one")
            # From here on the card is of the published image, whoever built it.
            card = with_logged_records(
                replace(image.describe(card), logs={}), self.remote.records(key)
            )
            result.status = card.status
            result.digest = image.manifest.digest
            if not self._is_dry_run:
                summaries.note_published(self.store, replace(card, repository=self._repo.name))
            if card.verdict.verified:
                self._add_permanent_tag(card, image, result)
                self._attach_sbom(card, image)
                self._sign(card, image, is_new=result.pushed)
        if not card.verdict.verified:
            result.notes += card.verdict.reason.splitlines()[:1]
        self._upload_card(card, image, item.first_seen, result)
        current = self.history.current.get(card.cell)
        # A stale checkout must not take the caches back to an older pin.
        if card.verdict.verified and current and current.fingerprint == fingerprint:
            self._upload_caches(item, current, result)

    def _upload_caches(self, item: PublishItem, card: HistoryEntry, result: UploadResult) -> None:
        """Replace the cell's caches. The cell is published by now, so a fault is only a note."""
        try:
            with self.store.scratch() as folder:
                packed = item.load_caches(self.remote, folder)
                if packed:
                    self.progress.step(item.name, "pushing its caches")
                    caches.put(self.remote, packed, card.cell, str(card.fingerprint), card.created)
        except (KmatrixError, OSError) as error:
            result.notes.append(f"its caches were not published: {error}")

    def _ensure_base(self, item: PublishItem) -> PublishedImage | None:
        """Return the published image that the item's libraries go on, pushing ours if need be.

        That is its base or, for a stack, its base with its engine.
        """
        published = None
        for what, key, load in item.lower_images:
            below, published = published, self.remote.base(key)
            source = None if published else load()
            if source:
                self.progress.step(item.name, f"pushing the {what}")
                manifest = self._push(item.name, key, source, shared=below.layers if below else {})
                published = self._claim(tags.base(key), key, manifest)
            published = published or below
        return published

    def _upload_image(
        self, item: PublishItem, card: CellSummary, result: UploadResult
    ) -> PublishedImage:
        """Push a cell's base, wheels and image. Return the image with its fingerprint's tag."""
        fingerprint = str(card.fingerprint)
        source = item.load_image()
        if not source:
            message = f"the image that was tested, {card.image}, is not here"
            raise MachineError(message, hint=f"run `kmatrix build {card.cell}`")
        if isinstance(source, ExportedImage):
            source.check_fingerprint(fingerprint)
        base = self._ensure_base(item)
        base = self.remote.stack_below(card) or base  # it has more layers to share
        for key, wheel in item.wheels.items():
            if tags.wheel(key) not in self.remote.tags:
                self.remote.put(artifacts.wheel(wheel), tags.wheel(key))

        self.progress.step(item.name, "pushing the image")
        manifest = self._push(item.name, fingerprint, source, shared=base.layers if base else {})
        own_layers = {layer.digest for layer in manifest.layers}  # a dry run has none
        base_layers = {layer.digest for layer in base.manifest.layers} if base else set()
        if own_layers and not base_layers <= own_layers:
            result.notes.append("its base is not the published one, so it shares fewer layers")
        # The records go first, so that nobody finds the image without the proof that it passed.
        result.records += self.upload_records(fingerprint, item.records, manifest.descriptor)
        winner = self._claim(tags.image(fingerprint), fingerprint, manifest)
        if not self._is_dry_run and not self.remote.image(fingerprint):
            taken = self._repo.at(tags.image(fingerprint))
            message = f"{taken} holds an image with another fingerprint"
            raise MachineError(message, hint="delete that tag in the registry, and publish again")
        result.pushed = winner.id == card.image
        return winner

    def _push(self, name: str, key: str, source: ImageSource, *, shared: Layers) -> Manifest:
        """Push an image to a tag that no other build has, and return its manifest."""
        tag = tags.pushed(key, source.config)
        manifest = source.upload(self._repo, tag, shared, partial(self.progress.line, name))
        self.remote.note_written(tag)
        return manifest

    def _claim(self, tag: str, key: str, ours: Manifest) -> PublishedImage:
        """Point a tag at our image unless a rival has it, and return the image that has it.

        A registry cannot write a tag only if it is absent, so rivals take turns. Each has pushed
        under its own tag by now, so of any two, at least one sees the other.
        """
        listed = self.remote.refresh_tags()
        own = tags.pushed(key, ours.config.digest)
        rivals = sorted({own, *(name for name in listed if name.startswith(f"pushed-{key}-"))})
        if len(rivals) > 1 and tag not in listed and not self._is_dry_run:
            time.sleep(_TURN_SECONDS * (rivals.index(own) + 1))
        if not self._repo.head(tag):
            self.remote.put(ours, tag)
        winner = self.remote.image_at(tag)
        if not winner:
            raise MachineError(f"the registry took {self._repo.at(tag)} and does not have it")
        self.remote.refresh_tags()  # for the records of a rival that came first
        return winner

    def _add_permanent_tag(
        self, card: CellSummary, image: PublishedImage, result: UploadResult
    ) -> None:
        """Write the tag CELL-FINGERPRINT, unless it exists."""
        tag = str(card.tag)
        existing = self._repo.head(tag)
        if not existing:
            self.remote.put(image.manifest, tag)
        if existing and existing.digest != image.manifest.digest:
            result.notes.append(f"{tag} is on another image, and never moves")
        else:
            result.tags.append(tag)

    def _attach_sbom(self, card: CellSummary, image: PublishedImage) -> None:
        """Attach an SBOM, if one was asked for and the image has none."""
        tag = tags.sbom(str(card.fingerprint))
        if not self.with_sbom or tag in self.remote.tags:
            return
        self.progress.step(card.cell, "listing its packages")
        if self._is_dry_run:
            self.remote.note_written(tag)
        else:
            reference = self._repo.at(image.manifest.digest)
            self.remote.put(make_sbom(reference, image.manifest.descriptor), tag)

    def _sign(self, card: CellSummary, image: PublishedImage, *, is_new: bool) -> None:
        """Sign the image, if that was asked for and our key has not signed it."""
        reference = self._repo.at(image.manifest.digest)
        if not self.signer or (not is_new and self.signer.has_signed(reference)):
            return
        self.progress.step(card.cell, "signing")
        if not self._is_dry_run:
            self.signer.sign(reference)
        self.remote.note_written(f"{tags.referrers(image.manifest.digest)}.sig")

    def _upload_card(
        self,
        card: CellSummary,
        image: PublishedImage | None,
        first_seen: str | None,
        result: UploadResult,
    ) -> None:
        """Add a card to its cell's history, unless it says nothing new.

        A cell's newest card is its current one, so the date that the card gets decides whether it
        takes over. That is when its pin was first built, so a stale checkout cannot undo a bump.
        """
        current = self.history.current.get(card.cell)
        content = artifacts.content_hash(card)
        if card.status == "unbuilt" or (current and card.status == "skipped"):
            return  # having no verdict must not displace a verdict
        if current and current.content == content:
            return

        now = summaries.now()
        created = min(first_seen or card.created or now, now)
        if current:
            is_same_pin = first_seen and current.fingerprint == card.fingerprint
            if self.allow_older or is_same_pin:
                # Another machine's clock may be ahead of ours.
                created = max(now, _just_after(current.created))
            elif current.created >= created:
                note = "the cell has been published anew since; --allow-older takes it back"
                result.notes.append(note)
        earlier_copies = (entry for entry in self.history.entries if entry.content == content)
        if any(entry.created >= created for entry in earlier_copies):
            return

        card = replace(card, created=created)
        stored = artifacts.stored_form(card)
        self.remote.put(artifacts.card(stored, _subject(image)), tags.card(stored))
        self.history = PublishHistory.of([*self.history.entries, HistoryEntry.of(card)])


def _subject(image: PublishedImage | None) -> Descriptor | None:
    return image.manifest.descriptor if image else None


def _just_after(moment: str) -> str:
    """Return the time one microsecond later, in ISO 8601."""
    later = datetime.fromisoformat(moment) + timedelta(microseconds=1)
    return later.isoformat(timespec="microseconds")
