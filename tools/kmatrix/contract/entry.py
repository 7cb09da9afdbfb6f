"""Run the passes of the check in order, and assemble the result."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kmatrix.contract import unreadable
from kmatrix.contract.accept import mark_accepted, unused_acceptances, validate_acceptances
from kmatrix.contract.broken import BrokenLibraryFinder
from kmatrix.contract.cache import Memo, content_key
from kmatrix.contract.changes import misplaced_arguments, only_new, silent_changes
from kmatrix.contract.enums import check_enum_copies
from kmatrix.contract.judge import Judge, Judgement, deduplicated
from kmatrix.contract.layout import Package, find_package
from kmatrix.contract.library.objects import Missing, Module
from kmatrix.contract.library.surface import ApiSurface
from kmatrix.contract.model import Finding, Loaded, Result, Unresolved
from kmatrix.contract.quiet import quietly
from kmatrix.contract.siblings import PackageWithSiblings
from kmatrix.contract.uses import TORCH_OPS, Usage, Use, split, symbol
from kmatrix.store import Store, digest


class Folder(NamedTuple):
    """A source tree on disk.

    `key` identifies its contents for the cache. Without one, every source file is hashed.
    """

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
    """Check an engine against a library, without running the code of either.

    Each folder is a checkout, an sdist, an unpacked wheel, site-packages or the package itself.
    `library_name` and `engine_name` are import names, which are detected when not given.

    `since` and `engine_since` are earlier releases: findings that they have too are dropped.
    `platform` turns on the check for imports of other platforms' packages. `loaded` overrides what
    is read from the library's source. `accept` holds mappings with the fields of `Acceptance`.
    Without a `store`, nothing is cached.
    """
    acceptances = validate_acceptances(accept)
    package = find_package(library, library_name, role="library", other=engine_name or "")
    memo = Memo(store, "library", package.name)
    new_engine = EnginePackage.find(engine, engine_name, package.name)
    old_engine = None
    if engine_since:
        old_engine = EnginePackage.find(engine_since, new_engine.package.name, package.name)
    old_library = None
    if since:
        old_library = ApiSurface(find_package(since, package.name, role="library"), memo)
    has_earlier = old_library is not None

    with quietly():
        leaks = Judgement([], [])
        if platform:
            leaks = _check_platform(new_engine, old_engine, platform, store)
        usage = new_engine.usage(package, memo, store)
        judge = Judge(ApiSurface(package, memo, loaded), old_library)
        old_judge = Judge(old_library) if old_library else judge
        unread_before = unreadable.in_earlier_library(usage.uses, old_judge) if old_library else []
        all_findings, unresolved = run_checks(usage, judge, has_earlier)
        findings = all_findings
        if old_library or old_engine:
            old_usage = old_engine.usage(package, memo, store) if old_engine else usage
            baseline = run_checks(old_usage, old_judge, has_earlier)
            findings = only_new(all_findings, baseline.findings, same_engine=old_engine is None)
            if old_engine:
                # What was not read may have held a guard, and then an old failure is not real.
                is_harmless = _count_failures(findings) == _count_failures(all_findings)
                unread = unreadable.in_engine(old_usage.unresolved, "earlier engine")
                unread_before += [finding._replace(guarded=is_harmless) for finding in unread]
            if old_library:
                # Of two duplicates the first is kept, and these say what an argument used to be.
                findings = [*silent_changes(usage.uses, old_judge, judge), *findings]
        modules = _unguarded_modules(usage.uses, judge)
    memo.save()

    findings = deduplicated(unreadable.one_for_each_file(findings + leaks.findings + unread_before))
    return Result(
        engine=new_engine.package.name,
        library=package.name,
        uses=_count_uses(usage.uses),
        findings=tuple(mark_accepted(finding, acceptances) for finding in findings),
        unresolved=tuple(sorted({*unresolved, *leaks.unresolved})),
        modules=modules,
        # An acceptance is still in use if its finding was dropped only for being old.
        unused_acceptances=unused_acceptances(acceptances, all_findings + findings),
    )


def used_symbols(
    engine: Folder, engine_name: str | None, library: Path, library_name: str, store: Store
) -> set[str]:
    """Return every dotted name of the library that the engine mentions, guarded or not."""
    package = find_package(library, library_name, role="library", other=engine_name or "")
    reader = EnginePackage.find(engine, engine_name, package.name)
    with quietly():
        usage = reader.usage(package, Memo(store, "library", package.name), store)
    return {symbol(use.path) for use in usage.uses if not use.path.startswith(TORCH_OPS)}


class EnginePackage(NamedTuple):
    """An engine's package, with the cache key of its tree ("" if it has none)."""

    package: Package
    key: str

    @classmethod
    def find(cls, tree: Path | Folder, name: str | None, library: str) -> "EnginePackage":
        """Find the engine's package in a tree, which may hold the library too."""
        path, key = tree if isinstance(tree, Folder) else Folder(tree)
        package = find_package(path, name, role="engine", other=library)
        # If the tree is the package itself, what lies beside it is no part of the engine.
        if package.root == path.resolve():
            package = PackageWithSiblings(
                package.name, package.parent, package.root, library=library
            )
        return cls(package, key)

    def usage(self, library: Package, library_memo: Memo, store: Store | None) -> Usage:
        """Return what the engine uses of the library, from the cache if it is there."""

        def read() -> Usage:
            # Imported late: a cached check needs neither, and the second process should start
            # before this one spends time on loading the reader.
            from kmatrix.contract.prefetch import prefetching

            with prefetching(self.package, library, library_memo):
                from kmatrix.contract.engine.reader import read_engine

                return read_engine(self.package, library.name)

        memo = Memo(store, "engine", self.package.name, library.name, self.identity())
        usage = Usage.from_json(memo.get("usage", read))
        memo.save()
        return usage

    def identity(self) -> str:
        """Return the tree's key, or else a hash of all that reading the package depends on."""
        if self.key:
            return self.key
        listing = (
            file + content_key(self.package.read(file)) for file in self.package.sources.values()
        )
        return digest([*listing, self.package.broken])


