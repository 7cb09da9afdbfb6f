"""Resolve a source to a lock entry, and turn that entry into files."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kmatrix.errors import UnreachableError
from kmatrix.matrix.source import Entry, Source
from kmatrix.sources import archive, checkout, folder, patches, releases, vendored
from kmatrix.sources.git import GitRepository
from kmatrix.sources.local_files import changed_meanwhile, is_kept
from kmatrix.sources.local_sources import resolve_local
from kmatrix.store import Store, digest


@dataclass(frozen=True)
class Tree:
    """A source's files on this machine, with a key that identifies their contents."""

    path: Path
    key: str
    label: str
    notes: tuple[str, ...] = ()
    stored: bool = True  # False if `path` is the user's own folder, and not in the store

    def names(self) -> list[str]:
        """Return the relative paths of the files that belong to the source."""
        return list(folder.walk(self.path)) if self.stored else folder.files(self.path)

    def copy_to(self, target: Path, only: list[str] | None = None, *, link: bool = True) -> None:
        """Copy all files, or `only` those named. With `link`, stored ones are hard-linked."""
        names = self.names() if only is None else only
        folder.copy(self.path, names, target, link=link and self.stored)


def source_key(source: Source, entry: Entry) -> str:
    """Return a hash of a source's contents, whatever their origin. It needs no network."""
    facts = {key: entry.get(key) for key in ("commit", "describe", "reverts", "files", "sha256")}
    if source.vendored:
        facts["vendored"] = [source.vendored, vendored.SCHEME]
    return digest([facts, [patch.sha256 for patch in source.patches]])[:24]


def is_prebuilt(entry: Entry) -> bool:
    """Return whether a lock entry names wheels, so that there is nothing to compile."""
    return any(file["name"].endswith(".whl") for file in entry.get("files", ()))


