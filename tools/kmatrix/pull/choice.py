"""Which published image suits a machine best, and why not each of the others. Pure."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from kmatrix.host.gpus import Gpu
from kmatrix.pull import nvidia
from kmatrix.pull.engines import WantedEngine, title, version_of
from kmatrix.pull.target import Target, label, model_of
from kmatrix.records import Record, Status
from kmatrix.records.devices import ON_DEVICE
from kmatrix.records.summary import CellSummary, EngineCompatibility

_VERIFIED = ("cpu-verified", "gpu-verified")


@dataclass(frozen=True)
class PullRequirements:
    target: Target
    engine: WantedEngine | None = None
    library: str | None = None
    platform: str | None = None
    cells: Sequence[str] = ()  # globs
    toolchain: bool = False

    def selects(self, card: CellSummary) -> bool:
        return (
            self.library in (None, card.library)
            and self.platform in (None, card.platform)
            and (not self.cells or any(fnmatchcase(card.cell, each) for each in self.cells))
        )

    @property
    def takes_toolchains(self) -> bool:
        """With neither a GPU nor an engine, nobody means to run a model."""
        return self.toolchain or not (self.target.gpus or self.engine)


@dataclass(frozen=True)
class Candidate:
    """An image that would work."""

    card: CellSummary
    status: Status  # on these GPUs
    gpus: tuple[Gpu, ...] = ()  # those of the target that it runs on
    fit: EngineCompatibility | None = None  # with the engine that was asked for

    @property
    def doubts(self) -> list[str]:
        found = (nvidia.doubt(self.card, gpu) for gpu in self.gpus if gpu.platform == "cuda")
        return list(dict.fromkeys(filter(None, found)))

    @property
    def devices(self) -> list[dict[str, Any]]:
        """Where its kernels ran, of the GPUs with an arch of the target's."""
        record = self.card.found.get(ON_DEVICE)
        ran = record.data.get("devices", []) if isinstance(record, Record) else []
        archs = {each for gpu in self.gpus for each in (gpu.arch, gpu.target)}
        ours = [each for each in ran if each.get("arch") in archs]
        return ours if self.status == "gpu-verified" else []


@dataclass(frozen=True)
class PassedOver:
    card: CellSummary
    reason: str
    would_work: bool = False


@dataclass(frozen=True)
class Choice:
    best: Candidate | None
    others: tuple[PassedOver, ...]  # those that would work come first, the better before


def _ran_on_this_model(offer: Candidate) -> bool:
    models = {model_of(gpu.name) for gpu in offer.gpus} - {None}
    return any(model_of(str(each.get("gpu"))) in models for each in offer.devices)


# What makes one image better, weightiest first, and what is said of the one that lacks it.
_MERITS: tuple[tuple[Callable[[Candidate], Any], str], ...] = (
    (lambda o: not o.card.toolchain, "it is a toolchain image"),
    (lambda o: len(o.gpus), "it runs on fewer of these GPUs"),
    (lambda o: _VERIFIED.index(o.status), "it is only cpu-verified"),
    (lambda o: o.card.verdict.verified, "it did not pass on all its archs"),
    (lambda o: bool(o.fit and o.fit.engine.held), "it suits the engine and does not hold it"),
    (lambda o: version_of(o.fit.engine.version if o.fit else ""), "it is for an older engine"),
    (lambda o: bool(o.fit and o.fit.engine.served), "its pin was not made for this engine"),
    (lambda o: not o.card.superseded, "its cell has a newer image"),
    (lambda o: not o.doubts, "it is less sure to work with this driver"),
    (_ran_on_this_model, "its kernels did not run on this model of GPU"),
    (lambda o: version_of(o.card.versions.get(o.card.library, "")), "its library is older"),
    (lambda o: o.card.labels.get("kmatrix.warm") == "true", "it has no kernels compiled ahead"),
    (lambda o: o.card.created, "it was published earlier"),
    (lambda o: (o.card.cell, o.card.manifest), "it is as good, and the name decided"),
)


