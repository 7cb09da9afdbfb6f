"""Hash what a compile read: its source and headers, and where each `#include` would lead."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_INCLUDE = re.compile(rb'include(?:_next)?[ \t(]*([<"])([^>"\n\0]+)[>"]')  # and __has_include
_WORD_OF_RULE = re.compile(r"(?:\\[ #]|\S)+")


@dataclass(frozen=True)
class Text:
    """What matters of a source or a header."""

    digest: str
    included: frozenset[str]  # every name that it includes or tests for, under any condition
    quoted: frozenset[str]  # those that are first looked for beside it
    embeds_a_file: bool  # through the assembler, which tells nobody

    @classmethod
    def of(cls, content: bytes) -> "Text":
        """Scan a file's content."""
        found = [(mark, os.fsdecode(name)) for mark, name in _INCLUDE.findall(content)]
        return cls(
            hashlib.sha256(content).hexdigest(),
            frozenset(name for _, name in found),
            frozenset(name for mark, name in found if mark == b'"'),
            b".incbin" in content,
        )


def read(path: str) -> Text:
    """Scan a file, or raise OSError. Kernels share most headers, so each is read only once."""
    file = os.open(path, os.O_RDONLY)  # even so, since `reuse` must see that this case needs it
    facts = os.fstat(file)
    os.close(file)
    return _read(path, facts.st_ino, facts.st_size, facts.st_ctime_ns)


@functools.cache
def _read(path: str, *_version: int) -> Text:
    return Text.of(Path(path).read_bytes())


def state(files: Sequence[str], search_path: Sequence[str]) -> list[object]:
    """Return all about these files that decides a compile, but their paths. Raises OSError.

    That includes which folders have a file of each name that is included. A new header may hide
    another, or change the answer of `__has_include`, while every file that was read stays the same.
    """
    listing = functools.cache(_listing)

    def present(folder: str, names: Iterable[str]) -> list[str]:
        entries = listing(folder)  # to spare most of the calls to the system
        likely = (name for name in names if name.partition("/")[0] in entries)
        return sorted(name for name in likely if os.access(f"{folder}/{name}", os.R_OK))

    texts = [read(file) for file in files]
    included = {name for text in texts for name in text.included}
    return [
        [text.digest for text in texts],
        [present(f.rpartition("/")[0], text.quoted) for f, text in zip(files, texts, strict=True)],
        [present(folder, included) for folder in search_path],
    ]


def _listing(folder: str) -> set[str]:
    try:
        return {".", "..", *(path.name for path in Path(folder).iterdir())}
    except OSError:
        return set()


def read_depfile(depfile: Path, folder: Path) -> list[str]:
    """Return the files that a compiler's rule for make lists. Some may be relative to `folder`."""
    rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition(":")[2]
    words = _WORD_OF_RULE.findall(rule)
    paths = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words)
    return list(dict.fromkeys(str(folder / path) for path in paths))


def read_header_log(log: Path, folder: Path, but: set[str]) -> list[str]:
    """Return the other files in what clang writes for CC_PRINT_HEADERS: a path in each line."""
    lines = os.fsdecode(log.read_bytes()).splitlines()
    return sorted({str(folder / re.sub(r"\\(.)", r"\1", line)) for line in lines} - but)


def write_depfile(depfile: Path, output: Path, files: Sequence[str]) -> None:
    """Write the rule for make, or for ninja, that says what an output was made from."""
    target, *inputs = (
        re.sub(r"([ #])", r"\\\1", path).replace("$", "$$") for path in (str(output), *files)
    )
    depfile.write_bytes(os.fsencode(f"{target}: " + " \\\n ".join(inputs) + "\n"))
