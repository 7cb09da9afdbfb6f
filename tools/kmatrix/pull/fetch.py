"""The choice against a registry, and the pull. Its requests do not grow with the tags."""

import re
from collections.abc import Sequence

from kmatrix.catalog import catalogue
from kmatrix.daemon import Daemon, transfer
from kmatrix.errors import AbsentError, InputError, KmatrixError, MachineError, suggest
from kmatrix.pull.choice import Choice, PullRequirements, choose
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Repository


def published(repository: Repository) -> list[CellSummary]:
    cards = catalogue.read(repository)
    if not cards:
        hint = "check the name; `kmatrix publish` writes the catalogue"
        raise AbsentError(f"{repository.name} has no catalogue of images", hint=hint)
    return cards


def check_selection(cards: Sequence[CellSummary], wish: PullRequirements, repository: str) -> None:
    """A name that nothing has is a mistake, not a machine that nothing suits."""
    libraries, cells = {c.library for c in cards}, {c.cell for c in cards}
    if wish.library and wish.library not in libraries:
        hint = suggest(wish.library, libraries)
        raise InputError(f"{repository} has no library {wish.library!r}", hint=hint)
    for glob in wish.cells:
        if not any(map(PullRequirements(wish.target, cells=[glob]).selects, cards)):
            raise InputError(f"{repository} has no cell {glob!r}", hint=suggest(glob, cells))
    if not any(map(wish.selects, cards)):
        raise InputError(f"no cell of {repository} matches --platform, --library and --cell")
    engines = [fit.engine for card in cards for fit in card.fits]
    if wish.engine and not any(map(wish.engine.matches, engines)):
        known = {f"{e.package}=={e.version}" if e.version else e.name for e in engines}
        hint = f"there is {', '.join(sorted(known))}" if known else "its matrix names no engine"
        message = f"no image of {repository} was checked against {wish.engine.text}"
        raise InputError(message, hint=hint)


def choose_available(
    repository: Repository, cards: Sequence[CellSummary], wish: PullRequirements
) -> Choice:
    """The best image that is still there, and is the one that the records speak of."""
    gone: list[str] = []
    while best := (choice := choose(cards, wish, gone)).best:
        card = best.card
        assert card.manifest
        try:
            config = repository.image(card.manifest, card.cpu).config.digest
        except AbsentError:
            gone.append(card.manifest)
            continue
        if config != card.image:
            message = f"{card.reference} is not the image that {card.cell}'s records are of"
            raise MachineError(message, hint="its publisher has to rebuild the catalogue")
        break
    return choice


def nothing_fits(choice: Choice, wish: PullRequirements, repository: str) -> KmatrixError:
    engine = f", with {wish.engine.text}" if wish.engine else ""
    message = f"{repository} has no verified image for {wish.target}{engine}"
    is_driver = any(re.search(r"(needs|refuses) driver", each.reason) for each in choice.others)
    hint = "update the driver" if is_driver else "`kmatrix build` makes an image of your own"
    return MachineError(message, hint=hint)


def no_gpu(cards: Sequence[CellSummary]) -> KmatrixError:
    archs = sorted({arch for card in cards if card.manifest for arch in card.archs})
    hint = f"--gpu names another machine's (there are images for {', '.join(archs) or 'none'}); "
    hint += "`--gpu none` takes an image to import and compile in"
    return MachineError("this host has no GPU, so no image would run a model here", hint=hint)


def pull(daemon: Daemon, card: CellSummary, say: transfer.LineHandler) -> None:
    """By digest. It gets the tag that never moves, or `docker image prune` would take it."""
    image = transfer.pull(daemon, str(card.reference), card.cpu, say)
    if card.tag:
        daemon.tag(image, f"{card.repository}:{card.tag}")
