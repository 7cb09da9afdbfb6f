"""Find, read and replace a user's files: through links, within a limit, and keeping their owner."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from kmatrix.errors import InputError, writing

MAX_YAML_BYTES = 4 * 1024**2
MAX_JSON_BYTES = 128 * 1024**2


def follow_links(
    path: Path, name: str, skip: Collection[str] = (), _above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, Path]]:
    """Yield the name and the real path of each file at or below `path`, except those in `skip`.

    A link that leads nowhere is yielded as itself. One that leads in a circle adds nothing new.
    """
    real = Path(os.path.realpath(path))
    if real.is_file():
        yield name, real
    elif path.is_symlink() and not real.exists():
        yield name, path
    elif real.is_dir() and not any(each.is_relative_to(real) for each in _above):
        for child in sorted(real.iterdir()):
            if child.name not in skip:
                yield from follow_links(child, f"{name}/{child.name}", skip, (*_above, real))


def read_limited(path: Path, limit: int) -> bytes:
    """Return a file's content. Raise InputError as soon as it passes `limit` bytes."""
    # The size that the system reports is no help: it is 0 for a pipe and for /dev/zero.
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{path}: larger than {limit // 1024**2} MiB")
    return content


@contextmanager
def replacing(path: Path, *, keep_identity: bool = True) -> Iterator[BinaryIO]:
    """Yield a file whose content becomes that of `path`, if the block ends with no error.

    An existing file keeps its owner, group, mode and links. As a rule a new file takes its name in
    one step. Where that would lose one of those, the content is copied into the old file instead.
    With `keep_identity` false it is always one step, and the result is simply a new file.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    has_identity = keep_identity and path.exists()
    # The old file may be private, so nobody else may open the new one before it has the same mode.
    opener = partial(os.open, mode=0o600 if has_identity else 0o666)
    with writing(path), ExitStack() as stack:
        stack.callback(temporary.unlink, missing_ok=True)
        new = stack.enter_context(open(temporary, "x+b", opener=opener))
        old = None
        if has_identity and not _pass_on_identity(path, temporary):
            # Opened now, so that a caller with several files is refused before any has changed.
            old = stack.enter_context(path.open("r+b"))
        yield new
        if old:
            _overwrite(old, new)
        else:
            new.flush()
            os.fsync(new.fileno())
            temporary.replace(path)


def _pass_on_identity(old: Path, new: Path) -> bool:
    """Give `new` the owner, group and permissions of `old`. Return whether it can stand in."""
    status = old.stat()
    if status.st_nlink > 1:  # its other names would stay with the old content
        return False
    if (new.stat().st_uid, new.stat().st_gid) != (status.st_uid, status.st_gid):
        try:
            os.chown(new, status.st_uid, status.st_gid)
        except OSError:  # only root may give a file away
            return False
    shutil.copystat(old, new)  # this includes access control lists
    os.utime(new)  # but the old times are not wanted
    return True


def _overwrite(old: BinaryIO, new: BinaryIO) -> None:
    """Copy the content of `new` into `old`."""
    size = new.tell()
    if size:  # reserve the room first, so that a full disk cannot leave half a file
        os.posix_fallocate(old.fileno(), 0, size)
    new.seek(0)
    shutil.copyfileobj(new, old)
    old.truncate()
    old.flush()
    os.fsync(old.fileno())
