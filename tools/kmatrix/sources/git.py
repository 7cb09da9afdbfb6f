"""Run git, and keep one bare clone of each remote repository in the store."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kmatrix.errors import InputError, KmatrixError, MachineError, UnreachableError, suggest
from kmatrix.host import machine, process
from kmatrix.matrix.source import is_remote, without_credentials
from kmatrix.store import Store, digest

SUBMODULE = "160000"  # the mode of a submodule's entry in a git tree
_ANSWER_SECONDS = 60
_IDLE_SECONDS = 120
_TRANSFER_SECONDS = 3600
_FORCE_PUSH_HINT = "after a force-push, `kmatrix lock --update` takes what a branch points to now"
# When each URL last timed out. Without this, all of its pins would wait out the timeout in turn.
_hung: dict[str, tuple[float, process.Finished]] = {}
_MIN_VERSION = (2, 32)  # the first whose `apply` takes --3way with --cached
# We may be started by a git hook, whose variables point at the user's own repository.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    *("GIT_NAMESPACE", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
)
_ENV: dict[str, str | None] = {
    **dict.fromkeys(_REPOSITORY_VARIABLES),
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}
# These keep git from fetching missing objects. The first covers a git too old for the second.
OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
# The user's settings decide how a host is reached, but never what a tree holds.
_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    "core.fsync=objects,derived-metadata,reference",
    "core.hooksPath=/dev/null",
    "core.attributesFile=/dev/null",
    "submodule.recurse=false",
    "apply.whitespace=nowarn",
    "apply.ignoreWhitespace=no",
    "protocol.version=2",  # with an older one, few servers give out a file by its hash
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    f"http.lowSpeedTime={_IDLE_SECONDS}",
)
# We start the server of a local repository ourselves, so we can allow partial clones of it, and
# skip the search for deltas.
_LOCAL_UPLOAD_PACK = (
    "git -c uploadpack.allowFilter -c uploadpack.allowAnySHA1InWant -c pack.window=0 upload-pack"
)


def is_local(url: str) -> bool:
    """Return whether a repository's URL is a path or a `file://` URL."""
    return url.startswith("file://") or not is_remote(url)


def git_in(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str | None] | None = None,
    timeout: float = _TRANSFER_SECONDS,
    stdin: bytes = b"",
) -> process.Finished:
    """Run git in `folder` with our settings, ignoring any repository above that folder.

    A full disk or too old a git raises MachineError. Other failures are left to the caller.
    """
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    variables = {**_ENV, "GIT_CEILING_DIRECTORIES": str(folder.resolve().parent), **(env or {})}
    command = ["git", *settings, *arguments]
    done = process.run(
        command, timeout=timeout, env=variables, cwd=folder, stdin=stdin, idle=_IDLE_SECONDS
    )
    # git often says only that it could not write, and not why.
    write_failed_on_full_disk = "writ" in done.stderr and machine.is_full(folder)
    if write_failed_on_full_disk or re.search(f"{machine.FULL_DISK}|Out of diskspace", done.stderr):
        raise MachineError(f"{folder}: the disk is full", hint="`kmatrix clean` frees what we use")
    if not done.ok and re.search("unknown option|cannot be used together", done.stderr):
        require_version()
    return done


def require_version() -> str:
    """Return the output of `git --version`, or raise MachineError if git is too old.

    An older git can do most of what we need, so `git_in` checks only after a command has failed.
    """
    output = process.run(["git", "--version"], timeout=_ANSWER_SECONDS).text
    version = tuple(int(number) for number in re.findall(r"\d+", output)[:2])
    if version < _MIN_VERSION:
        major, minor = _MIN_VERSION
        raise MachineError(f"{output} is too old", hint=f"install git {major}.{minor} or later")
    return output


def describe(git: Callable[..., process.Finished], commit: str) -> str:
    """Return TAG-DISTANCE-gSHA for a commit, as setuptools_scm would get it from a checkout.

    With no tag, the distance counts from 0.0.
    """
    tagged = git("describe", "--tags", "--long", "--abbrev=9", "--match", "*[0-9]*", commit)
    return tagged.text or f"0.0-{git('rev-list', '--count', commit).text}-g{commit[:9]}"


def possible_names(ref: str) -> tuple[str, ...]:
    """Return the full names that a short name may mean. As in git, a tag comes before a branch."""
    return f"refs/tags/{ref}", f"refs/heads/{ref}", ref, f"refs/{ref}"


def full_name(ref: str, refs: Collection[str]) -> str | None:
    """Return the one of `refs` that a short name means."""
    return next((name for name in possible_names(ref) if name in refs), None)


def short_names(refs: Collection[str]) -> list[str]:
    """Return the names of the tags and branches among `refs`, without their prefixes."""
    return [ref.split("/", 2)[2] for ref in refs if ref.startswith(("refs/tags/", "refs/heads/"))]


