"""Every card that was published, in one line each; and from those, what to keep and to tag."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from kmatrix.catalog import artifacts
from kmatrix.records.summary import CellSummary


@dataclass(frozen=True)
class HistoryEntry:
    created: str
    content: str
    cell: str
    fingerprint: str | None
    image: str | None
    manifest: str | None
    verified: bool
    broken: bool  # a check other than the contract failed, so it is no good for any engine
    on_gpu: tuple[str, ...] = ()  # archs
    engines: tuple[str, ...] = ()  # those whose contract passed
    aliases: tuple[str, ...] = ()

    @classmethod
    def of(cls, card: CellSummary) -> "HistoryEntry":
        verdict = card.verdict
        passed = (fit.engine for fit in card.fits if fit.status == "passed")
        return cls(
            card.created,
            artifacts.content(card),
            card.cell,
            card.fingerprint,
            card.image,
            card.manifest,
            verdict.verified,
            any(each.status == "failed" and each.name != "contract" for each in verdict.checks),
            tuple(arch for arch, status in verdict.archs.items() if status == "gpu-verified"),
            tuple(f"{each.package} {each.version or each.source}" for each in passed),
            card.aliases,
        )


@dataclass(frozen=True)
class TagTarget:
    """Where a tag that moves should be."""

    tag: str
    cell: str
    manifest: str | None
    remark: str = ""


@dataclass(frozen=True)
class PublishHistory:
    lines: tuple[HistoryEntry, ...]  # oldest first

    @classmethod
    def of(cls, lines: Iterable[HistoryEntry]) -> "PublishHistory":
        return cls(tuple(sorted(lines, key=lambda line: (line.created, line.content))))

    @cached_property
    def current(self) -> dict[str, HistoryEntry]:
        return {line.cell: line for line in self.lines}

    @cached_property
    def good(self) -> list[HistoryEntry]:
        newest = {(line.cell, line.image): line for line in self.lines}
        return [
            line
            for line in self.lines
            if line.verified and line.manifest and not newest[line.cell, line.image].broken
        ]

    @cached_property
    def moving(self) -> dict[str, str]:
        """Each tag that moves, with its cell. An alias is with the cell that took it last."""
        current = (line for line in self.lines if line is self.current[line.cell])
        aliases = {alias: line.cell for line in current for alias in line.aliases}
        return aliases | {cell: cell for cell in self.current}

    def place(self, tag: str, now: str | None, *, allow_less: bool) -> TagTarget:
        """`now` is the manifest that the tag is on."""
        cell = self.moving[tag]
        best = next((line for line in reversed(self.good) if line.cell == cell), None)
        holds = any(line.manifest == now for line in self.good)
        if not best:
            is_ours = now and any(line.manifest == now for line in self.lines)
            remark = f"{tag} is on an image that has since failed, and no other has passed"
            return TagTarget(tag, cell, now, remark if is_ours and not holds else "")
        lost = self._on_gpu(now) - self._on_gpu(best.manifest)
        if lost and not allow_less:
            remark = (
                f"{tag} stays on an image whose kernels ran on {', '.join(sorted(lost))}; it moves "
                "when the new one's have, or with --allow-less-verified"
            )
            return TagTarget(tag, cell, now, remark)
        return TagTarget(tag, cell, best.manifest)

    def _on_gpu(self, manifest: str | None) -> set[str]:
        return {arch for line in self.good if line.manifest == manifest for arch in line.on_gpu}

    def kept(self, tagged: Mapping[str, str | None]) -> list[HistoryEntry]:
        """Each cell's current card; and the last good one for it, for each engine and each tag."""
        under = {(self.moving[tag], manifest) for tag, manifest in tagged.items()}
        last: dict[tuple[str, str | None], HistoryEntry] = {}
        for line in self.good:
            for reason in (None, *line.engines):
                last[line.cell, reason] = line
            if (line.cell, line.manifest) in under:
                last[line.cell, line.manifest] = line
        chosen = {*self.current.values(), *last.values()}
        return [line for line in reversed(self.lines) if line in chosen]
