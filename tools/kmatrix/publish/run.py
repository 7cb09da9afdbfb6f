"""`kmatrix publish`: send what passed and every record, and then move the tags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from kmatrix.catalog import tags
from kmatrix.catalog.catalogue import Snapshot
from kmatrix.catalog.published import PublishedRepository
from kmatrix.errors import DeniedError, DownError, InputError, KmatrixError, suggest
from kmatrix.host.log import ProgressReporter
from kmatrix.matrix.cells import Matrix
from kmatrix.publish import gather, sbom_and_signing
from kmatrix.publish.dry_run import DryRunRepository
from kmatrix.publish.item import PublishItem
from kmatrix.publish.reconcile import reconcile
from kmatrix.publish.uploader import Uploader, UploadResult
from kmatrix.records import ON_DEVICE
from kmatrix.records.summary import CheckKey
from kmatrix.registry import Repository
from kmatrix.store import Store

_OTHER_TESTS = (
    "this machine's GPU records do not count: the cell was published with other kernel tests"
)


@dataclass(frozen=True)
class Options:
    dry_run: bool = False
    allow_less_verified: bool = False
    allow_older: bool = False
    sbom: bool = False
    sign: str | None = None  # cosign's key
    rebuild_catalogue: bool = False
    extra_record_cells: Sequence[str] = ()


@dataclass(frozen=True)
class Publication:
    repository: str
    cells: list[UploadResult]
    bases: list[UploadResult]
    written: list[str]  # tags, in order


def publish(
    repository: str,
    items: Sequence[PublishItem],
    store: Store,
    watcher: ProgressReporter,
    options: Options,
) -> Publication:
    repo = (
        DryRunRepository.open(repository)
        if options.dry_run
        else Repository.open(repository, push=True)
    )
    with store.scratch() as scratch:
        signer = None if options.sign is None else sbom_and_signing.Signer(options.sign, scratch)
        if options.sbom:
            sbom_and_signing.require("syft", "--sbom")
        if signer:
            sbom_and_signing.require("cosign", "--sign")
            assert signer.public_key
        remote, stored = PublishedRepository(repo), Snapshot.stored(repo)
        survey = (Snapshot() if options.rebuild_catalogue else stored).renewed(remote)
        uploader = Uploader(
            remote, store, watcher, survey.history, options.sbom, signer, options.allow_older
        )
        strays = list(_send_strays(uploader, store, options.extra_record_cells))
        results = [(item, _send(uploader, item)) for item in items]
    cells = _joined([sent for item, sent in results if item.card], strays)
    touched = [sent for sent in cells if not sent.exit_status and sent.status != "unbuilt"]
    names = {sent.name for sent in touched}
    fingerprints = {sent.fingerprint for sent in touched if sent.fingerprint}
    places = reconcile(
        uploader, survey, names, fingerprints, allow_less=options.allow_less_verified
    )
    for sent in cells:
        own = [place for place in places if place.cell == sent.name]
        sent.tags += [place.tag for place in own if sent.digest and place.manifest == sent.digest]
        sent.notes += [place.remark for place in own if place.remark]
    bases = [sent for item, sent in results if not item.card]
    return Publication(repo.name, cells, bases, remote.written)


def _send(uploader: Uploader, item: PublishItem) -> UploadResult:
    """One parcel's fault does not stop the others. The registry's does."""
    sent = UploadResult(item.name)
    try:
        if item.card:
            uploader.cell(item, item.card, sent)
        else:
            uploader.base(item, sent)
    except (DeniedError, DownError):
        raise
    except KmatrixError as error:
        sent.notes.append(f"not published: {error}")
        sent.exit_status = error.exit_status
    finally:
        uploader.watcher.done(item.name)
    return sent


def _send_strays(uploader: Uploader, store: Store, globs: Sequence[str]) -> Iterator[UploadResult]:
    """The store's records of published images, such as those of `verify --image`."""
    remote = uploader.remote
    for line in {(e.cell, e.manifest): e for e in uploader.history.lines}.values():
        if not (line.manifest and line.image and line.fingerprint):
            continue
        if not any(fnmatchcase(line.cell, glob) for glob in globs):
            continue
        found = gather.records(store, line.image)
        is_new = any(tags.record(line.fingerprint, e.record) not in remote.tags for e in found)
        # With nothing new, a run that was stopped may still have left the cell's tags to move.
        if is_new or (found and line == uploader.history.current[line.cell]):
            count = uploader.records(line.fingerprint, found, remote.repo.head(line.manifest))
            own = (card for card in remote.cards(line.fingerprint) if card.cell == line.cell)
            if card := max(own, key=lambda card: card.created, default=None):
                sent = UploadResult(
                    line.cell, card.status, line.fingerprint, line.manifest, records=count
                )
                sent.tags += [str(card.tag)] * (card.tag in remote.tags)
                codes = {each.record.code for each in found if each.record.check == ON_DEVICE}
                if codes and card.asked.get(ON_DEVICE, CheckKey()).code not in codes:
                    sent.notes.append(_OTHER_TESTS)
                yield sent


def _joined(cells: list[UploadResult], strays: Sequence[UploadResult]) -> list[UploadResult]:
    by_name = {sent.name: sent for sent in cells}
    more = []
    for stray in strays:
        own = by_name.get(stray.name)
        if own and own.digest == stray.digest:
            own.records += stray.records
        elif stray.records or not own or own.status == "unbuilt":
            more.append(stray)
    replaced = {stray.name for stray in more}
    return [s for s in cells if s.status != "unbuilt" or s.name not in replaced] + more


def chosen(
    items: Sequence[PublishItem], matrix: Matrix | None, globs: Sequence[str], platform: str | None
) -> list[PublishItem]:
    """Of exports. The job that made them ran upstream's code, so our matrix names the tags."""
    names = [item.name for item in items]
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise InputError(f"no export is of {glob!r}", hint=suggest(glob, names))
    kept = []
    for item in items:
        card = item.card
        if globs and card and not any(fnmatchcase(item.name, glob) for glob in globs):
            continue
        if card and platform not in (None, card.platform):
            continue
        if card and matrix:
            if card.cell not in (cell.id for cell in matrix.cells):
                hint = "name the cells to publish, or the matrix that built them with -f"
                raise InputError(f"{matrix.path} has no cell {card.cell}", hint=hint)
            aliases = sorted(tag for tag, cell in matrix.file.aliases.items() if cell == card.cell)
            card = replace(card, aliases=tuple(aliases))
        kept.append(replace(item, card=card))
    return kept
