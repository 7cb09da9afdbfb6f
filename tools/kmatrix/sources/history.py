"""A repository's commits, to choose among: refs, first parents, and what touched a file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kmatrix.errors import InputError, UnreachableError, suggest
from kmatrix.sources.git import OFFLINE, GitRepository, full_name, short_names


@dataclass(frozen=True)
class Revision:
    commit: str
    kind: Literal["tag", "branch", "commit"]
    name: str  # the tag or the branch, or a short SHA


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    time: int
    subject: str


@dataclass(frozen=True)
class GitHistory:
    """As the remote was when it was first asked."""

    repository: GitRepository

    @cached_property
    def refs(self) -> dict[str, str]:
        refs = self.repository.remote_refs()
        with self.repository.locked():
            self.repository.refresh(answers=True)
        return refs

    @property
    def tags(self) -> list[str]:
        prefix = "refs/tags/"
        return [name.removeprefix(prefix) for name in self.refs if name.startswith(prefix)]

    def find(self, text: str) -> Revision:
        """A tag, a branch, another ref or a SHA, perhaps followed by git's `~N` or `^N`."""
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
        repository = self.repository
        try:
            refs = self.refs
        except UnreachableError:
            if not (re.fullmatch(r"[0-9a-f]{40}", name) and repository.has(name)):
                raise
            refs = {}
        if ref := full_name(name, refs):
            if ref.startswith(("refs/tags/", "refs/heads/")):
                _, space, short = ref.split("/", 2)
                return Revision(refs[ref], "tag" if space == "tags" else "branch", short)
            return Revision(refs[ref], "commit", refs[ref][:12])
        if re.fullmatch(r"[0-9a-fA-F]{4,40}", name):
            commit = repository.expand(name.lower())
            return Revision(commit, "commit", commit[:12])
        message = f"{repository.where}: {repository.name} has no tag, branch or commit {name!r}"
        raise InputError(message, hint=suggest(name, short_names(refs)))

    def holds(self, commit: str, ancestor: str) -> bool:
        return self.repository.git("merge-base", "--is-ancestor", ancestor, commit, env=OFFLINE).ok

    def first_parents(self, old: str, new: str, files: Collection[str] = ()) -> list[str]:
        """What `new` has on its own line and `old` lacks, oldest first: all, or edits of files."""
        paths = [f":(literal){file}" for file in files]
        return self._git("rev-list", "--first-parent", "--reverse", new, f"^{old}", "--", *paths)

    def commits(self, shas: Sequence[str]) -> list[Commit]:
        shown = ("--no-walk=unsorted", "--format=%H%x00%P%x00%ct%x00%s")
        rows = self._git("rev-list", *shown, "--stdin", stdin="\n".join(shas)) if shas else []
        fields = (row.split("\0", 3) for row in rows if not row.startswith("commit "))
        return [Commit(sha, (*up.split(),), int(at or 0), said) for sha, up, at, said in fields]

    def _git(self, *arguments: str, stdin: str = "") -> list[str]:
        done = self.repository.git(*arguments, env=OFFLINE, stdin=stdin.encode())
        if not done.ok:
            raise self.repository.damaged(done)
        return [line for line in done.stdout.decode(errors="replace").split("\n") if line]
