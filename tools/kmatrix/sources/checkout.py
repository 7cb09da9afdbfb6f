"""Write a commit's files to a folder, with its reverts and submodules but no .git."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kmatrix.errors import BuildError, InputError
from kmatrix.host.process import Finished
from kmatrix.sources import folder
from kmatrix.sources.git import SUBMODULE, GitRepository, git_in, is_local
from kmatrix.sources.patches import is_applied, write_log

MAX_DEPTH = 8
_Entries = dict[str, tuple[str, str]]  # each path's mode and object


def export(
    repository: GitRepository,
    commit: str,
    reverts: Sequence[str],
    target: Path,
    depth: int = 0,
    *,
    kept_at: Path | None = None,
) -> list[str]:
    """Write the commit to `target`, and return notes for the user about skipped reverts.

    `kept_at` is where the store will keep the result unchanged. If it is given, files that equal
    those of the previous such export are hard links to them.
    """
    if depth > MAX_DEPTH:
        raise InputError(f"{repository.where}: submodules nest more than {MAX_DEPTH} deep")
    target.mkdir(parents=True, exist_ok=True)
    with repository.locked(), repository.store.scratch() as scratch:
        for sha in (commit, *reverts):
            repository.require(sha)
        tree = commit
        notes: list[str] = []
        if reverts:
            index = {"GIT_INDEX_FILE": str(scratch / "index")}
            tree, notes = _revert(repository, commit, reverts, index)
        env = {"GIT_INDEX_FILE": str(scratch / "fresh"), "GIT_WORK_TREE": str(target)}
        entries = _entries(repository, tree)
        is_written = kept_at is not None and _write_changes(repository, tree, entries, target, env)
        if not is_written:
            _read_tree(repository, env, "--reset", "-u", tree)
        if kept_at:
            last = [tree, kept_at.relative_to(repository.store.root).as_posix()]
            repository.store.write_json(*_last_export(repository), value=last)
    urls = _submodules(target)
    for path, (mode, sha) in entries.items():
        if mode == SUBMODULE and urls.get(path):
            child = replace(repository, url=_child_url(repository, urls[path]), submodule=True)
            child_kept_at = kept_at / path if kept_at else None
            export(child, sha, (), target / path, depth + 1, kept_at=child_kept_at)
    return notes


def _entries(repository: GitRepository, tree: str) -> _Entries:
    """Return the mode and object id of every path in a tree."""
    listing = os.fsdecode(repository.git("ls-tree", "-r", "-z", tree).stdout)
    entries = {}
    for row in listing.split("\0")[:-1]:
        details, _, path = row.partition("\t")
        mode, _, sha = details.split()
        entries[path] = (mode, sha)
    return entries


def _read_tree(repository: GitRepository, env: dict[str, str], *arguments: str) -> None:
    """Run `git read-tree`. It fetches the files that it lacks, so it can fail on the network."""
    done = repository.git("read-tree", *arguments, env=env)
    if not done.ok:
        raise repository.unreachable(done)


def _last_export(repository: GitRepository) -> tuple[str, str]:
    """Return the store path of the file that records the repository's latest export."""
    return "checkouts", f"{repository.folder.name}.json"


def _write_changes(
    repository: GitRepository, tree: str, entries: _Entries, target: Path, env: dict[str, str]
) -> bool:
    """Write only the files that differ from the last export, and hard-link the rest from it.

    Return False if that is not possible, and the whole tree must be written.
    """
    old_tree, place = repository.store.read_json(*_last_export(repository)) or ("", "")
    if not old_tree:
        return False
    old_folder = repository.store.path(place)
    kind, key, *_ = Path(place).parts
    if not repository.store.find(kind, key) or not old_folder.is_dir():
        return False
    before = _entries(repository, old_tree)
    changed = {path for path, _ in before.items() ^ entries.items()}
    if not before or any(path.endswith(".gitattributes") for path in changed):
        return False  # attributes can change how any other file is written
    same = {path: mode for path, (mode, _) in entries.items() if path not in changed}
    _read_tree(repository, env, old_tree)
    _read_tree(repository, env, "-m", "-u", old_tree, tree)
    files = []
    for path, mode in same.items():
        if mode == SUBMODULE:
            (target / path).mkdir(parents=True, exist_ok=True)
        else:
            files.append(path)
    try:
        folder.copy(old_folder, files, target)
    except FileNotFoundError:
        return False
    return True


def _revert(
    repository: GitRepository, commit: str, reverts: Sequence[str], index: dict[str, str]
) -> tuple[str, list[str]]:
    """Revert commits on top of `commit`. Return the resulting tree, and a note for each skip."""

    def apply(diff: bytes, *flags: str) -> Finished:
        return repository.git("apply", "--cached", *flags, env=index, stdin=diff)

    notes = []
    repository.git("read-tree", commit, env=index)
    for sha in reverts:
        if not repository.git("merge-base", "--is-ancestor", sha, commit).ok:
            notes.append(f"the revert of {sha[:12]} is passed over: {commit[:12]} does not hold it")
            continue
        undo = repository.git("diff-tree", "-p", "--binary", "--full-index", sha, f"{sha}^")
        if not undo.ok:
            raise repository.unreachable(undo)
        if not undo.stdout or is_applied(partial(apply, undo.stdout)):
            notes.append(f"the revert of {sha[:12]} is passed over: upstream has reverted it")
            continue
        done = apply(undo.stdout, "--3way")
        if not done.ok:
            if done.timed_out or "promisor remote" in done.stderr:
                raise repository.unreachable(done)
            message = f"{repository.where}: {sha[:12]} cannot be reverted on {commit[:12]}"
            log = repository.store.folder("logs") / f"revert-{sha[:12]}-{commit[:12]}.log"
            hint = "later commits changed the same lines; use a patch"
            raise BuildError(message, hint=hint, log=write_log(log, done))
    return repository.git("write-tree", env=index).text, notes


def _submodules(tree: Path) -> dict[str, str]:
    """Return each submodule's URL by its path, except those with `update = none`."""
    if not (tree / ".gitmodules").is_file():
        return {}
    listed = git_in(tree, "config", "--no-includes", "--file", ".gitmodules", "--null", "--list")
    pairs = (os.fsdecode(setting).partition("\n") for setting in listed.stdout.split(b"\0"))
    values = {key: value for key, _, value in pairs}
    names = [key.removesuffix(".path") for key in values if key.endswith(".path")]
    return {
        values[f"{name}.path"]: values.get(f"{name}.url", "")
        for name in names
        if values.get(f"{name}.update") != "none"
    }


def _child_url(parent: GitRepository, url: str) -> str:
    """Return the URL to fetch a submodule from, given the one in .gitmodules."""
    if url.startswith(("./", "../")):
        return relative_url(parent.url, url)
    # As in git: a remote repository must not make us read this machine's folders.
    reaches_in = is_local(url) and not is_local(parent.url)
    if reaches_in and parent.git("config", "protocol.file.allow").text != "always":
        message = f"{parent.where}: {parent.name} has a submodule at the local path {url}"
        raise InputError(message, hint="git's protocol.file.allow=always permits that")
    return url


def relative_url(parent: str, relative: str) -> str:
    """Resolve a submodule's `./` or `../` URL against its parent's, as git does."""
    base, separator = parent.rstrip("/"), "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            # In an scp-like URL, HOST:PATH, the first separator is a colon.
            cut = base.rfind("/") if "/" in base else base.rfind(":")
            base, separator = base[:cut], base[cut]
    return f"{base}{separator}{relative}"
