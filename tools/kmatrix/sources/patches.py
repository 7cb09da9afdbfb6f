"""Patch files, applied to a tree."""

import base64
import contextlib
import math
import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kmatrix.errors import BuildError, InputError
from kmatrix.host.process import Finished
from kmatrix.matrix.source import without_credentials
from kmatrix.sources.git import git_in
from kmatrix.store import file_digest, write_atomic

MAX_BYTES = 1024**3


def hashes(patches: Sequence[Path], where: str) -> list[str]:
    try:
        return [file_digest(patch) for patch in patches]
    except OSError as error:
        message = f"{where}: cannot read the patch {error.filename}: {error.strerror}"
        raise InputError(message, hint="a patch's path starts at the matrix's folder") from error


def is_held(git_apply: Callable[..., Finished]) -> bool:
    """Whether a change is there already. `git_apply(*flags)` runs `git apply` on it.

    Where code repeats itself both directions can apply, and the one that fits in place is right.
    """

    def drift(*flags: str) -> float:
        done = git_apply("--check", "--verbose", *flags)
        offsets = re.findall(r"\(offset -?(\d+) lines?\)", done.stderr)
        return sum(map(int, offsets)) if done.ok else math.inf

    return (backward := drift("--reverse")) < math.inf and backward <= drift()


def write_log(path: Path, done: Finished) -> Path:
    write_atomic(path, without_credentials(done.stderr) + "\n")
    return path


def _size_after(delta: bytes) -> int:
    """A binary delta starts with two sizes, seven bits to a byte: before, and after."""
    with contextlib.suppress(ValueError, zlib.error):  # git says what is wrong with it
        packed = b"".join(base64.b85decode(line[1:]) for line in delta.split())
        start = zlib.decompressobj().decompress(packed, 20)
        if sizes := re.match(rb"[\x80-\xff]*[\0-\x7f]([\x80-\xff]*[\0-\x7f])", start):
            return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(sizes[1]))
    return 0


def _read(patch: Path, where: str) -> bytes:
    """git unpacks a binary patch in memory, to whatever size it states."""
    size, text = patch.stat().st_size, b""
    if size <= MAX_BYTES:
        text = patch.read_bytes()
        hunks = re.findall(rb"(?m)^(literal|delta) (\d{1,30})\r?\n((?:\S+\r?\n){0,20})", text)
        size += sum(int(n) + (kind == b"delta" and _size_after(data)) for kind, n, data in hunks)
    if size > MAX_BYTES:
        raise InputError(f"{where}: the patch {patch.name} unpacks to more than 1 GiB")
    return text


def apply(patches: Sequence[Path], tree: Path, where: str, log: Path | None = None) -> list[int]:
    """Apply each in turn, and return the positions of those that the tree already holds."""
    from kmatrix.sources.archive import escaping_links

    texts = [_read(patch, where) for patch in patches]
    upstreams = escaping_links(tree)
    held: list[int] = []

    def git_apply(first: int, end: int, *flags: str) -> Finished:
        return git_in(tree, "apply", *flags, stdin=b"".join(texts[first:end]))

    for at, patch in enumerate(patches):
        # Of a merged series that edits the same lines, only the whole can be taken back.
        for end in range(len(patches), at, -1):
            if at not in held and is_held(partial(git_apply, at, end)):
                held += range(at, end)
        if at not in held and not (done := git_apply(at, at + 1)).ok:
            cause = "; ".join(line.removeprefix("error: ") for line in done.stderr.splitlines()[:4])
            hint = "make it again with `git diff` at the root of this source"
            if log:
                write_log(log, git_apply(at, at + 1, "--check", "--verbose"))
            message = f"{where}: the patch {patch.name} does not apply: {cause}"
            raise BuildError(message, hint=hint, log=log)
    if added := sorted(escaping_links(tree).items() - upstreams.items()):
        raise InputError(
            f"{where}: a patch makes the link {added[0][0]!r} leave the source's folder"
        )
    return held
