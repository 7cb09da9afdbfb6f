"""Decide which files a folder holds as a source, and resolve a local source to its entry."""

import json
import os
import posixpath
import re
from functools import partial
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.files import follow_links
from kmatrix.matrix.source import Entry, Source
from kmatrix.sources import folder, releases
from kmatrix.sources.git import describe, git_in
from kmatrix.sources.local_files import LocalSnapshot
from kmatrix.store import Store, file_digest

MAX_LINKED_BYTES = 4 * 1024**3  # of all that a folder's links bring in from elsewhere
# In a library's source, an absolute link into one of these means that place in the base image.
_SYSTEM = re.compile(r"/(bin|dev|etc|lib\w*|opt|proc|sbin|sys|usr)(/|$)")
_LOCK_KEYS = {"version", "images", "sources", "pip"}


def resolve_local(source: Source, store: Store, *, keep: bool) -> Entry:
    """Return the entry of a file or a folder on this machine, as it is now.

    With `keep`, it is also copied into the store, which is where a build or a check reads it.
    """
    path = Path(source.address)
    if path.is_file():
        return _resolve_file(source, path, store, keep=keep)
    if not path.is_dir() or source.kind == "wheel":
        hint = f"a relative path starts at {source.folder}"
        raise InputError(f"{source.where}: there is nothing to build at {path}", hint=hint)
    snapshot = LocalSnapshot.take(_paths(source, path, store))
    if keep:
        snapshot.keep(store)
    return {"sha256": snapshot.key, **checked_out(path)}


def checked_out(path: Path) -> Entry:
    """Return the `commit` of a checkout and its `describe`, or nothing for any other folder."""
    head = git_in(path, "rev-parse", "--verify", "HEAD") if (path / ".git").exists() else None
    if not head or not head.ok:
        return {}
    return {"commit": head.text, "describe": describe(partial(git_in, path), head.text)}


def is_written_by_kmatrix(path: str, matrix_folder: Path, store: Store) -> bool:
    """Return whether a path is in the store, or is a matrix's lock or its temporary copy.

    No input includes these, because a run would then change its own inputs.
    """
    if f"{path}/".startswith(f"{store.root}/"):
        return True
    parent, _, name = path.rpartition("/")
    if ".lock" not in name or parent != str(matrix_folder):
        return False
    if re.fullmatch(r"\..+\.lock\.[0-9a-f]{12}", name):
        return True
    try:
        content = json.loads(Path(path).read_bytes()) if name.endswith(".lock") else None
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and "version" in content and content.keys() <= _LOCK_KEYS


def _resolve_file(source: Source, path: Path, store: Store, *, keep: bool) -> Entry:
    """Return the entry of an archive or a wheel."""
    if source.kind == "wheel" or path.suffix == ".whl":
        releases.wheel_name(path.name, source)
    sha256 = file_digest(path)
    if source.sha256 not in ("", sha256):
        raise InputError(f"{source.where}: {path} has the SHA-256 {sha256}, not {source.sha256}")
    entry = {"files": [{"name": path.name, "sha256": sha256}]}
    if keep:
        releases.file(source, entry, path.name, store)
    return entry


def _paths(source: Source, root: Path, store: Store) -> dict[str, str]:
    """Return where to read each of a source's files.

    A link that would lead nowhere in a copy of the folder is replaced by what it leads to here.
    """
    names = folder.files(root)
    if source.is_engine:
        names += _ignored_modules(root, names) + _absent_submodules(root)
    paths = {
        name: f"{root}/{name}"
        for name in names
        if not is_written_by_kmatrix(f"{root}/{name}", source.folder, store)
    }
    linked_bytes = 0
    for link in _outward_links(source, root, paths):
        del paths[link]
        for name, path in follow_links(root / link, link, skip=folder.NEVER_CONTENT):
            if source.is_engine and not name.endswith(".py"):
                continue  # only its Python is read, and a link may lead to a model's weights
            paths[name] = str(path)
            linked_bytes += path.lstat().st_size
            if linked_bytes > MAX_LINKED_BYTES:
                limit = f"{MAX_LINKED_BYTES // 1024**3} GiB"
                message = f"{source.where}: with {root / link}, its links lead to over {limit}"
                raise InputError(message, hint="remove the link, or have git ignore it")
    return paths


def _ignored_modules(root: Path, listed: list[str]) -> list[str]:
    """Return the modules inside an engine's packages that git ignores, such as generated ones."""
    folders = {posixpath.dirname(name) for name in listed if name.endswith(".py")}
    folders -= {""} if "__init__.py" not in listed else set()
    outermost = (each for each in folders if not each or posixpath.dirname(each) not in folders)
    found = {
        posixpath.join(package, name)
        for package in outermost
        for name in folder.walk(root / package, folder.NEVER_CONTENT)
        if name.endswith(".py") or (root / package / name).is_dir()  # the latter is a link
    }
    return sorted(found.difference(listed))


def _absent_submodules(root: Path) -> list[str]:
    """Return the empty folders of submodules that were never checked out, for a reader to name."""
    if not (root / ".gitmodules").is_file():
        return []
    listed = git_in(root, "config", "--file=.gitmodules", "--get-regexp", r"\.path$")
    names = re.findall(r"(?m)\.path (.+)$", listed.text)
    inside = [posixpath.normpath(name) for name in names if ".." not in name and name[0] != "/"]
    return [name for name in inside if (root / name).is_dir() and not any((root / name).iterdir())]


def _outward_links(source: Source, root: Path, paths: dict[str, str]) -> list[str]:
    """Return the links whose targets exist here, and are not among the folder's own files."""
    links = [name for name, path in paths.items() if os.path.islink(path)]  # noqa: PTH114
    if not links:
        return []
    own = {".", *paths, *(str(parent) for name in paths for parent in Path(name).parents)}
    outward = []
    for name in links:
        text, real = (root / name).readlink(), Path(os.path.realpath(root / name))
        as_written = posixpath.normpath(Path(name).parent / text)
        stays_inside = not as_written.startswith(("/", "../")) and (
            os.path.relpath(real, root) in own
        )
        is_for_the_image = _SYSTEM.match(str(text)) and not real.is_relative_to(source.folder)
        is_kept = stays_inside or (is_for_the_image and not source.is_engine)
        if real.exists() and not is_kept and not root.is_relative_to(real):
            outward.append(name)
    return outward
