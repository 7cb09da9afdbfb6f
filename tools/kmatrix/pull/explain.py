"""A choice in words and as JSON, and the command that runs its image."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from kmatrix.console.text import plain, table
from kmatrix.host.gpus import AMD_DEVICES
from kmatrix.pull.choice import Candidate, Choice, PullRequirements
from kmatrix.pull.engines import title
from kmatrix.pull.target import label
from kmatrix.records.summary import CellSummary, EngineSummary


@dataclass(frozen=True)
class Devices:
    """How this host lends its GPUs to a container."""

    amd_groups: Sequence[int] = ()
    by_cdi: bool = False


def run_line(offer: Candidate, devices: Devices) -> str:
    flags = []
    if offer.gpus and not offer.card.toolchain and offer.card.platform == "cuda":
        flags = ["--device=nvidia.com/gpu=all" if devices.by_cdi else "--gpus=all"]
    elif offer.gpus and not offer.card.toolchain:
        # For another machine, its own shell finds the number.
        groups = [*map(str, devices.amd_groups)] or [f'"$(stat -c %g {AMD_DEVICES[0]})"']
        flags = [f"--device={each}" for each in AMD_DEVICES]
        flags += [f"--group-add={each}" for each in groups]
    return " ".join(["docker run --rm -it", *flags, shlex.quote(str(offer.card.reference))])


def reasons(offer: Candidate) -> list[str]:
    card = offer.card
    archs = [arch for arch in card.archs if any(gpu.runs(arch) for gpu in offer.gpus)]
    where = ", ".join(archs or card.archs)
    ran = [
        f"{d.get('gpu')}" + f" (driver {d.get('driver')})" * bool(d.get("driver"))
        for d in offer.devices
    ]
    if offer.status == "cpu-verified":
        found = [f"cpu-verified for {where}: its checks passed, and no kernel ran on such a GPU"]
    else:
        found = [f"gpu-verified for {where}: its kernels ran on {', '.join(ran) or 'a GPU'}"]
    passed = [offer.fit] if offer.fit else [fit for fit in card.fits if fit.status == "passed"]
    held = [title(fit.engine) for fit in card.fits if fit.engine.held]
    for engine in (fit.engine for fit in passed):
        if engine.held:
            found.append(f"it holds {title(engine)}")
        elif title(engine) not in held:
            instead = f", and holds {', '.join(held)}" if held else " and does not hold it"
            found.append(f"it suits {title(engine)}{instead}: install that yourself")
    if not (passed or held):
        found.append("it holds no engine")
    if versions := ", ".join(f"{name} {each}" for name, each in card.versions.items()):
        found.append(f"it has {versions}")
    return found


def warnings(offer: Candidate, wish: PullRequirements) -> list[str]:
    card, found = offer.card, offer.doubts
    if card.toolchain:
        found.append("this is a toolchain image: it compiles kernels and cannot run models")
    elif not offer.gpus:
        found.append("with no GPU it imports the library and compiles kernels, and runs no model")
    unserved = dict.fromkeys(label(gpu) for gpu in wish.target.gpus if gpu not in offer.gpus)
    if unserved:
        found.append(f"it is not for {', '.join(unserved)}")
    if failed := [arch for arch, status in card.verdict.archs.items() if status == "failed"]:
        found.append(f"it failed on {', '.join(failed)}")
    if card.superseded:
        found.append(f"{card.cell} has moved on since this image")
    return found


def text(choice: Choice, wish: PullRequirements, stream: TextIO) -> str:
    lines = [f"for {wish.target}"]
    if best := choice.best:
        lines.append(f"chose {best.card.tag} ({size(best.card.size)})")
        lines += [f"  {each}" for each in reasons(best)]
        lines += [f"  warning: {each}" for each in warnings(best, wish)]
    said = [plain("\n".join(lines))]
    if choice.others:
        rows = [("", _name(each.card), each.reason[:300]) for each in choice.others]
        said += ["not chosen", table(rows, stream)]
    return "\n".join(said)


def size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _name(card: CellSummary) -> str:
    return str(card.tag) if card.superseded else card.cell


def as_json(choice: Choice, wish: PullRequirements) -> dict[str, Any]:
    gpus = [
        {"platform": each.platform, "name": each.name, "arch": each.arch, "driver": each.driver}
        for each in wish.target.gpus
    ]
    return {
        "host": {"cpu": wish.target.cpu, "gpus": gpus},
        "chosen": choice.best and _offer_json(choice.best, wish),
        "others": [
            _card_json(each.card) | {"would_work": each.would_work, "reason": each.reason}
            for each in choice.others
        ],
    }


def _card_json(card: CellSummary) -> dict[str, Any]:
    return {"id": card.cell, "fingerprint": card.fingerprint, "reference": card.reference}


def _offer_json(offer: Candidate, wish: PullRequirements) -> dict[str, Any]:
    card = offer.card
    return _card_json(card) | {
        "status": offer.status,
        "toolchain": card.toolchain,
        "size": card.size,
        "versions": card.versions,
        "engine": offer.fit and _engine_json(offer.fit.engine),
        "reasons": reasons(offer),
        "warnings": warnings(offer, wish),
    }


def _engine_json(engine: EngineSummary) -> dict[str, Any]:
    return {"name": engine.name, "version": engine.version, "held": engine.held}