@dataclass(frozen=True)
class GitRepository:
    """The store's bare, partial clone of a remote repository, shared by all of its commits.

    Hold `locked()` while fetching into it. `where` is the place in the user's input that error
    messages name.
    """

    url: str
    store: Store
    packages_only: bool
    where: str
    submodule: bool = False  # only its trees are needed, so it is fetched without history

    @property
    def name(self) -> str:
        """Return the URL without credentials, which is safe to show."""
        return without_credentials(self.url)

    @property
    def folder(self) -> Path:
        """Return the clone's folder, creating an empty repository on first use."""

        def create(staged: Path) -> None:
            done = git_in(staged, "init", "--quiet", "--bare", "--template=", ".")
            if not done.ok:
                raise MachineError(f"git cannot make a repository in the store: {_cause(done)}")

        return self.store.ensure(
            "git", digest([self.name, self.submodule])[:24], create, grows=True
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the clone against other threads and processes."""
        with self.store.lock("git", self.name):
            # Only a killed git can have left these. They would block the next one, or waste disk.
            for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
                for stale in self.folder.glob(pattern):
                    stale.unlink(missing_ok=True)
            yield

    def git(
        self,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        timeout: float = _TRANSFER_SECONDS,
        stdin: bytes = b"",
    ) -> process.Finished:
        """Run git in the clone, with the remote configured as `origin`."""
        # git enforces --packages-only, so a host that insteadOf maps to a folder is still read.
        variables = {"GIT_ALLOW_PROTOCOL": "file"} if self.packages_only else {}
        variables |= {"GIT_DIR": str(self.folder), **(env or {})}
        command = ["-c", f"remote.origin.url={self.url}", *arguments]
        if is_local(self.url):
            command = ["-c", f"remote.origin.uploadpack={_LOCAL_UPLOAD_PACK}", *command]
        return git_in(self.folder, *command, env=variables, timeout=timeout, stdin=stdin)

    def unreachable(self, done: process.Finished) -> KmatrixError:
        """Return the error to raise for a git command that failed to get data from the remote."""
        if re.search(r"not our ref|did not send all necessary|unadvertised object", done.stderr):
            message = f"{self.where}: {self.name} no longer has the files of this commit"
            return InputError(message, hint=_FORCE_PUSH_HINT)
        if re.search("dubious ownership|unsafe repository", done.stderr):
            hint = "if you trust its owner, add it to `safe.directory` in your global git settings"
            return InputError(f"{self.where}: git refuses {self.name}: {_cause(done)}", hint=hint)
        if not is_remote(self.url):
            return InputError(
                f"{self.where}: cannot read the repository {self.name}: {_cause(done)}"
            )
        if self.packages_only and re.search(r"transport '\w+' not allowed", done.stderr):
            return UnreachableError(f"{self.name} is not contacted with --packages-only")
        return UnreachableError(f"{self.name} cannot be reached: {_cause(done)}")

    def damaged(self, done: process.Finished) -> KmatrixError:
        """Return the error to raise for a git command that failed to read the clone itself."""
        message = f"the store's copy of {self.name} cannot be read: {_cause(done)}"
        return MachineError(message, hint="`kmatrix clean` removes it")

    def remote_refs(self, *patterns: str, timeout: float | None = None) -> dict[str, str]:
        """Return the commit of each ref on the remote, with annotated tags peeled."""
        if self.url in _hung:
            hung_at, failure = _hung[self.url]
            if time.monotonic() - hung_at < _ANSWER_SECONDS:
                raise self.unreachable(failure)
        done = self.git("ls-remote", "--", "origin", *patterns, timeout=timeout or _ANSWER_SECONDS)
        if done.timed_out and not timeout:
            _hung[self.url] = time.monotonic(), done
        if not done.ok:
            raise self.unreachable(done)
        # Sorting by name puts TAG^{}, the commit, after TAG, so the commit wins in the result.
        pairs = sorted(line.split("\t")[::-1] for line in done.text.split("\n") if line)
        if any(len(sha) != 40 for _, sha in pairs):
            message = f"{self.where}: {self.name} is a SHA-256 repository, and only SHA-1 is read"
            raise InputError(message, hint="clone it, and name the folder in its place")
        return {name.removesuffix("^{}"): sha for name, sha in pairs}

    def find_ref(self, ref: str) -> tuple[str, bool]:
        """Return the commit of a tag or a branch on the remote, and whether it is a tag."""
        refs = self.remote_refs()
        if name := full_name(ref, refs):
            return refs[name], name.startswith("refs/tags/")
        is_sha = re.fullmatch(r"[0-9a-fA-F]{7,40}", ref)
        hint = "a SHA goes in `commit`" if is_sha else suggest(ref, short_names(refs))
        raise InputError(f"{self.where}: {self.name} has no tag or branch {ref!r}", hint=hint)

    def find_tag(self, ref: str, *, timeout: float) -> str | None:
        """Return the commit of the remote's tag that `ref` names, or None if it has no such tag."""
        names = [name for name in possible_names(ref) if name.startswith("refs/tags/")]
        refs = self.remote_refs(*names, *(name + "^{}" for name in names), timeout=timeout)
        return next((refs[name] for name in names if name in refs), None)

    def refresh(self, *, is_reachable: bool = False) -> None:
        """Fetch every branch and tag. File contents are fetched later, when a tree needs them.

        Pass `is_reachable` if the remote has just responded, to skip the test for that.
        """
        if not is_reachable:
            self.remote_refs("HEAD")  # this has a short timeout, in case the server hangs
        if (self.folder / "shallow").exists():
            depth = ["--unshallow"]
        elif self.submodule:
            depth = []
        else:
            depth = ["--filter=blob:none"]
        refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        done = self._fetch("--prune", *depth, "origin", *refspecs)
        if not done.ok:
            raise self.unreachable(done)

    def fetch_blobs(self, blobs: Collection[str]) -> None:
        """Fetch file contents by id in one request, the way git fills in a partial clone."""
        command = ("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags")
        options = ("--no-write-fetch-head", "--no-recurse-submodules", "--filter=blob:none")
        done = self.git(*command, *options, "--stdin", "origin", stdin="\n".join(blobs).encode())
        if not done.ok:
            raise self.unreachable(done)

    def _fetch(self, *arguments: str) -> process.Finished:
        """Run `git fetch` with lazy fetching turned off.

        A shallow remote lacks some parents, and a lazy fetch of one would start another without
        end.
        """
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow")
        return self.git("fetch", *options, *arguments, env={"GIT_NO_LAZY_FETCH": "1"})

    def has(self, commit: str) -> bool:
        """Return whether a commit was fetched completely. Only a finished fetch writes its ref."""
        return self.git("show-ref", "--verify", "--quiet", f"refs/kmatrix/{commit}").ok

    def require(self, commit: str) -> None:
        """Fetch a commit if needed, and keep it under a ref of ours that survives force-pushes."""
        if self.has(commit) or self._keep(commit):
            return
        self.remote_refs("HEAD")
        depth = "--depth=1" if self.submodule else "--filter=blob:none"
        done = self._fetch(depth, "origin", f"{commit}:refs/kmatrix/{commit}")
        if done.ok:
            return
        if done.timed_out:
            raise self.unreachable(done)
        self.refresh()  # some servers give out only what a ref points to
        if not self._keep(commit):
            hint = f"check the SHA; a fork's commit needs that fork's `git`; {_FORCE_PUSH_HINT}"
            raise InputError(f"{self.where}: {self.name} has no commit {commit}", hint=hint)

    def _keep(self, commit: str) -> bool:
        """Give a commit our own ref if a fetched ref contains it, and return whether one does."""
        holders = self.git("for-each-ref", "--count=1", "--contains", commit, env=OFFLINE)
        return bool(holders.text) and self.git("update-ref", f"refs/kmatrix/{commit}", commit).ok

    def expand(self, prefix: str) -> str:
        """Return the full SHA of the one fetched commit that starts with `prefix`."""
        if len(prefix) == 40:  # it may be a tag's own SHA, or not fetched yet
            peeled = self.git("rev-parse", "--verify", f"{prefix}^{{commit}}", env=OFFLINE)
            return peeled.text or prefix
        objects = self.git("rev-parse", f"--disambiguate={prefix}", env=OFFLINE).text.split()
        commits = [sha for sha in objects if self.git("cat-file", "-t", sha).text == "commit"]
        if len(commits) > 1:
            shown = self.git("log", "--no-walk", "--format=%H (%s)", *commits).text.splitlines()
            message = f"{self.where}: the short SHA {prefix} is ambiguous in {self.name}"
            raise InputError(message, hint=f"write one of: {', '.join(shown)}")
        if not commits:
            hint = "a commit that is on no branch needs its full SHA"
            raise InputError(f"{self.where}: {self.name} has no commit {prefix}", hint=hint)
        return commits[0]

    def describe(self, commit: str) -> str:
        """Return TAG-DISTANCE-gSHA for a commit that was fetched."""
        return describe(partial(self.git, env=OFFLINE), commit)


def _cause(done: process.Finished) -> str:
    """Return the line of git's stderr that best explains its failure, without credentials."""
    lines = done.stderr.splitlines() or ["git failed"]
    cause = next((line for line in lines if line.startswith(("fatal:", "ssh:"))), lines[-1])
    return without_credentials(cause.removeprefix("fatal: ").rstrip(":"))