def run_checks(usage: Usage, judge: Judge, has_earlier: bool, *, inside: bool = True) -> Judgement:
    """Run every check that needs only one version of the library.

    `has_earlier` says that the caller will subtract an earlier library's findings. Without
    `inside`, the library is not checked against itself.
    """
    unread = [*unreadable.in_engine(usage.unresolved), *unreadable.behind_uses(usage.uses, judge)]
    findings, unresolved = judge.judge(usage.uses)
    findings += [*unread, *misplaced_arguments(usage.uses, judge), *usage.wrapper_findings]
    for found in check_enum_copies(usage, judge.library):
        if isinstance(found, Unresolved):
            unresolved.append(found)
        else:
            findings.append(found)
    findings += [unreadable.in_library(entry, None) for entry in judge.library.unread.take()]
    if inside:
        findings += BrokenLibraryFinder(judge, branches_count=has_earlier).find(usage.uses)
    return Judgement(
        deduplicated(unreadable.one_for_each_file(findings)),
        [*usage.unresolved, *unresolved, *judge.library.unread.entries],
    )


def _count_failures(findings: list[Finding]) -> int:
    return sum(finding.fails for finding in findings)


def _check_platform(
    new: EnginePackage, old: EnginePackage | None, platform_name: str, store: Store | None
) -> Judgement:
    """Find the engine's unguarded imports of packages that this platform does not have."""
    # Imported late: `platforms` needs tomllib, and the one-file zip runs on Python 3.10.
    from kmatrix.contract.leaks import ImportGraph, find_leaks
    from kmatrix.contract.platforms import Platform

    platform = Platform(platform_name)
    memo = Memo(store, "imports", new.package.name, platform_name)
    graph = ImportGraph(new.package, platform, memo)
    old_graph = ImportGraph(old.package, platform, memo) if old else None
    findings = list(find_leaks(graph, old_graph))
    memo.save()
    # A leak counts as guarded unless the earlier file shows that it has lost a guard.
    leaking = {finding.file for finding in findings}
    unread_before = old_graph.unresolved if old_graph else []
    for finding in unreadable.in_engine(unread_before, "earlier engine"):
        findings.append(finding._replace(guarded=finding.file not in leaking))
    return Judgement([*unreadable.in_engine(graph.unresolved), *findings], graph.unresolved)


def _count_uses(uses: list[Use]) -> int:
    """Count uses as a person would: `a.b.c(x)` is one, though each of its steps is checked."""
    named = {(use.file, use.line, symbol(use.path)) for use in uses}
    prefixes = {(file, line, name.rpartition(".")[0]) for file, line, name in named}
    return len(named - prefixes)


def _unguarded_modules(uses: list[Use], judge: Judge) -> tuple[str, ...]:
    """Return the library's modules that the engine uses with no guard."""
    names = set()
    for use in judge.applicable(uses):
        if use.kind not in ("import", "attribute") or use.path.startswith(TORCH_OPS):
            continue
        if judge.is_guarded(use, "module" if use.kind == "import" else "attribute"):
            continue
        if use.kind == "import":
            names.add(split(use.path)[0])
        objects = judge.library.resolve(use.path)
        if not isinstance(objects, Missing):
            names.update(obj.name for obj in objects if isinstance(obj, Module))
    return tuple(sorted(name for name in names if judge.library.module(name)))