@dataclass(frozen=True)
class Fetcher:
    """Resolves sources, and fetches their files into the store.

    With `packages_only`, it contacts package indexes but no git host.
    """

    store: Store
    packages_only: bool = False

    def resolve(self, source: Source) -> Entry:
        """Return the lock entry for what the source points to now."""
        if source.kind == "git":
            return self._resolve_git(source)
        if source.kind == "pypi":
            return releases.resolve(source, self.store)
        if source.is_local_file:
            return resolve_local(source, self.store, keep=True)
        return releases.resolve_url(source, self.store)

    def open(self, source: Source, entry: Entry | None = None) -> Tree:
        """Return a tree to read. For a release with no lock entry, its smallest file is enough."""
        if entry is None and source.kind == "pypi" and not source.format:
            entry = releases.smallest(source, self.store)
        return self.tree(source, entry or self.resolve(source))

    def tree(self, source: Source, entry: Entry) -> Tree:
        """Return the tree of a locked source, fetching and patching it if the store lacks it."""
        key = source_key(source, entry)
        if source.patches:
            return self._patched(source, self.tree(replace(source, patches=()), entry), key)
        if source.kind == "path" and "files" not in entry:
            return Tree(self._snapshot(source, entry), key, source.label)

        def fill(target: Path) -> list[str]:
            if source.kind == "git":
                return checkout.export(
                    self.repository(source),
                    entry["commit"],
                    entry["reverts"],
                    target,
                    kept_at=self.store.path("trees", key, "src"),
                )
            archive.unpack(self.file(source, entry, entry["files"][0]["name"]), target)
            return []

        path, notes = self._stored(key, fill)
        return Tree(path, key, source.label, tuple(notes))

    def file(self, source: Source, entry: Entry, name: str) -> Path:
        """Return one of an entry's files or, for a vendored package, the wheel made from it."""
        if not source.vendored:
            return releases.file(source, entry, name, self.store)

        def fill(staged: Path) -> None:
            vendored.repack(releases.file(source, entry, name, self.store), source, staged)

        key = digest([source_key(source, entry), name])[:24]
        return next(self.store.ensure("wheels", key, fill).glob("*.whl"))

    def is_stored(self, source: Source, entry: Entry) -> bool:
        """Return whether the store has the source's unpatched tree, or one of its files."""
        if self.store.path("trees", source_key(replace(source, patches=()), entry)).is_dir():
            return True
        files = entry.get("files", ())
        return any(
            self.store.path("downloads", file["sha256"], file["name"]).is_file() for file in files
        )

    def moved_tag(self, source: Source, entry: Entry, *, any_ref: bool = False) -> str | None:
        """Return a warning if a locked tag has moved or was deleted.

        Return None if it has not, and raise if the remote cannot tell. With `any_ref`, the remote
        is also asked about a ref that the entry calls a branch, since the entry may be wrong.
        """
        was_tag = (
            entry.get("tag")
            or source.ref.startswith("refs/tags/")
            or entry.get("describe", "").startswith(f"{source.ref}-0-g")
        )
        may_be_tag = any_ref and not source.ref.startswith("refs/heads/")
        if not source.ref or not (was_tag or may_be_tag):
            return None
        now = self.repository(source).find_tag(source.ref, timeout=10)
        if now == entry["commit"] or not (now or was_tag):
            return None
        change = f"has moved to {now[:12]}" if now else "was deleted"
        return (
            f"{source.where}: the tag {source.ref} {change}; the lock keeps {entry['commit'][:12]} "
            "until `kmatrix lock --update`"
        )

    def _snapshot(self, source: Source, entry: Entry) -> Path:
        """Return the store's copy of a local folder, as it was when `entry` was resolved."""
        key = entry["sha256"]
        if not is_kept(self.store, key) and self.resolve(source)["sha256"] != key:
            raise changed_meanwhile(source.address)
        return self.store.path("snapshots", key)

    def _stored(self, key: str, fill: Callable[[Path], Any]) -> tuple[Path, Any]:
        """Return a stored tree's folder and what `fill` returned when it first wrote the tree."""

        def write(staged: Path) -> None:
            (staged / "notes.json").write_text(json.dumps(fill(staged / "src")))

        stored = self.store.ensure("trees", key, write)
        return stored / "src", json.loads((stored / "notes.json").read_text())

    def _patched(self, source: Source, plain: Tree, key: str) -> Tree:
        """Return a stored copy of the tree `plain` with the source's patches applied."""

        def fill(target: Path) -> list[int]:
            plain.copy_to(target)  # git apply replaces files, so hard links are safe
            log = self.store.folder("logs") / f"patch-{key}.log"
            return patches.apply(source.patches, target, source.where, log)

        path, applied = self._stored(key, fill)
        names = [source.patches[position].path.name for position in applied]
        notes = [f"the patch {name} is passed over: upstream already holds it" for name in names]
        return Tree(path, key, source.label, (*plain.notes, *notes))

    def repository(self, source: Source) -> GitRepository:
        """Return the store's clone of a git source's repository. Nothing is fetched yet."""
        return GitRepository(source.address, self.store, self.packages_only, source.where)

    def _resolve_git(self, source: Source) -> Entry:
        """Fetch a git source's commit and reverts, and return its lock entry."""
        repository = self.repository(source)
        with repository.locked():
            if source.ref:
                wanted, is_tag = repository.find_ref(source.ref)
            else:
                wanted, is_tag = source.commit, False
            try:
                repository.refresh()
            except UnreachableError:
                # Commits that were fetched before can be resolved offline.
                if not all(map(repository.has, (wanted, *source.reverts))):
                    raise
            commit, *reverts = map(repository.expand, (wanted, *source.reverts))
            for sha in (commit, *reverts):
                repository.require(sha)
            version = repository.describe(commit)
        if is_tag and any(map(str.isdigit, source.ref)):
            # If the commit has several tags, `git describe` may pick another than the one named.
            version = f"{source.ref.removeprefix('refs/tags/')}-0-g{commit[:9]}"
        entry = {"commit": commit, "describe": version, "reverts": reverts, "tag": is_tag}
        # An annotated tag's own SHA differs from its commit's, which the lock must not take amiss.
        named = zip((wanted, *source.reverts), (commit, *reverts), strict=True)
        peeled = {typed: sha for typed, sha in named if not sha.startswith(typed)}
        return entry | {"peeled": peeled} if peeled else entry
