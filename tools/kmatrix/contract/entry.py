"""The whole check: read both sides, judge, keep what is new, apply acceptances."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kmatrix.contract import accept as accepting
from kmatrix.contract.broken import OwnFaults
from kmatrix.contract.cache import Memo, content_key
from kmatrix.contract.drift import misplaced, only_new, silent_changes
from kmatrix.contract.enums import check_mirrors
from kmatrix.contract.judge import Judge, Judgement, merged
from kmatrix.contract.layout import Package, find_package
from kmatrix.contract.library.surface import Surface
from kmatrix.contract.library.things import Missing, Module
from kmatrix.contract.model import Loaded, Result, Unresolved
from kmatrix.contract.quiet import quietly
from kmatrix.contract.uses import TORCH_OPS, Usage, Use, split, symbol
from kmatrix.store import Store


class Folder(NamedTuple):
    """A tree on disk. A `key` that identifies its contents saves reading it to find out."""

    path: Path
    key: str = ""


def compare(
    engine: Path | Folder,
    library: Path,
    *,
    library_name: str | None = None,
    engine_name: str | None = None,
    since: Path | None = None,
    engine_since: Path | Folder | None = None,
    platform: str | None = None,
    loaded: Loaded | None = None,
    accept: Iterable[object] = (),
    store: Store | None = None,
) -> Result:
    """Check an engine's folder against a library's. No code of either is run.

    A folder is a checkout, an sdist, an unpacked wheel, site-packages or the package itself.
    The names are import names, detected when not given. `since` and `engine_since` are earlier
    trees: what they show too is dropped. `loaded` overrides what is read of `library`. `accept`
    holds mappings with the fields of `Acceptance`. With no `store`, nothing is cached.
    """
    accepted = accepting.acceptances(accept)
    offered = find_package(library, library_name, role="library", other=engine_name or "")
    memo = Memo(store, "library", offered.name)
    new = EnginePackage.find(engine, engine_name, offered.name)
    old = EnginePackage.find(engine_since, new.package.name, offered.name) if engine_since else None
    earlier = Surface(find_package(since, offered.name, role="library"), memo) if since else None
    with quietly():
        leaks = _leaks(new, old, platform, store) if platform else Judgement([], [])
        usage = new.usage(offered, memo, store)
        judge = Judge(Surface(offered, memo, loaded), earlier)
        everything, unresolved = judged(usage, judge, bool(earlier))
        findings = everything
        if earlier or old:
            before = Judge(earlier) if earlier else judge
            baseline = judged(
                old.usage(offered, memo, store) if old else usage, before, bool(earlier)
            )
            findings = only_new(everything, baseline.findings, same_engine=old is None)
            if earlier:  # first, since these know what a shifted argument used to be
                findings = [*silent_changes(usage.uses, before, judge), *findings]
        modules = _modules(usage.uses, judge)
    memo.save()
    findings = merged(findings + leaks.findings)
    known = everything + findings
    return Result(
        engine=new.package.name,
        library=offered.name,
        uses=_count(usage.uses),
        findings=tuple(accepting.marked(finding, accepted) for finding in findings),
        unresolved=tuple(sorted({*unresolved, *leaks.unresolved})),
        modules=modules,
        unused_acceptances=tuple(
            entry for entry in accepted if not any(accepting.matches(entry, f) for f in known)
        ),
    )


def used_symbols(
    engine: Folder, engine_name: str | None, library: Path, library_name: str, store: Store
) -> set[str]:
    """Return every dotted name of the library that the engine mentions, guarded or not."""
    offered = find_package(library, library_name, role="library", other=engine_name or "")
    reader = EnginePackage.find(engine, engine_name, offered.name)
    with quietly():
        usage = reader.usage(offered, Memo(store, "library", offered.name), store)
    return {symbol(use.path) for use in usage.uses if not use.path.startswith(TORCH_OPS)}


class EnginePackage(NamedTuple):
    package: Package
    key: str

    @classmethod
    def find(cls, tree: Path | Folder, name: str | None, library: str) -> "EnginePackage":
        path, key = tree if isinstance(tree, Folder) else Folder(tree)
        return cls(find_package(path, name, role="engine", other=library), key)

    def usage(self, library: Package, library_memo: Memo, store: Store | None) -> Usage:
        def read() -> Usage:
            from kmatrix.contract.prefetch import reading_ahead

            with reading_ahead(self.package, library, library_memo):
                from kmatrix.contract.engine.reader import read_engine

                return read_engine(self.package, library.name)

        memo = Memo(store, "engine", self.package.name, library.name, self.identity())
        usage = Usage.from_json(memo.get("usage", read))
        memo.save()
        return usage

    def identity(self) -> str:
        if self.key:
            return self.key
        files = self.package.sources.values()
        return content_key(" ".join(f + content_key(self.package.read(f)) for f in files).encode())


def judged(usage: Usage, judge: Judge, has_earlier: bool, *, inside: bool = True) -> Judgement:
    findings, unresolved = judge.judge(usage.uses)
    findings += [*misplaced(usage.uses, judge), *usage.strays]
    own_faults = OwnFaults(judge, branches_count=has_earlier).find(usage.uses if inside else [])
    for found in (*check_mirrors(usage, judge.library), *own_faults):
        if isinstance(found, Unresolved):
            unresolved.append(found)
        else:
            findings.append(found)
    return Judgement(merged(findings), [*usage.unresolved, *unresolved, *judge.library.unreadable])


def _leaks(
    new: EnginePackage, old: EnginePackage | None, name: str, store: Store | None
) -> Judgement:
    from kmatrix.contract.leaks import Imports, leaks
    from kmatrix.contract.platforms import Platform

    platform, memo = Platform(name), Memo(store, "imports", new.package.name, name)
    engine = Imports(new.package, platform, memo)
    found = list(leaks(engine, Imports(old.package, platform, memo) if old else None))
    memo.save()
    return Judgement(found, engine.unresolved)


def _count(uses: list[Use]) -> int:
    """`a.b.c(x)` is one use, though each of its steps is checked."""
    named = {(use.file, use.line, symbol(use.path)) for use in uses}
    return len(named - {(file, line, name.rpartition(".")[0]) for file, line, name in named})


def _modules(uses: list[Use], judge: Judge) -> tuple[str, ...]:
    names = set()
    for use in judge.applicable(uses):
        if use.kind in ("import", "attribute") and not use.path.startswith(TORCH_OPS):
            if judge.is_guarded(use, "module" if use.kind == "import" else "attribute"):
                continue
            things = judge.library.resolve(use.path)
            names.update([split(use.path)[0]] if use.kind == "import" else [])
            if not isinstance(things, Missing):
                names.update(t.name for t in things if isinstance(t, Module))
    return tuple(sorted(name for name in names if judge.library.module(name)))
