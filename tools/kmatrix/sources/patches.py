"""Apply patch files to a tree, and skip those that upstream has already merged."""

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
from kmatrix.matrix.source import MAX_PATCH_BYTES, Patch, without_credentials
from kmatrix.sources.archive import escaping_links
from kmatrix.sources.git import git_in
from kmatrix.store import write_atomic


def is_applied(git_apply: Callable[..., Finished]) -> bool:
    """Return whether a tree already has a change. `git_apply(*flags)` runs `git apply` with it.

    Where code repeats itself, a patch can apply both forwards and in reverse. The direction
    whose hunks are closer to their stated lines is then the right one.
    """

    def total_offset(*flags: str) -> float:
        done = git_apply("--check", "--verbose", *flags)
        offsets = re.findall(r"\(offset -?(\d+) lines?\)", done.stderr)
        return sum(map(int, offsets)) if done.ok else math.inf

    reverse_offset = total_offset("--reverse")
    return reverse_offset < math.inf and reverse_offset <= total_offset()


def write_log(path: Path, done: Finished) -> Path:
    """Write git's stderr to `path` without credentials, and return the path."""
    write_atomic(path, without_credentials(done.stderr) + "\n")
    return path


def _size_after(delta: bytes) -> int:
    """Return the size of the file that a binary delta produces, or 0 if the delta is damaged.

    A delta starts with the old size and the new size, each at seven bits to a byte.
    """
    with contextlib.suppress(ValueError, zlib.error):  # git says what is wrong with it
        packed = b"".join(base64.b85decode(line[1:]) for line in delta.split())
        start = zlib.decompressobj().decompress(packed, 20)
        if sizes := re.match(rb"[\x80-\xff]*[\0-\x7f]([\x80-\xff]*[\0-\x7f])", start):
            return sum((byte & 0x7F) << 7 * position for position, byte in enumerate(sizes[1]))
    return 0


def _read(patch: Patch) -> bytes:
    """Return a patch's bytes, after checking how large it is when unpacked.

    git unpacks a binary patch in memory, to whatever size the patch states.
    """
    text = patch.content
    size = len(text)
    hunks = re.findall(rb"(?m)^(literal|delta) (\d{1,30})\r?\n((?:\S+\r?\n){0,20})", text)
    for kind, stated_size, data in hunks:
        size += int(stated_size)
        if kind == b"delta":
            size += _size_after(data)
    if size > MAX_PATCH_BYTES:
        raise patch.too_large()
    return text


def apply(patches: Sequence[Patch], tree: Path, where: str, log: Path | None = None) -> list[int]:
    """Apply the patches in order, and return the positions of those that the tree already had."""
    texts = [_read(patch) for patch in patches]
    links_before = escaping_links(tree)
    skipped: list[int] = []

    def git_apply(first: int, end: int, *flags: str) -> Finished:
        return git_in(tree, "apply", *flags, stdin=b"".join(texts[first:end]))

    for position, patch in enumerate(patches):
        # If upstream merged a series that edits the same lines, only the whole series applies
        # in reverse. So try the longest run of patches first.
        for end in range(len(patches), position, -1):
            if position not in skipped and is_applied(partial(git_apply, position, end)):
                skipped += range(position, end)
        if position in skipped:
            continue
        done = git_apply(position, position + 1)
        if not done.ok:
            cause = "; ".join(line.removeprefix("error: ") for line in done.stderr.splitlines()[:4])
            hint = "make it again with `git diff` at the root of this source"
            if log:
                write_log(log, git_apply(position, position + 1, "--check", "--verbose"))
            message = f"{where}: the patch {patch.path.name} does not apply: {cause}"
            raise BuildError(message, hint=hint, log=log)
    added_links = escaping_links(tree).items() - links_before.items()
    if added_links:
        link, _ = min(added_links)
        raise InputError(f"{where}: a patch makes the link {link!r} leave the source's folder")
    return skipped
