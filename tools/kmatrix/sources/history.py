"""Look up refs and list commits in a repository's history, for `bump` and `bisect`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kmatrix.errors import InputError, UnreachableError, suggest
from kmatrix.sources.git import OFFLINE, GitRepository, full_name, short_names


@dataclass(frozen=True)
class Revision:
    """A commit, and the tag, branch or SHA by which it was named."""

    commit: str
    kind: Literal["tag", "branch", "commit"]
    name: str  # the tag or the branch, or a short SHA


@dataclass(frozen=True)
class Commit:
    """One commit's parents, commit time and subject line."""

    sha: str
    parents: tuple[str, ...]
    time: int
    subject: str


@dataclass(frozen=True)
class GitHistory:
    """A remote repository's history, fetched once on first use."""

    repository: GitRepository

    @cached_property
    def refs(self) -> dict[str, str]:
        """Fetch the branches and tags, and return the commit of each ref."""
        refs = self.repository.remote_refs()
        with self.repository.locked():
            self.repository.refresh(is_reachable=True)
        return refs

    @property
    def tags(self) -> list[str]:
        """Return the names of the remote's tags."""
        prefix = "refs/tags/"
        return [name.removeprefix(prefix) for name in self.refs if name.startswith(prefix)]

    def find(self, text: str) -> Revision:
        """Resolve a tag, branch, other ref or SHA, which may end in git's `~N` or `^N`."""
        match = re.fullmatch(r"(.+?)((?:[~^]\d*)*)", text, re.DOTALL)
        name, steps = match.groups() if match else ("", "")
        revision = self._named(name)
        with self.repository.locked():
            self.repository.require(revision.commit)
        if not steps:
            return revision
        found = self.repository.git("rev-parse", "--verify", revision.commit + steps, env=OFFLINE)
        if not found.ok:
            raise InputError(f"{self.repository.where}: {self.repository.name} has no {text}")
        return Revision(found.text, "commit", found.text[:12])

    def _named(self, name: str) -> Revision:
        """Resolve a ref or a SHA. A full SHA that was fetched before also resolves offline."""
        repository = self.repository
        try:
            refs = self.refs
        except UnreachableError:
            if not (re.fullmatch(r"[0-9a-f]{40}", name) and repository.has(name)):
                raise
            refs = {}
        if ref := full_name(name, refs):
            if ref.startswith(("refs/tags/", "refs/heads/")):
                _, namespace, short = ref.split("/", 2)
                return Revision(refs[ref], "tag" if namespace == "tags" else "branch", short)
            return Revision(refs[ref], "commit", refs[ref][:12])
        if re.fullmatch(r"[0-9a-fA-F]{4,40}", name):
            commit = repository.expand(name.lower())
            return Revision(commit, "commit", commit[:12])
        message = f"{repository.where}: {repository.name} has no tag, branch or commit {name!r}"
        raise InputError(message, hint=suggest(name, short_names(refs)))

    def contains(self, commit: str, ancestor: str) -> bool:
        """Return whether `ancestor` is in the history of `commit`."""
        return self.repository.git("merge-base", "--is-ancestor", ancestor, commit, env=OFFLINE).ok

    def first_parents(self, old: str, new: str, files: Collection[str] = ()) -> list[str]:
        """Return the first-parent commits that `new` has and `old` lacks, oldest first.

        With `files`, return only the commits that change one of them.
        """
        paths = [f":(literal){file}" for file in files]
        return self._git("rev-list", "--first-parent", "--reverse", new, f"^{old}", "--", *paths)

    def commits(self, shas: Sequence[str]) -> list[Commit]:
        """Return the details of the given commits, in the same order."""
        if not shas:
            return []
        options = ("--no-walk=unsorted", "--format=%H%x00%P%x00%ct%x00%s")
        commits = []
        for row in self._git("rev-list", *options, "--stdin", stdin="\n".join(shas)):
            if row.startswith("commit "):  # rev-list prints this header before each row
                continue
            sha, parents, time, subject = row.split("\0", 3)
            commits.append(Commit(sha, tuple(parents.split()), int(time or 0), subject))
        return commits

    def _git(self, *arguments: str, stdin: str = "") -> list[str]:
        """Run git offline, and return the non-empty lines of its output."""
        done = self.repository.git(*arguments, env=OFFLINE, stdin=stdin.encode())
        if not done.ok:
            raise self.repository.damaged(done)
        return [line for line in done.stdout.decode(errors="replace").split("\n") if line]
