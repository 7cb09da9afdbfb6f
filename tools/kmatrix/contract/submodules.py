"""Tell a git submodule that was never checked out from a folder that is merely empty."""

import os
import re
from pathlib import Path

NOT_CHECKED_OUT = "was never checked out; run `git submodule update --init --recursive`"
_PATH_SETTING = re.compile(r'(?mi)(?:^|\])[ \t]*path[ \t]*=((?:"(?:[^"\\]|\\.)*"|[^"#;\n])*)')


def submodule_at(folder: Path) -> str | None:
    """Return the path under which a `.gitmodules` above a folder lists it, if one does."""
    folder = folder.resolve()
    for above in folder.parents:
        path = folder.relative_to(above).as_posix()
        if path in _listed_paths(above / ".gitmodules"):
            return path
        if os.path.lexists(above / ".git"):
            break  # the submodules of a repository further out are not inside this one
    return None


def _listed_paths(file: Path) -> set[str]:
    try:
        text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
    except OSError:
        return set()
    values = (value.strip() for value in _PATH_SETTING.findall(text))
    return {os.path.normpath(re.sub(r'\\(.)|"', r"\1", value)) for value in values}
