"""Run one `kmatrix publish`: upload the images that passed and every record, then move the tags."""

from collections.abc import Sequence
from dataclasses import dataclass

from kmatrix.catalog.catalogue import Catalogue
from kmatrix.catalog.published import PublishedRepository
from kmatrix.catalog.snapshot import Snapshot
from kmatrix.host.log import ProgressReporter
from kmatrix.publish import extra_records
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.publish.item import PublishItem
from kmatrix.publish.reconcile import reconcile
from kmatrix.publish.sbom_and_signing import Signer, require_program
from kmatrix.publish.uploader import Uploader, UploadResult
from kmatrix.registry import Repository
from kmatrix.store import Store


@dataclass(frozen=True)
class Options:
    """The flags of `kmatrix publish`."""

    dry_run: bool = False
    allow_less_verified: bool = False
    allow_older: bool = False
    sbom: bool = False
    sign: str | None = None  # cosign's key
    rebuild_catalogue: bool = False
    extra_record_cells: Sequence[str] = ()  # globs; see `extra_records`


@dataclass(frozen=True)
class Publication:
    """What one run did."""

    repository: str
    cells: list[UploadResult]
    bases: list[UploadResult]
    written: list[str]  # tags, in order


def publish(
    repository: str,
    items: Sequence[PublishItem],
    store: Store,
    progress: ProgressReporter,
    options: Options,
) -> Publication:
    """Upload the items, and then update the catalogue and the tags of their cells."""
    if options.dry_run:
        repo = DryRunRepository.open(repository)
    else:
        repo = Repository.open(repository, push=True)
    remote = PublishedRepository(repo)
    with store.scratch() as scratch:
        if options.sbom:
            require_program("syft", "--sbom")
        signer = None if options.sign is None else Signer.open(options.sign, scratch)
        # Fetched even for a rebuild, so that a catalogue of a later format stops the run here.
        stored = Catalogue.fetch(repo)
        snapshot = Snapshot() if options.rebuild_catalogue else Snapshot.of(stored)
        snapshot = snapshot.refreshed(remote)
        uploader = Uploader(
            remote=remote,
            store=store,
            progress=progress,
            history=snapshot.history,
            with_sbom=options.sbom,
            signer=signer,
            allow_older=options.allow_older,
        )
        extras = list(extra_records.upload(uploader, store, options.extra_record_cells))
        results = [(item, uploader.upload(item)) for item in items]
    bases = [result for item, result in results if not item.card]
    cells = extra_records.merge([result for item, result in results if item.card], extras)

    touched = [cell for cell in cells if not cell.exit_status and cell.status != "unbuilt"]
    targets = reconcile(
        remote,
        snapshot,
        cells={cell.name for cell in touched},
        fingerprints={cell.fingerprint for cell in touched if cell.fingerprint},
        allow_less_verified=options.allow_less_verified,
    )
    for cell in cells:
        own = [target for target in targets if target.cell == cell.name]
        if cell.digest:
            cell.tags += [target.tag for target in own if target.manifest == cell.digest]
        cell.notes += [target.note for target in own if target.note]
    return Publication(repo.name, cells, bases, remote.written)
