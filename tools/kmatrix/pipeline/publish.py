"""`kmatrix publish`: send what passed and every record, and then move the tags."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from kmatrix.errors import DeniedError, DownError, InputError, KmatrixError, suggest
from kmatrix.host.log import Watcher
from kmatrix.matrix.cells import Matrix
from kmatrix.pipeline.publishing import extras, gather, tags
from kmatrix.pipeline.publishing.catalogue import Survey
from kmatrix.pipeline.publishing.parcel import Parcel
from kmatrix.pipeline.publishing.rehearsal import Rehearsal
from kmatrix.pipeline.publishing.sender import Sender, Sent
from kmatrix.pipeline.publishing.settle import settle
from kmatrix.pipeline.publishing.shelf import Shelf
from kmatrix.records import ON_DEVICE
from kmatrix.records.card import Asked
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
    strays: Sequence[str] = ()  # globs: the cells whose images' records the store is searched for


@dataclass(frozen=True)
class Publication:
    repository: str
    cells: list[Sent]
    bases: list[Sent]
    written: list[str]  # tags, in order


def publish(
    repository: str, parcels: Sequence[Parcel], store: Store, watcher: Watcher, options: Options
) -> Publication:
    repo = Rehearsal.open(repository) if options.dry_run else Repository.open(repository, push=True)
    with store.scratch() as scratch:
        signer = None if options.sign is None else extras.Signer(options.sign, scratch)
        if options.sbom:
            extras.require("syft", "--sbom")
        if signer:
            extras.require("cosign", "--sign")
            assert signer.public_key
        shelf, stored = Shelf(repo), Survey.stored(repo)
        survey = (Survey() if options.rebuild_catalogue else stored).renewed(shelf)
        sender = Sender(
            shelf, store, watcher, survey.history, options.sbom, signer, options.allow_older
        )
        strays = list(_send_strays(sender, store, options.strays))
        results = [(parcel, _send(sender, parcel)) for parcel in parcels]
    cells = _joined([sent for parcel, sent in results if parcel.card], strays)
    touched = [sent for sent in cells if not sent.exit_status and sent.status != "unbuilt"]
    names = {sent.name for sent in touched}
    fingerprints = {sent.fingerprint for sent in touched if sent.fingerprint}
    places = settle(sender, survey, names, fingerprints, allow_less=options.allow_less_verified)
    for sent in cells:
        own = [place for place in places if place.cell == sent.name]
        sent.tags += [place.tag for place in own if sent.digest and place.manifest == sent.digest]
        sent.notes += [place.remark for place in own if place.remark]
    bases = [sent for parcel, sent in results if not parcel.card]
    return Publication(repo.name, cells, bases, shelf.written)


def _send(sender: Sender, parcel: Parcel) -> Sent:
    """One parcel's fault does not stop the others. The registry's does."""
    sent = Sent(parcel.name)
    try:
        if parcel.card:
            sender.cell(parcel, parcel.card, sent)
        else:
            sender.base(parcel, sent)
    except (DeniedError, DownError):
        raise
    except KmatrixError as error:
        sent.notes.append(f"not published: {error}")
        sent.exit_status = error.exit_status
    finally:
        sender.watcher.done(parcel.name)
    return sent


def _send_strays(sender: Sender, store: Store, globs: Sequence[str]) -> Iterator[Sent]:
    """The store's records of published images, such as those of `verify --image`."""
    shelf = sender.shelf
    for line in {(e.cell, e.manifest): e for e in sender.history.lines}.values():
        if not (line.manifest and line.image and line.fingerprint):
            continue
        if not any(fnmatchcase(line.cell, glob) for glob in globs):
            continue
        found = gather.records(store, line.image)
        is_new = any(tags.record(line.fingerprint, e.record) not in shelf.tags for e in found)
        # With nothing new, a run that was stopped may still have left the cell's tags to move.
        if is_new or (found and line == sender.history.current[line.cell]):
            count = sender.records(line.fingerprint, found, shelf.repo.head(line.manifest))
            own = (card for card in shelf.cards(line.fingerprint) if card.cell == line.cell)
            if card := max(own, key=lambda card: card.created, default=None):
                sent = Sent(line.cell, card.status, line.fingerprint, line.manifest, records=count)
                sent.tags += [str(card.tag)] * (card.tag in shelf.tags)
                codes = {each.record.code for each in found if each.record.check == ON_DEVICE}
                if codes and card.asked.get(ON_DEVICE, Asked()).code not in codes:
                    sent.notes.append(_OTHER_TESTS)
                yield sent


def _joined(cells: list[Sent], strays: Sequence[Sent]) -> list[Sent]:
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


def check_aliases(matrix: Matrix) -> None:
    names = [cell.id for cell in matrix.cells]
    for alias, cell in matrix.file.aliases.items():
        place = ("aliases", alias)
        if alias in names or alias in matrix.excluded or not tags.may_be_alias(alias):
            message = f"the alias {alias!r} is a cell's name or a tag that kmatrix keeps for itself"
            raise matrix.document.error(place, message, "choose another name")
        if cell not in names and cell not in matrix.excluded:
            hint = "an alias takes one cell's name" if re.search(r"[*?]", cell) else ""
            raise matrix.document.error(place, f"no cell is {cell!r}", hint or suggest(cell, names))


def chosen(
    parcels: Sequence[Parcel], matrix: Matrix | None, globs: Sequence[str], platform: str | None
) -> list[Parcel]:
    """Of exports. The job that made them ran upstream's code, so our matrix names the tags."""
    names = [parcel.name for parcel in parcels]
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise InputError(f"no export is of {glob!r}", hint=suggest(glob, names))
    kept = []
    for parcel in parcels:
        card = parcel.card
        if globs and card and not any(fnmatchcase(parcel.name, glob) for glob in globs):
            continue
        if card and platform not in (None, card.platform):
            continue
        if card and matrix:
            if card.cell not in (cell.id for cell in matrix.cells):
                hint = "name the cells to publish, or the matrix that built them with -f"
                raise InputError(f"{matrix.path} has no cell {card.cell}", hint=hint)
            aliases = sorted(tag for tag, cell in matrix.file.aliases.items() if cell == card.cell)
            card = replace(card, aliases=tuple(aliases))
        kept.append(replace(parcel, card=card))
    return kept
