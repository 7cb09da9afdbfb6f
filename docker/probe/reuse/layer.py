"""Describe the files of this image, and hash those that kmatrix's build added to the base."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Docker and the kernel make these for each container.
NOT_OF_THE_IMAGE = ("/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf")

_VERSION_IN_A_PATH = re.compile(r"-[^-/]+(?=\.(dist-info|data)(/|$))")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/]+?)\.[^./]+(\.opt-\d)?\.pyc")
# An edit changes a source's size, so with those in the listing no bump would reuse anything.
_SOURCE_OR_METADATA = re.compile(r"\.(py[ci]?|c|cc|cpp|cu|cuh|h|hip|hpp|inl)$|\.dist-info/")
_BYTECODE_HEADER = 16  # bytes, among them the time of the source
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Layer:
    """What an image holds before any case has run in it.

    Attributes:
        listing: A hash of all that can be learned without opening a file: which files there are,
            their owners and modes, where links lead, and their sizes. Of an added source it has
            only whether that is empty.
        hashes: Of each added file's content, by its `portable` path.
        folders: Those that hold the added files.
    """

    listing: str
    hashes: dict[str, str]
    folders: list[str]

    @classmethod
    def read(cls, root: str, first_added: Path, left_out: Collection[str]) -> "Layer":
        """Look at every file below `root`. The build wrote `first_added` before any other."""
        start = first_added.stat()
        listing, hashes, folders = [], {}, set()
        for path, facts in _walk(root, left_out):
            name, detail = portable(path), ""
            if stat.S_ISLNK(facts.st_mode):
                detail = os.readlink(path)  # noqa: PTH115
            elif stat.S_ISREG(facts.st_mode):
                detail = str(facts.st_size)
                # A build can set back the time of a change, but not that of the inode. That one
                # is not enough either, since a layer that is pulled is unpacked in another order.
                if facts.st_mtime_ns >= start.st_mtime_ns or facts.st_ctime_ns >= start.st_ctime_ns:
                    hashes[name] = _hash(path)
                    folders.add(path.rpartition("/")[0] or "/")
                    if path == str(first_added) or _SOURCE_OR_METADATA.search(path):
                        detail = "" if facts.st_size else "empty"
            listing.append(f"{name}\0{facts.st_mode} {facts.st_uid} {facts.st_gid}\0{detail}")
        whole = os.fsencode("\0".join(sorted(listing)))
        return cls(hashlib.sha256(whole).hexdigest(), hashes, sorted(folders))


def portable(path: str) -> str:
    """Return a path without the version in the name of a wheel's metadata, which each bump has."""
    return _VERSION_IN_A_PATH.sub("", path) if ".d" in path else path


def _walk(root: str, left_out: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [root]
    while waiting:
        # The image's own user may be kept out of a folder, and then so are its cases.
        with suppress(PermissionError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.path not in left_out:
                    yield entry.path, entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)


def _hash(path: str) -> str:
    """Hash a file. Bytecode counts with its source, which Python only looks at from outside."""
    bytecode = _BYTECODE.fullmatch(path) if path.endswith(".pyc") else None
    found = hashlib.sha256(_hash(f"{bytecode[1]}/{bytecode[2]}.py").encode() if bytecode else b"")
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(_BYTECODE_HEADER if bytecode else 0)
            while chunk := file.read(_CHUNK):
                found.update(chunk)
    except (FileNotFoundError, PermissionError):
        return ""
    return found.hexdigest()[:32]