def choose(
    cards: Iterable[CellSummary], wish: PullRequirements, gone: Sequence[str] = ()
) -> Choice:
    """`gone` has the manifests that the catalogue names and the registry no longer holds."""
    offers, refused = [], []
    for card in sorted(
        filter(wish.selects, cards), key=lambda c: (c.cell, c.superseded, c.created)
    ):
        found = _offer(card, wish)
        if isinstance(found, Candidate) and card.manifest in gone:
            found = "the registry no longer has its image"
        if isinstance(found, Candidate):
            offers.append(found)
        else:
            refused.append(PassedOver(card, found))
    offers.sort(key=lambda offer: [merit(offer) for merit, _ in _MERITS], reverse=True)
    if not offers:
        return Choice(None, tuple(refused))
    best = offers[0]
    lesser = [PassedOver(each.card, _shortfall(each, best), True) for each in offers[1:]]
    return Choice(best, (*lesser, *refused))


def _shortfall(offer: Candidate, best: Candidate) -> str:
    if offer.card.manifest == best.card.manifest:
        return "it is the same image"
    return next(said for merit, said in _MERITS if merit(offer) != merit(best))


def _offer(card: CellSummary, wish: PullRequirements) -> Candidate | str:
    """Or the first reason why the image will not do."""
    target = wish.target
    suited = [gpu for gpu in target.gpus if any(map(gpu.runs, card.archs))]
    if target.gpus and not suited:
        ours = ", ".join(dict.fromkeys(gpu.arch for gpu in target.gpus))
        return f"it is for {', '.join(card.archs)}, not {ours}"
    if card.cpu != target.cpu:
        return f"it is for {card.cpu}, not {target.cpu}"
    tried = [_on_gpu(card, gpu) for gpu in suited] or [_without_gpu(card)]
    offers = [each for each in tried if isinstance(each, Candidate)]
    if not offers:
        return tried[0]
    if not card.manifest:
        return "its image was not published"
    if card.toolchain and not wish.takes_toolchains:
        return "it is a toolchain image, which cannot run models (--toolchain takes it)"
    status = min((each.status for each in offers), key=_VERIFIED.index)
    offer = Candidate(card, status, tuple(gpu for each in offers for gpu in each.gpus))
    return _with_engine(offer, wish.engine) if wish.engine else offer


def _on_gpu(card: CellSummary, gpu: Gpu) -> Candidate | str:
    """A pass or a failure on one arch says nothing of another."""
    found = [status for arch, status in card.verdict.archs.items() if gpu.runs(arch)]
    passed = [status for status in found if status in _VERIFIED]
    if "failed" in found or not passed:
        return _unverified(card, "failed" if "failed" in found else found[0], f" on {label(gpu)}")
    if gpu.platform == "cuda" and (refusal := nvidia.refusal(card, gpu)):
        return refusal
    return Candidate(card, max(passed, key=_VERIFIED.index), (gpu,))


def _without_gpu(card: CellSummary) -> Candidate | str:
    return (
        Candidate(card, card.status)
        if card.verdict.verified
        else _unverified(card, card.status, "")
    )


def _unverified(card: CellSummary, status: Status, where: str) -> str:
    reason = card.verdict.reason.partition("\n")[0]
    said = "it failed" if status == "failed" else "it is not verified"
    return f"{said}{where if card.image else ''}{reason and ': '}{reason}"


def _with_engine(offer: Candidate, wanted: WantedEngine) -> Candidate | str:
    fit = wanted.fit(offer.card)
    if not fit:
        return f"it was not checked against {wanted.text}"
    if fit.status == "passed":
        return replace(offer, fit=fit)
    said = "it does not suit" if fit.status == "failed" else "it is not known to suit"
    return f"{said} {title(fit.engine)}: {fit.reason.partition(chr(10))[0]}"
